use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use remat::tch::Tensor;
use remat::tch::nn::Module;
use remat::checkpoint;

#[derive(Default)]
struct Block;

impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

pub struct Model {
    boxed: Box<Block>,
    cell: Rc<RefCell<Block>>,
    locked: Arc<Mutex<Block>>,
}

impl Model {
    #[checkpoint] // outer
    pub fn boxed(&self, xs: &Tensor) -> Tensor {
        self.boxed.forward(xs)
    }

    #[checkpoint] // outer
    pub fn cell(&self, xs: &Tensor) -> Tensor {
        self.cell.borrow().forward(xs)
    }

    #[checkpoint] // outer
    pub fn locked(&self, xs: &Tensor) -> Tensor {
        let block = self.locked.lock().unwrap();
        block.forward(xs)
    }
}

fn main() {}
