//! Only those bytes of a storage that will be read, held apart from the rest.

use super::status::check;
use super::storage::ALIGNMENT;
use super::{Failure, Storage, ffi};
use remat_plan::graph::View;

/// A storage whose first byte stands for byte `shift` of the one that forward had.
pub(crate) struct Placed {
    pub storage: Storage,
    pub shift: u64,
}

impl Placed {
    /// As a storage with its own memory, of forward's size, which was `bytes`. What lies outside this one is left undefined.
    pub fn widen(&self, bytes: u64) -> Result<Storage, Failure> {
        let Self { storage, shift } = self;
        if *shift == 0 && storage.bytes() >= bytes && storage.owns_memory() {
            return Ok(storage.clone());
        }
        let whole = Storage::allocate(storage.device(), bytes.max(shift + storage.bytes()))?;
        whole.copy_from(*shift, storage, 0..storage.bytes()).map(|()| whole)
    }
}

impl From<Storage> for Placed {
    fn from(storage: Storage) -> Self {
        Self { storage, shift: 0 }
    }
}

/// Where the bytes of a small storage came from in a large one.
pub(crate) struct Excerpt {
    /// None if the small storage is simply one range of the large.
    views: Vec<View>,
    span: std::ops::Range<u64>,
    padding: u64,
}

impl Excerpt {
    /// Copies what `views` cover. There is at least one.
    pub fn take(source: &Storage, views: &[View]) -> Result<(Storage, Self), Failure> {
        let start = views.iter().map(|view| view.start).min().unwrap_or(0);
        let span = start - start % ALIGNMENT..views.iter().map(View::end).max().unwrap_or(0);
        let bytes: u64 = views.iter().map(|view| view.bytes().next_multiple_of(8)).sum();
        let mut excerpt = Self { views: Vec::new(), span: span.clone(), padding: source.padding() };
        if span.end - start <= bytes {
            return Ok((source.duplicate(span)?, excerpt));
        }
        excerpt.views = views.to_vec();
        let packed = Storage::allocate(source.device(), bytes)?;
        excerpt.copy(source, 0, &packed, true)?;
        Ok((packed, excerpt))
    }

    /// Puts the bytes back at their old distances, since other strides could mean another kernel.
    pub fn spread(&self, packed: Storage) -> Result<Placed, Failure> {
        let shift = self.span.start;
        if self.views.is_empty() {
            return Ok(Placed { storage: packed, shift });
        }
        let storage =
            Storage::allocate_padded(packed.device(), self.padding, self.span.end - shift)?;
        self.copy(&storage, shift, &packed, false)?;
        Ok(Placed { storage, shift })
    }

    fn copy(
        &self,
        spread: &Storage,
        shift: u64,
        packed: &Storage,
        packs: bool,
    ) -> Result<(), Failure> {
        let (spread, packed, mut at) = (spread.0.as_ptr(), packed.0.as_ptr(), 0);
        for view in &self.views {
            let runs = ffi::Runs::of(view, shift);
            // SAFETY: both storages and the view are alive, and the shim checks both ranges.
            check(unsafe { ffi::remat_storage_copy_runs(spread, &runs, packed, at, packs) })?;
            at += view.bytes().next_multiple_of(8);
        }
        Ok(())
    }
}
