//! The calls that take tensors.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use remat::__private::name_tensors;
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

static PROFILES: AtomicUsize = AtomicUsize::new(0);

/// Keeps weights named. They have names only during a profile, since `torch.utils.swap_tensors` refuses a
/// tensor to which the engine has a reference.
pub struct Naming(());

impl Naming {
    pub fn begin(py: Python<'_>) -> PyResult<Self> {
        PROFILES.fetch_add(1, Ordering::Relaxed);
        let naming = Self(());
        name_weights(py).map(|()| naming)
    }
}

impl Drop for Naming {
    fn drop(&mut self) {
        if PROFILES.fetch_sub(1, Ordering::Relaxed) == 1 {
            name_tensors(Vec::new(), true);
        }
    }
}

/// Tells any open profile the names that weights have now.
#[pyfunction]
pub fn name_weights(py: Python<'_>) -> PyResult<()> {
    if PROFILES.load(Ordering::Relaxed) == 0 {
        return Ok(());
    }
    let weights = py.import("remat._marks")?.call_method0("named_weights")?;
    let weights: Vec<(String, Bound<'_, PyAny>)> = weights.extract()?;
    let (names, objects): (Vec<_>, Vec<_>) = weights.into_iter().unzip();
    with_tensors(py, &objects, |tensors| {
        let named = names.iter().zip(tensors).map(|(name, tensor)| (name.as_str(), &**tensor));
        name_tensors(named.collect(), true);
    })
}
