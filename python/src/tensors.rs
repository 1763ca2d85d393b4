//! The calls that take tensors.

use std::mem::ManuallyDrop;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tch::Tensor;

use crate::errors::contain;

/// Shows the engine Python's tensors, with no copy and no new reference.
fn with_tensors(
    py: Python<'_>,
    objects: &[Bound<'_, PyAny>],
    call: impl FnOnce(&[ManuallyDrop<Tensor>]),
) -> PyResult<()> {
    static BASE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static WITHOUT_OVERRIDES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    // The base class's getter refuses other objects. With `__torch_function__` off, nothing answers for it.
    let getter = BASE.import(py, "torch._C", "TensorBase")?.getattr("_cdata")?;
    let switch = WITHOUT_OVERRIDES.import(py, "torch._C", "DisableTorchFunction")?.call0()?;
    switch.call_method0("__enter__")?;
    let address = |object| getter.call_method1("__get__", (object,))?.extract::<usize>();
    let addresses = objects.iter().map(address).collect::<PyResult<Vec<_>>>();
    switch.call_method1("__exit__", (py.None(), py.None(), py.None()))?;

    let mut addresses = addresses?;
    // SAFETY: tch's handle points to an `at::Tensor`, which is only the address of a `TensorImpl`. The
    // objects keep those alive, and the handles are never dropped.
    let view = |address: &mut usize| unsafe { Tensor::from_ptr((&raw mut *address).cast()) };
    let tensors = Vec::from_iter(addresses.iter_mut().map(view).map(ManuallyDrop::new));
    contain(py, || call(&tensors))
}

#[pyfunction]
pub fn tag(py: Python<'_>, tensor: Bound<'_, PyAny>, name: &str) -> PyResult<()> {
    with_tensors(py, &[tensor], |tensors| remat::tag(&tensors[0], name))
}

/// Makes these the only weights that have names.
#[pyfunction]
pub fn name_weights(py: Python<'_>, weights: Vec<(String, Bound<'_, PyAny>)>) -> PyResult<()> {
    let (names, objects): (Vec<_>, Vec<_>) = weights.into_iter().unzip();
    with_tensors(py, &objects, |tensors| {
        let named = names.iter().zip(tensors).map(|(name, tensor)| (name.as_str(), &**tensor));
        remat::__private::name_tensors(named.collect(), true);
    })
}
