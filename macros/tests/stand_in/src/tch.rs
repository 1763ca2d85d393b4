//! The signatures of tch that the overlap check knows about, or that the doc examples use.

use std::ops::{Add, Neg};

pub struct Tensor;

impl Tensor {
    pub fn relu(&self) -> Self {
        Self
    }

    pub fn apply<M: nn::Module>(&self, module: &M) -> Self {
        module.forward(self)
    }

    pub fn apply_t<M: nn::ModuleT>(&self, module: &M, train: bool) -> Self {
        module.forward_t(self, train)
    }

    pub fn apply_opt<M: nn::Module>(&self, module: &Option<M>) -> Self {
        module.as_ref().map_or(Self, |module| module.forward(self))
    }

    pub fn apply_opt_t<M: nn::ModuleT>(&self, module: &Option<M>, train: bool) -> Self {
        module.as_ref().map_or(Self, |module| module.forward_t(self, train))
    }
}

impl AsRef<Self> for Tensor {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Neg for Tensor {
    type Output = Self;

    fn neg(self) -> Self {
        self
    }
}

impl Neg for &Tensor {
    type Output = Tensor;

    fn neg(self) -> Tensor {
        Tensor
    }
}

impl Add<Tensor> for &Tensor {
    type Output = Tensor;

    fn add(self, other: Tensor) -> Tensor {
        other
    }
}

pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    body()
}

pub struct NoGradGuard;

pub fn no_grad_guard() -> NoGradGuard {
    NoGradGuard
}

pub mod nn {
    use super::Tensor;

    #[derive(Debug)]
    pub struct Linear;

    impl Module for Linear {
        fn forward(&self, xs: &Tensor) -> Tensor {
            xs.relu()
        }
    }

    pub trait Module {
        fn forward(&self, xs: &Tensor) -> Tensor;
    }

    pub trait ModuleT {
        fn forward_t(&self, xs: &Tensor, train: bool) -> Tensor;
    }

    impl<M: Module> ModuleT for M {
        fn forward_t(&self, xs: &Tensor, _train: bool) -> Tensor {
            self.forward(xs)
        }
    }
}
