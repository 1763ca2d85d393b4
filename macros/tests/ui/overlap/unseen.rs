//! In a macro, only `#[check_overlap]` sees the impl.

pub struct Block;

impl Block {
    #[remat::checkpoint]
    fn forward(&self) {}
}

macro_rules! model {
    ($name:ident) => {
        pub struct $name;

        #[remat::check_overlap]
        impl $name {
            #[remat::checkpoint] // outer
            pub fn own_method(&self) {
                self.helper();
            }

            fn helper(&self) {
                self.inner();
            }

            #[remat::swap]
            fn inner(&self) {}
        }

        pub struct Stack(Vec<Block>);

        #[remat::check_overlap]
        impl Stack {
            #[remat::checkpoint] // outer
            pub fn each_item(&self) {
                self.0.iter().for_each(|block| block.forward());
            }
        }
    };
}
model!(Model);

fn main() {}
