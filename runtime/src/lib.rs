//! Activation checkpointing and swapping for programs that train with [`tch`].
//!
//! Put an attribute on a forward function, and what autograd would save there is recomputed in
//! backward, or waits off the device. Results are bit-equal to the plain program's, and the
//! function's body runs once.
//!
//! ```
//! use remat::tch::{Device, Kind, Tensor, nn};
//!
//! struct Block {
//!     up: nn::Linear,
//!     down: nn::Linear,
//! }
//!
//! impl Block {
//!     #[remat::checkpoint]
//!     fn forward(&self, x: &Tensor) -> Tensor {
//!         x + x.apply(&self.up).gelu("none").apply(&self.down)
//!     }
//! }
//!
//! let store = nn::VarStore::new(Device::Cpu);
//! let linear = |name, from, to| nn::linear(store.root() / name, from, to, Default::default());
//! let block = Block { up: linear("up", 64, 256), down: linear("down", 256, 64) };
//! let x = Tensor::randn([32, 64], (Kind::Float, Device::Cpu));
//!
//! let ((), report) = remat::profile(|| block.forward(&x).sum(Kind::Float).backward());
//! println!("{report}");
//! assert_eq!(report.regions()[0].recomputed_bytes, 2 * 32 * 256 * 4);
//! ```
//!
//! | To | Use |
//! |---|---|
//! | recompute a call's values | [`checkpoint`], or [`Region::checkpoint`] |
//! | move them off the device | [`swap`], or [`Region::swap`] |
//! | split one large tensor, such as the logits | [`checkpoint_chunks`], [`LinearCrossEntropy`] |
//! | shield part of a region | [`exclude`] |
//! | let a file decide | [`region`] and [`Policy`] |
//! | look for overlaps through helper methods | [`check_overlap`] |
//! | see where memory went | [`profile`], with [`name_weights`] |

// The guide's internals say what each module may know of the others.
// Plain data:
mod decision;
mod error;
mod lock;
mod policy;
mod selector;
mod spec;

// The bridge to libtorch:
mod sys;

// The engine:
mod budget;
mod capture;
mod check;
mod frame;
mod profile;
mod replay;
mod swap;
mod tape;

// What programs call:
#[allow(missing_docs, reason = "only the macros use these items")]
mod attribute;
mod blocks;
mod chunks;
mod embed;
mod loss;
mod region;
mod report;
mod wrap;

pub use remat_macros::{check_overlap, checkpoint, exclude, region, swap};
pub use tch;

pub use crate::blocks::checkpoint_blocks;
pub use crate::chunks::checkpoint_chunks;
pub use crate::decision::Decision;
pub use crate::error::Error;
pub use crate::loss::LinearCrossEntropy;
pub use crate::policy::Policy;
pub use crate::profile::{GroupReport, RegionReport, name_weights};
pub use crate::region::{Guard, Region, tag};
pub use crate::report::{Report, profile};
pub use crate::selector::{Selector, ValueInfo};
pub use crate::wrap::{Wrap, WrapT};

/// What the macros expand to, and what the Python package calls. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::attribute::{Keys, Site};
    pub use crate::embed::{environment_error, install, is_out_of_memory, os_error, region_at};
    pub use crate::profile::name_tensors;
    pub use crate::region::PolicyScope;
    pub use crate::report::Profiling;
    pub use crate::spec::Mode;
}
