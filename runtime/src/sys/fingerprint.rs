//! A few bytes that tell whether some tensors have the contents that they had before.

use super::status::{check, check_pointer};
use super::{Failure, Storage, TensorFacts, ffi};

#[derive(Clone, Default)]
pub(crate) struct Fingerprint {
    /// Of the tensors on the CPU.
    hash: u64,
    /// For each one on an accelerator. Only that knows them, so making them never waits.
    sums: Vec<Storage>,
}

impl Fingerprint {
    /// Adds a tensor's elements. An accelerator reads them later, on the current stream.
    pub fn add(&mut self, tensor: &TensorFacts) -> Result<(), Failure> {
        let Some((storage, view)) = tensor.storage().zip(tensor.view()) else { return Ok(()) };
        let (storage, runs) = (storage.0.as_ptr(), ffi::Runs::of(&view, 0));
        if tensor.device().is_cpu() {
            // SAFETY: the tensor keeps its storage alive, `view` is alive, and the shim checks the range.
            return check(unsafe { ffi::remat_storage_hash(storage, &runs, &mut self.hash) });
        }
        // SAFETY: as above.
        let sums = check_pointer(unsafe { ffi::remat_storage_sums(storage, &runs) })?;
        self.sums.push(Storage(sums));
        Ok(())
    }

    /// Whether comparing it means waiting for an accelerator.
    pub fn is_on_accelerator(&self) -> bool {
        !self.sums.is_empty()
    }

    /// Finds the first pair that differs. This waits for the current stream, which has made them.
    pub fn first_difference(pairs: &[[&Self; 2]]) -> Result<Option<usize>, Failure> {
        let sizes = |it: &Self| Vec::from_iter(it.sums.iter().map(Storage::bytes));
        let on_host = pairs.iter().position(|[a, b]| a.hash != b.hash || sizes(a) != sizes(b));
        let before = &pairs[..on_host.unwrap_or(pairs.len())];
        let [left, right] = [0, 1].map(|side| {
            Vec::from_iter(before.iter().flat_map(|pair| &pair[side].sums).map(|it| it.0.as_ptr()))
        });
        if left.is_empty() {
            return Ok(on_host);
        }
        crate::lock::assert_none_held();
        let mut first = 0;
        // SAFETY: both arrays have this length, and `pairs` keeps their storages alive.
        check(unsafe {
            ffi::remat_sums_compare(left.as_ptr(), right.as_ptr(), left.len(), &mut first)
        })?;
        let mut owners =
            before.iter().enumerate().flat_map(|(at, [it, _])| it.sums.iter().map(move |_| at));
        Ok(owners.nth(first).or(on_host))
    }
}
