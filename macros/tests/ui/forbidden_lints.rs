//! The attributes raise no lint, and so need to allow none.

#![forbid(warnings, unused, future_incompatible, nonstandard_style, rust_2018_idioms)]
#![forbid(dead_code, unreachable_code, unused_assignments, unused_braces, unused_imports)]
#![forbid(unused_must_use, unused_mut, unused_parens, unused_variables, unused_qualifications)]
#![forbid(unsafe_code, unused_lifetimes, unused_results, trivial_casts)]
#![forbid(missing_debug_implementations, unnameable_types)]

use remat::tch::Tensor;
use remat::tch::nn::Module;
use remat::{check_overlap, checkpoint};

struct Block;

#[check_overlap]
impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

struct Model<'a, T>(&'a [Block], T);

#[check_overlap]
impl<T: Copy> Model<'_, T> {
    #[checkpoint]
    fn count(&self, start: usize) -> usize {
        const STEP: usize = 1;
        fn double(n: usize) -> usize {
            n * 2
        }
        let mut total = start;
        total += (self.0.len() + STEP).pow(1);
        self.0.iter().fold(total, |mut sum, _| {
            sum += double(sum).min(1);
            sum
        })
    }

    fn run(mut self, xs: &Tensor) -> Vec<Tensor> {
        self.0 = &self.0[..Self::count(&self, 0).min(1)];
        let outputs = self.0.iter().map(|block| xs.apply(block));
        outputs.map(|ys| Block::forward(&Block, &ys)).collect()
    }

    #[rustfmt::skip]
    fn on_one_line(&self) -> usize { self.0.len() }

    fn fail(&self) -> ! {
        std::process::exit(self.on_one_line().try_into().unwrap())
    }
}

macro_rules! from_a_macro {
    ($name:ident) => {
        struct $name;

        #[check_overlap]
        impl $crate::Module for $name {
            fn forward(&self, xs: &Tensor) -> Tensor {
                xs.relu()
            }
        }
    };
}
from_a_macro!(Head);

/// Nothing makes these reachable, so the lints on a library's interface leave them alone.
mod private {
    pub struct Plain(pub u8);
    pub struct Generic<T>(pub T);

    #[remat::check_overlap]
    impl Plain {
        pub fn get(&self) -> u8 {
            Generic(self.0).get()
        }
    }

    #[remat::check_overlap]
    impl<T: Copy> Clone for Generic<T> {
        fn clone(&self) -> Self {
            Self(self.get())
        }
    }

    #[remat::check_overlap]
    impl<T: Copy> Generic<T> {
        pub fn get(&self) -> T {
            self.0
        }
    }
}

fn main() {
    assert_eq!(private::Plain(1).get(), 1);
    assert_eq!(Model(&[Block], 1).run(&Head.forward(&Tensor)).len(), 1);
    Model(&[], 1).fail()
}
