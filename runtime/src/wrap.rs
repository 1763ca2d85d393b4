//! Modules whose forward runs inside a region.

use std::ops::{Deref, DerefMut};

use tch::Tensor;
use tch::nn::{Module, ModuleT};

use crate::Region;

impl Region {
    /// Runs a module's `forward` in this region. Its variables keep their names.
    ///
    /// ```
    /// use remat::tch::{Device, nn};
    ///
    /// let store = nn::VarStore::new(Device::Cpu);
    /// let block = nn::seq().add(nn::linear(store.root(), 8, 8, Default::default()));
    /// let model = nn::seq().add(remat::Region::checkpoint("block").wrap(block));
    /// ```
    pub fn wrap<M: Module>(self, module: M) -> Wrap<M> {
        Wrap { region: self, module }
    }

    /// Runs a module's `forward_t` in this region. Its variables keep their names.
    ///
    /// ```
    /// use remat::tch::{Device, nn, vision};
    ///
    /// let store = nn::VarStore::new(Device::Cpu);
    /// let resnet = vision::resnet::resnet18(&store.root(), 10);
    /// let model = remat::Region::checkpoint("resnet").budget(256 << 20).wrap_t(resnet);
    /// ```
    pub fn wrap_t<M: ModuleT>(self, module: M) -> WrapT<M> {
        WrapT { region: self, module }
    }
}

/// A [`Module`] in a region, made by [`Region::wrap`]. It dereferences to the module.
///
/// ```
/// use remat::tch::{Device, nn};
///
/// let store = nn::VarStore::new(Device::Cpu);
/// let linear = nn::linear(store.root(), 4, 8, Default::default());
/// let wrapped: remat::Wrap<nn::Linear> = remat::Region::swap("linear").wrap(linear);
/// assert_eq!(wrapped.ws.size(), [8, 4]);
/// ```
#[derive(Debug)]
pub struct Wrap<M> {
    region: Region,
    module: M,
}

/// A [`ModuleT`] in a region, made by [`Region::wrap_t`]. It dereferences to the module.
///
/// ```
/// use remat::tch::{Device, nn};
///
/// let store = nn::VarStore::new(Device::Cpu);
/// let norm = nn::batch_norm1d(store.root(), 4, Default::default());
/// let wrapped: remat::WrapT<nn::BatchNorm> = remat::Region::checkpoint("norm").wrap_t(norm);
/// assert_eq!(wrapped.running_mean.size(), [4]);
/// ```
#[derive(Debug)]
pub struct WrapT<M> {
    region: Region,
    module: M,
}

impl<M: Module> Module for Wrap<M> {
    fn forward(&self, xs: &Tensor) -> Tensor {
        self.region.run(|| self.module.forward(xs))
    }
}

impl<M: ModuleT> ModuleT for WrapT<M> {
    fn forward_t(&self, xs: &Tensor, train: bool) -> Tensor {
        self.region.run(|| self.module.forward_t(xs, train))
    }
}

macro_rules! deref_to_module {
    ($($wrapper:ident),*) => {$(
        impl<M> Deref for $wrapper<M> {
            type Target = M;

            fn deref(&self) -> &M {
                &self.module
            }
        }

        impl<M> DerefMut for $wrapper<M> {
            fn deref_mut(&mut self) -> &mut M {
                &mut self.module
            }
        }
    )*};
}
deref_to_module!(Wrap, WrapT);
