//! The attributes of remat. Depend on `remat`, which re-exports them.
//!
//! A region attribute goes through `args` (its keys), `item` (its function) and `expand`.
//! `overlap` checks its calls, against what `program` reads from the source files.
//!
//! The examples run against `tests/stand_in`, which has the names of `remat` and needs no libtorch.

mod args;
mod errors;
mod expand;
mod fragments;
mod item;
mod kind;
mod overlap;
mod program;
mod tokens;

use proc_macro::TokenStream;

use crate::kind::Kind;

/// Drops what autograd would save in this function, and recomputes it in backward.
///
/// The body runs exactly once: backward replays the operators that it issued. Calling a checkpoint
/// or a swap from it is a compile error, unless it has `allow_nested`. Every key is optional.
///
/// | Key | Meaning |
/// |---|---|
/// | `name = "block"` | The name in reports and policies. The default is `Type::method` or `function`. |
/// | `when = train` | A `bool`, evaluated once before the body. It sees `self` and the arguments. |
/// | `keep = ["matmul"]` | Selectors whose values are kept rather than recomputed. |
/// | `decide = path` | A `fn(&ValueInfo) -> Option<Decision>`, asked first. `None` leaves it to the other keys. |
/// | `swap = "group"` | Sends what this checkpoint keeps, its inputs included, to this swap group. |
/// | `budget = "512MiB"` | The most bytes of activations that a call may hold at once. `GB` is decimal and `GiB` binary. `"auto"` is whatever the device has left. |
/// | `allow_nested` | Regions inside this one are intended: no overlap error or warning. |
/// | `crate = path` | The path of the `remat` crate, if it is renamed or re-exported. |
///
/// The selectors are `"matmul"`, `"conv"`, `"attention"`, `"op:aten::NAME"` and `"tag:NAME"`.
///
/// # Example
///
/// ```
/// use remat::tch::{Tensor, nn};
///
/// struct Mlp {
///     up: nn::Linear,
///     down: nn::Linear,
/// }
///
/// impl Mlp {
///     #[remat::checkpoint(when = train)]
///     fn forward(&self, xs: &Tensor, train: bool) -> Tensor {
///         xs.apply(&self.up).relu().apply(&self.down)
///     }
/// }
/// ```
#[proc_macro_attribute]
pub fn checkpoint(args: TokenStream, item: TokenStream) -> TokenStream {
    expand::region(Kind::Checkpoint, args.into(), item.into()).into()
}

/// Moves what autograd saves in this function off the device, until backward needs it.
///
/// Calling a swap from it is a compile error, unless it has `allow_nested`. Every key is optional.
///
/// | Key | Meaning |
/// |---|---|
/// | `group = "blocks"` | The queue, and the settings, that this region shares with others. The default is `"default"`. |
/// | `name = "block"` | The name in reports and policies. The default is `Type::method` or `function`. |
/// | `when = train` | A `bool`, evaluated once before the body. It sees `self` and the arguments. |
/// | `only = ["attention"]` | Selectors: these values are swapped, and no others. |
/// | `decide = path` | A `fn(&ValueInfo) -> Option<Decision>`, asked first. `None` leaves it to the other keys. |
/// | `allow_nested` | Swaps inside this one are intended: no overlap error or warning. |
/// | `crate = path` | The path of the `remat` crate, if it is renamed or re-exported. |
///
/// The selectors are `"matmul"`, `"conv"`, `"attention"`, `"op:aten::NAME"` and `"tag:NAME"`.
///
/// # Example
///
/// ```
/// use remat::tch::{Tensor, nn};
///
/// #[remat::swap(group = "blocks")]
/// fn mlp(xs: &Tensor, up: &nn::Linear, down: &nn::Linear) -> Tensor {
///     xs.apply(up).relu().apply(down)
/// }
/// ```
#[proc_macro_attribute]
pub fn swap(args: TokenStream, item: TokenStream) -> TokenStream {
    expand::region(Kind::Swap, args.into(), item.into()).into()
}

/// Exempts this function from the region around it.
///
/// Inside a checkpoint, its operators never run again. Inside a swap, what they save stays on the
/// device. Elsewhere it does nothing. Every key is optional.
///
/// | Key | Meaning |
/// |---|---|
/// | `name = "router"` | The name in reports and policies. The default is `Type::method` or `function`. |
/// | `when = train` | A `bool`, evaluated once before the body. It sees `self` and the arguments. |
/// | `crate = path` | The path of the `remat` crate, if it is renamed or re-exported. |
///
/// # Example
///
/// ```
/// use remat::tch::{Tensor, nn};
///
/// #[remat::checkpoint]
/// fn block(xs: &Tensor, up: &nn::Linear, down: &nn::Linear) -> Tensor {
///     costly(xs, up).relu().apply(down)
/// }
///
/// #[remat::exclude]
/// fn costly(xs: &Tensor, layer: &nn::Linear) -> Tensor {
///     xs.apply(layer)
/// }
/// ```
#[proc_macro_attribute]
pub fn exclude(args: TokenStream, item: TokenStream) -> TokenStream {
    expand::region(Kind::Exclude, args.into(), item.into()).into()
}

/// Names this function as a region, which does nothing until a policy rule matches it.
///
/// A library marks its regions once, and its users choose what happens there. Every key is optional.
///
/// | Key | Meaning |
/// |---|---|
/// | `name = "block"` | The name in reports and policies. The default is `Type::method` or `function`. |
/// | `crate = path` | The path of the `remat` crate, if it is renamed or re-exported. |
///
/// # Example
///
/// ```
/// use remat::tch::{Tensor, nn};
///
/// #[remat::region(name = "mlp")]
/// pub fn mlp(xs: &Tensor, up: &nn::Linear, down: &nn::Linear) -> Tensor {
///     xs.apply(up).relu().apply(down)
/// }
/// ```
///
/// This policy file makes it a checkpoint:
///
/// ```toml
/// version = 1
///
/// [[rule]]
/// match = "mlp"
/// mode = "checkpoint"
/// ```
#[proc_macro_attribute]
pub fn region(args: TokenStream, item: TokenStream) -> TokenStream {
    expand::region(Kind::Region, args.into(), item.into()).into()
}

/// Extends the check for overlapping regions to the plain methods of this impl block.
///
/// A region that calls one that it overlaps is a compile error without this. With it, the check also
/// follows calls through the methods here that are not regions, from any module or crate. In code
/// that a macro generates, it also checks the regions here, which cannot check themselves. It adds
/// no code to the program.
///
/// | Key | Meaning |
/// |---|---|
/// | `crate = path` | The path of the `remat` crate, if it is renamed or re-exported. |
///
/// # Example
///
/// This fails with `overlapping regions`, until the outer attribute is `#[checkpoint(allow_nested)]`
/// or one of the two is removed:
///
/// ```compile_fail
/// use remat::tch::{Tensor, nn};
///
/// struct Model {
///     layers: Vec<nn::Linear>,
/// }
///
/// #[remat::check_overlap]
/// impl Model {
///     #[remat::checkpoint]
///     fn forward(&self, xs: &Tensor) -> Tensor {
///         self.both(xs)
///     }
///
///     fn both(&self, xs: &Tensor) -> Tensor {
///         self.layer(1, &self.layer(0, xs))
///     }
///
///     #[remat::checkpoint]
///     fn layer(&self, index: usize, xs: &Tensor) -> Tensor {
///         xs.apply(&self.layers[index]).relu()
///     }
/// }
/// ```
#[proc_macro_attribute]
pub fn check_overlap(args: TokenStream, item: TokenStream) -> TokenStream {
    overlap::expand(args.into(), item.into()).into()
}
