use remat::{checkpoint, region, swap};

pub struct Model;

impl Model {
    #[checkpoint]
    pub fn checkpoint(&self) {}

    #[swap]
    pub fn swap(&self) {}

    #[region]
    pub fn region(&self) {
        self.checkpoint();
    }

    #[checkpoint] // outer
    pub fn checkpoint_in_checkpoint(&self) {
        self.checkpoint();
    }

    #[checkpoint] // outer
    pub fn swap_in_checkpoint(&self) {
        self.swap();
    }

    #[swap] // outer
    pub fn swap_in_swap(&self) {
        self.swap();
    }

    #[checkpoint] // outer
    pub fn through_region(&self) {
        self.region();
    }
}

fn main() {}
