//! Policies.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use remat::__private::PolicyScope;

use crate::blocks::Blocks;
use crate::errors::{bad_file, bad_value, contain};

thread_local!(static SCOPES: Blocks<PolicyScope> = const { Blocks::new() });

/// Says what happens in each region, whatever the code says.
///
/// `with policy:` holds for one thread, and wins over `install`, which wins over `REMAT_POLICY`.
#[pyclass(frozen, module = "remat")]
pub struct Policy(remat::Policy);

#[pymethods]
impl Policy {
    /// Reads a policy file.
    #[staticmethod]
    fn from_file(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        let policy = contain(py, || remat::Policy::from_file(&path))?;
        policy.map(Self).map_err(|error| bad_file(py, error, &path))
    }

    /// Reads the text of a policy file.
    #[staticmethod]
    fn parse(py: Python<'_>, text: &str) -> PyResult<Self> {
        contain(py, || text.parse())?.map(Self).map_err(bad_value)
    }

    /// Switches every region off, so that the program runs as it would without remat.
    #[staticmethod]
    fn off() -> Self {
        Self(remat::Policy::off())
    }

    /// Makes this the policy of every thread.
    fn install(&self) {
        self.0.clone().install();
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        SCOPES.with(|scopes| scopes.enter(this, || PolicyScope::enter(&this.get().0)))?;
        Ok(this.clone())
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        SCOPES.with(|scopes| scopes.leave(this, |_, scope| drop(scope)))
    }
}
