//! Passes tensors between Python and Rust, with their graphs and with no copy.
//!
//! The crate pyo3-tch has a type of this name that does the same, but not for every version of tch.

use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use tch::{TchError, Tensor};

pub struct PyTensor(pub Tensor);

fn raise(error: TchError) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

impl FromPyObject<'_, '_> for PyTensor {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        // SAFETY: the object is alive, and this thread has the GIL.
        let tensor = unsafe { Tensor::pyobject_unpack(object.as_ptr().cast()) }.map_err(raise)?;
        tensor.map(Self).ok_or_else(|| {
            PyTypeError::new_err(format!("{} is not a torch.Tensor", object.get_type()))
        })
    }
}

impl<'py> IntoPyObject<'py> for PyTensor {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let object = self.0.pyobject_wrap().map_err(raise)?;
        // SAFETY: the pointer is a new reference, or null with an exception set.
        unsafe { Bound::from_owned_ptr_or_err(py, object.cast()) }
    }
}
