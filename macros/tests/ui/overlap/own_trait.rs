use remat::{check_overlap, checkpoint};

pub trait Layer {
    fn run(&self);
}

pub struct Block;

#[check_overlap]
impl Layer for Block {
    #[cfg_attr(all(), checkpoint)]
    fn run(&self) {}
}

#[check_overlap]
impl Layer for Vec<Block> {
    #[checkpoint] // outer
    fn run(&self) {
        self[0].run();
    }
}

fn main() {}
