use remat::checkpoint;

pub trait Layer {
    fn run(&self);
}

pub struct Block;

impl Layer for Block {
    #[cfg_attr(all(), checkpoint)]
    fn run(&self) {}
}

impl Layer for Vec<Block> {
    #[checkpoint] // outer
    fn run(&self) {
        self[0].run();
    }
}

fn main() {}
