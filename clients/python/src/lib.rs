//! A Python module whose functions run Rust blocks under remat. `rust_model.pyi` has its types.

mod model;
mod tensor;

use pyo3::prelude::*;

#[pymodule]
mod rust_model {
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;

    use crate::model::{self, Weights};
    use crate::tensor::PyTensor;

    type Object<'py> = Bound<'py, PyAny>;

    #[pyfunction]
    fn block(py: Python<'_>, x: PyTensor, up: PyTensor, down: PyTensor) -> PyTensor {
        py.detach(move || PyTensor(model::block(&x.0, &Weights { up: up.0, down: down.0 })))
    }

    #[pyfunction]
    fn parallel_block(
        x: PyTensor,
        up: PyTensor,
        down: PyTensor,
        place: (i64, i64),
        all_reduce: Object<'_>,
    ) -> PyResult<PyTensor> {
        let all_reduce = |x| Ok(all_reduce.call1((PyTensor(x),))?.extract::<PyTensor>()?.0);
        model::parallel_block(&x.0, &Weights { up: up.0, down: down.0 }, place, all_reduce)
            .map(PyTensor)
    }

    /// Runs backward from Rust. Python's engine refuses to start on a thread that has the GIL.
    #[pyfunction]
    fn backward(py: Python<'_>, loss: PyTensor) {
        py.detach(move || loss.0.backward());
    }

    /// Calls `body` in a checkpoint, which records Python's operators as it does Rust's.
    #[pyfunction]
    #[pyo3(signature = (body, budget = None, swap = None))]
    fn checkpoint<'py>(
        body: Object<'py>,
        budget: Option<u64>,
        swap: Option<String>,
    ) -> PyResult<Object<'py>> {
        let region = remat::Region::checkpoint("python");
        let region = budget.into_iter().fold(region, remat::Region::budget);
        swap.into_iter().fold(region, remat::Region::group).run(|| body.call0())
    }

    /// Calls `body` under a policy, which is given as the text of a policy file.
    #[pyfunction]
    fn with_policy<'py>(policy: &str, body: Object<'py>) -> PyResult<Object<'py>> {
        let policy = policy.parse::<remat::Policy>();
        policy.map_err(|error| PyValueError::new_err(error.to_string()))?.scope(|| body.call0())
    }

    /// Calls `step`, and returns its result with a report.
    #[pyfunction]
    fn profile(step: Object<'_>) -> PyResult<(Object<'_>, Report)> {
        let (result, report) = remat::profile(|| step.call0());
        Ok((result?, Report(report)))
    }

    #[pyclass(frozen)]
    struct Report(remat::Report);

    #[pymethods]
    impl Report {
        fn peak_bytes(&self) -> u64 {
            self.0.peak_bytes()
        }

        fn to_json(&self) -> String {
            self.0.to_json()
        }

        fn __str__(&self) -> String {
            self.0.to_string()
        }
    }
}
