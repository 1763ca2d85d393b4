use remat::{checkpoint, checkpoint as recomputed, region, swap};

pub use self::layers::attention as renamed;

#[checkpoint]
pub fn inner() {}

pub mod layers {
    pub use self::attention::attention;

    mod attention {
        #[remat::swap]
        pub fn attention<T: Default>() -> T {
            T::default()
        }
    }

    pub mod globbed {
        use crate::*;

        #[checkpoint] // outer
        pub fn through_a_glob() {
            inner();
        }
    }
}

#[checkpoint] // outer
pub fn direct() {
    inner();
}

#[recomputed] // outer
pub fn renamed_attribute() {
    crate::inner();
}

#[swap] // outer
pub fn in_a_module() -> u8 {
    layers::attention()
}

#[checkpoint] // outer
pub fn under_another_name() {
    renamed::<u8>();
}

#[checkpoint] // outer
pub fn imported_in_the_body() {
    use inner as local;
    local();
}

#[checkpoint] // outer
pub fn declared_in_the_body() {
    #[checkpoint]
    fn local() {}
    local();
}

#[checkpoint] // outer
pub fn after_a_variable_has_ended() {
    {
        let inner = || ();
        inner();
    }
    inner();
}

#[region]
fn named() {
    inner();
}

#[checkpoint] // outer
pub fn through_a_named_region() {
    named();
}

#[cfg(windows)]
fn configured() {}

#[cfg(not(windows))]
#[cfg_attr(not(test), checkpoint)]
fn configured() {}

#[checkpoint] // outer
pub fn under_cfg() {
    #[cfg(not(windows))]
    configured();
}

fn main() {
    #[checkpoint] // outer
    fn in_a_function() {
        inner();
    }
    in_a_function();
}
