//! The `with` blocks that a thread is in.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::errors::contain;

/// An open block's object, and what it holds of the engine's, unless an outer block has ended that.
type Block<T> = (Py<PyAny>, Option<T>);

/// Those of one kind, outermost first. One object can be in it many times, and on many threads.
///
/// A thread that ends inside a block leaves it alone, since libtorch's thread-locals may be gone.
pub struct Blocks<T>(ManuallyDrop<RefCell<Vec<Block<T>>>>);

impl<T> Blocks<T> {
    pub const fn new() -> Self {
        Self(ManuallyDrop::new(RefCell::new(Vec::new())))
    }

    pub fn enter(&self, object: &Bound<'_, PyAny>, begin: impl FnOnce() -> T) -> PyResult<()> {
        let held = contain(object.py(), begin)?;
        self.0.borrow_mut().push((object.clone().unbind(), Some(held)));
        Ok(())
    }

    /// Ends the innermost block of `object`. The engine's scopes must nest, and those of generators need
    /// not, so any that began after it end first.
    pub fn leave(&self, object: &Bound<'_, PyAny>, end: impl Fn(&Py<PyAny>, T)) -> PyResult<()> {
        let (py, missing) =
            (object.py(), "remat: this thread has not entered the block that it leaves");
        let index = self.0.borrow().iter().rposition(|(owner, _)| owner.is(object));
        let index = index.ok_or_else(|| PyRuntimeError::new_err(missing))?;
        let take_latest = || {
            let mut blocks = self.0.borrow_mut();
            let has_ended = blocks[index].1.is_none();
            let mut later = blocks[index..].iter_mut().rev().filter(|_| !has_ended);
            later.find_map(|(owner, held)| held.take().map(|held| (owner.clone_ref(py), held)))
        };
        let mut result = Ok(());
        // Outside the borrow, since the end of a block can run Python code.
        while let Some((owner, held)) = take_latest() {
            result = result.and(contain(py, || end(&owner, held)));
        }
        let _block = self.0.borrow_mut().remove(index);
        result
    }
}
