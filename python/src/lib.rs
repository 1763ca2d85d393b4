//! `remat._native`, which gives the engine to the Python package. `_native.pyi` has its types.
//!
//! Each `__enter__` and `__exit__` is here and not in Python, where Ctrl-C could land before its first line.

mod blocks;
mod errors;
mod policy;
mod region;
mod report;
mod tensors;
mod warnings;

#[pyo3::pymodule]
mod _native {
    use pyo3::exceptions::PyImportError;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        policy::Policy,
        region::Region,
        report::Report,
        tensors::{name_weights, tag},
        warnings::take_warning,
    };

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        // Every panic becomes an exception. Each extension has its own copy of this hook.
        std::panic::set_hook(Box::new(|_| ()));
        remat::__private::install(crate::warnings::queue).map_err(PyImportError::new_err)
    }
}
