//! A profile as a context manager, and its report.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use remat::__private::Profiling;

use crate::blocks::Blocks;
use crate::errors::contain;
use crate::tensors::Naming;
use crate::warnings;

thread_local!(static PROFILES: Blocks<(Profiling, Naming)> = const { Blocks::new() });

/// What a `with remat.profile()` block saw. It can be read once the block has ended.
#[pyclass(frozen, module = "remat")]
#[derive(Default)]
pub struct Report {
    has_begun: AtomicBool,
    report: OnceLock<remat::Report>,
}

impl Report {
    fn read<R>(&self, py: Python<'_>, read: impl FnOnce(&remat::Report) -> R) -> PyResult<R> {
        let early = "remat: a report can be read only once its `with` block has ended";
        let report = self.report.get().ok_or_else(|| PyRuntimeError::new_err(early))?;
        contain(py, || read(report))
    }
}

#[pymethods]
impl Report {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        if this.get().has_begun.swap(true, Ordering::Relaxed) {
            let again = "remat: a report is of one block; call `remat.profile()` again";
            return Err(PyRuntimeError::new_err(again));
        }
        let naming = Naming::begin(this.py())?;
        PROFILES.with(|profiles| profiles.enter(this, || (Profiling::begin(), naming)))?;
        Ok(this.clone())
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        let end = |owner: &Py<PyAny>, (profiling, _naming): (Profiling, Naming)| {
            let owner = owner.bind(this.py()).cast::<Self>().expect("only reports begin profiles");
            owner.get().report.get_or_init(|| profiling.end());
        };
        PROFILES.with(|profiles| profiles.leave(this, end))?;
        warnings::deliver(this.py())
    }

    /// The most bytes of tensors that were allocated at once, above those from before the block.
    #[getter]
    fn peak_bytes(&self, py: Python<'_>) -> PyResult<u64> {
        self.read(py, remat::Report::peak_bytes)
    }

    /// The block's warnings, even those that were given in an earlier step.
    #[getter]
    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.read(py, |report| report.warnings().to_vec())
    }

    /// The whole report, with the format's `version`.
    fn to_json(&self, py: Python<'_>) -> PyResult<String> {
        self.read(py, remat::Report::to_json)
    }

    /// A picture of memory over the step.
    fn to_svg(&self, py: Python<'_>) -> PyResult<String> {
        self.read(py, remat::Report::to_svg)
    }

    /// The step in Chrome's trace format, which Perfetto opens.
    fn to_trace(&self, py: Python<'_>) -> PyResult<String> {
        self.read(py, remat::Report::to_trace)
    }

    fn _repr_svg_(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.report.get().map(|_| self.to_svg(py)).transpose()
    }

    fn __str__(&self, py: Python<'_>) -> PyResult<String> {
        self.read(py, remat::Report::to_string)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let unfinished = || Ok("<remat.Report of a block that has not ended>".into());
        self.report.get().map_or_else(unfinished, |_| self.__str__(py))
    }
}
