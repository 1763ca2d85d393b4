//! Whether the loss's tensors go together.

use tch::{Kind, Tensor};

use super::sum::{Inputs, zeros};
use crate::Error;
use crate::chunks::{cause, shape_of};
use crate::sys::TensorFacts;

/// The number of classes, and the width.
pub(super) fn check_shapes(
    hidden: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    targets: &Tensor,
) -> Result<[i64; 2], Error> {
    let wrong = |name: &str, shape: &[i64], wanted: String| {
        Err(Error::new(format!("`{name}` has the shape {shape:?}, but must be {wanted}")))
    };
    let hidden = shape_of(hidden, "hidden")?;
    let Some((&width, positions)) = hidden.split_last() else {
        return wrong("hidden", &hidden, "[.., width]".into());
    };
    let weight = shape_of(weight, "weight")?;
    let classes = match weight[..] {
        [classes, columns] if classes > 0 && columns == width => classes,
        _ => {
            let wanted =
                format!("[classes, {width}] with at least one class, as `hidden` is {hidden:?}");
            return wrong("weight", &weight, wanted);
        }
    };
    let bias = bias.map(|bias| shape_of(bias, "bias")).transpose()?;
    if let Some(bias) = bias.filter(|bias| *bias != [classes]) {
        return wrong("bias", &bias, format!("[{classes}], as `weight` is {weight:?}"));
    }
    let targets = shape_of(targets, "targets")?;
    if targets != positions {
        return wrong("targets", &targets, format!("{positions:?}, as `hidden` is {hidden:?}"));
    }
    Ok([classes, width])
}

pub(super) fn check_types(
    hidden: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    targets: &Tensor,
) -> Result<(), Error> {
    use Kind::{BFloat16, Double, Float, Half, Int64};
    const REAL: &[Kind] = &[Float, Double, Half, BFloat16];
    let home = TensorFacts::of(hidden, TensorFacts::device);
    let check = |name: &str, tensor: &Tensor, kinds: &[Kind]| {
        let device = TensorFacts::of(tensor, TensorFacts::device);
        let fault = match tensor.f_kind() {
            _ if device != home => format!("is on {device}, but `hidden` is on {home}"),
            Ok(kind) if kinds.contains(&kind) => return Ok(()),
            Ok(kind) => format!("is of the type {kind:?}, but must be of {kinds:?}"),
            Err(_) => format!("is of an unknown type, but must be of {kinds:?}"),
        };
        Err(Error::new(format!("`{name}` {fault}")))
    };
    check("hidden", hidden, REAL)?;
    check("weight", weight, REAL)?;
    bias.map_or(Ok(()), |bias| check("bias", bias, REAL))?;
    check("targets", targets, &[Int64])
}

/// The type of the logits. Only libtorch knows which types go together, since autocast may be on.
pub(super) fn product_kind(inputs: &Inputs) -> Result<Kind, Error> {
    let Inputs { hidden, weight, bias, targets } = inputs;
    let like = |tensor: &Tensor, shape: &[i64]| zeros(targets, shape, tensor.kind());
    let try_it = || {
        let bias = bias.as_ref().map(|bias| like(bias, &[1])).transpose()?;
        like(hidden, &[1, 1])?.f_linear(&like(weight, &[1, 1])?, bias)?.f_kind()
    };
    try_it().map_err(|error| {
        let bias = bias.as_ref().map(|bias| format!(" and `bias` ({:?})", bias.kind()));
        Error::new(format!(
            "cannot apply `weight` ({:?}){} to `hidden` ({:?}): {}",
            weight.kind(),
            bias.unwrap_or_default(),
            hidden.kind(),
            cause(&error)
        ))
    })
}
