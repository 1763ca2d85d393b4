//! What the shim tells about a tensor.

use std::mem::MaybeUninit;

use tch::{Kind, Tensor};

use super::status::array;
use super::{Device, StorageRef, ffi};
use remat_plan::graph::{Family, Operator, View, elements};

/// Only ever seen by reference, while the tensor that it describes is alive and unchanged.
#[repr(transparent)]
pub(crate) struct TensorFacts(pub(super) ffi::TensorFacts);

impl TensorFacts {
    pub fn of<R>(tensor: &Tensor, read: impl FnOnce(&Self) -> R) -> R {
        let mut facts = MaybeUninit::uninit();
        // SAFETY: a tch tensor points to an `at::Tensor`, and the shim fills in every field.
        let facts = unsafe {
            ffi::remat_tensor_facts(tensor.as_ptr().cast(), facts.as_mut_ptr());
            facts.assume_init()
        };
        read(&Self(facts))
    }

    /// `None` for an unusual tensor: one that is more than a strided view of a storage.
    pub fn storage(&self) -> Option<StorageRef<'_>> {
        // SAFETY: the tensor keeps its storage alive.
        unsafe { StorageRef::new(self.0.storage) }
    }

    pub fn storage_bytes(&self) -> u64 {
        self.0.storage_bytes
    }

    pub fn item_bytes(&self) -> u64 {
        self.0.item_bytes.into()
    }

    /// The size of its own elements, which its storage's need not be.
    pub fn bytes(&self) -> u64 {
        elements(self.shape()).saturating_mul(self.item_bytes())
    }

    pub fn shape(&self) -> &[i64] {
        // SAFETY: the sizes belong to the tensor.
        unsafe { array(self.0.sizes, self.0.rank as usize) }
    }

    /// `None` for the indices of a sparse factor, which would move the other factor from its place.
    pub fn shape_for(&self, operator: &Operator) -> Option<&[i64]> {
        let is_index = self.is_part() && matches!(self.kind(), Kind::Int | Kind::Int64);
        (!is_index || operator.family != Family::Matmul).then(|| self.shape())
    }

    /// Masks and indices do not decide an operator's type.
    pub fn is_data(&self) -> bool {
        !matches!(self.kind(), Kind::Bool | Kind::Int64)
    }

    /// The bytes of its storage that it reads.
    pub fn view(&self) -> Option<View> {
        // SAFETY: the strides belong to the tensor.
        let strides = unsafe { array(self.0.strides, self.0.rank as usize) };
        View::new(self.0.offset, self.shape(), strides, self.item_bytes())
    }

    /// Whether it is the indices or the values of a sparse tensor.
    pub fn is_part(&self) -> bool {
        self.0.is_part
    }

    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Whether it is one of the arguments that have a bit in `arguments`.
    pub fn is_among(&self, arguments: u64) -> bool {
        arguments.checked_shr(self.0.argument.into()).is_some_and(|bits| bits & 1 == 1)
    }

    /// Whether the user can write to its memory unseen, as with `from_blob` or a numpy array.
    pub fn is_borrowed(&self) -> bool {
        self.0.borrowed
    }

    /// libtorch's number for its type.
    pub fn type_number(&self) -> i8 {
        self.0.scalar_type
    }

    /// A type that tch cannot name reads as bytes.
    pub fn kind(&self) -> Kind {
        use Kind::*;
        const BY_NUMBER: [Kind; 16] = [
            Uint8,
            Int8,
            Int16,
            Int,
            Int64,
            Half,
            Float,
            Double,
            ComplexHalf,
            ComplexFloat,
            ComplexDouble,
            Bool,
            QInt8,
            QUInt8,
            QInt32,
            BFloat16,
        ];
        match self.0.scalar_type {
            number @ 23..=26 => float8_kinds()[number as usize - 23],
            number => BY_NUMBER.get(number as usize).copied().unwrap_or(Uint8),
        }
    }
}

/// tch names these from 0.18.1 on, and its names then hide the constants.
#[allow(dead_code, non_upper_case_globals, unused_imports)]
fn float8_kinds() -> [Kind; 4] {
    const Float8e5m2: Kind = Kind::Uint8;
    const Float8e4m3fn: Kind = Kind::Uint8;
    const Float8e5m2fnuz: Kind = Kind::Uint8;
    const Float8e4m3fnuz: Kind = Kind::Uint8;
    {
        use Kind::*;
        [Float8e5m2, Float8e4m3fn, Float8e5m2fnuz, Float8e4m3fnuz]
    }
}

/// The usual ones among some tensors, with their storages.
pub(crate) fn with_storages(
    tensors: &[TensorFacts],
) -> impl Iterator<Item = (&TensorFacts, StorageRef<'_>)> {
    tensors.iter().filter_map(|facts| Some((facts, facts.storage()?)))
}
