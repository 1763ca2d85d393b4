//! A region as a context manager.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use remat::__private::{Mode, region_at};
use remat::{Guard, Selector};
use remat_syntax::size;

use crate::blocks::Blocks;
use crate::errors::bad_value;
use crate::warnings;

thread_local!(static REGIONS: Blocks<Guard> = const { Blocks::new() });

#[pyclass(frozen, subclass, module = "remat._native")]
pub struct Region(remat::Region);

/// The fields of `Options` in `_options.py`, which has checked their types.
#[derive(FromPyObject)]
struct Options<'py>(
    String,
    Option<String>,
    (String, u32),
    Vec<String>,
    Option<String>,
    Option<Bound<'py, PyAny>>,
    bool,
);

#[pymethods]
impl Region {
    #[new]
    fn new(options: Options<'_>, default_name: String) -> PyResult<Self> {
        let Options(kind, name, (file, line), selectors, group, budget, allow_nested) = options;
        let mode = match kind.as_str() {
            "checkpoint" => Mode::Checkpoint,
            "swap" => Mode::Swap,
            "exclude" => Mode::Exclude,
            _ => Mode::Named,
        };
        let mut region = region_at(mode, name.unwrap_or(default_name), intern(file), line);
        if !selectors.is_empty() {
            let selectors = selectors.iter().map(|text| text.parse().map_err(bad_value));
            let selectors = selectors.collect::<PyResult<Vec<Selector>>>()?;
            region =
                if mode == Mode::Swap { region.only(selectors) } else { region.keep(selectors) };
        }
        if let Some(group) = group {
            region = region.group(group);
        }
        if let Some(budget) = budget {
            region = with_budget(region, &budget)?;
        }
        Ok(Self(if allow_nested { region.allow_nested() } else { region }))
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        REGIONS.with(|regions| regions.enter(this, || this.get().0.enter()))?;
        // A filter can make a warning an exception, and Python then calls no `__exit__`.
        warnings::deliver(this.py()).inspect_err(|_| drop(leave(this)))?;
        Ok(this.clone())
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        leave(this)?;
        warnings::deliver(this.py())
    }
}

fn leave(region: &Bound<'_, Region>) -> PyResult<()> {
    REGIONS.with(|regions| regions.leave(region, |_, guard| drop(guard)))
}

fn with_budget(region: remat::Region, budget: &Bound<'_, PyAny>) -> PyResult<remat::Region> {
    let bytes = match budget.extract::<&str>() {
        Ok(text) if size::is_auto(text) => return Ok(region.auto_budget()),
        Ok(text) => size::parse(text),
        Err(_) => budget.extract().ok(),
    };
    let Some(bytes) = bytes else {
        return Err(PyValueError::new_err(format!(
            "`budget` is {}, which is not a size; write a number of bytes, a size such as \
             \"2GiB\", or \"auto\"",
            budget.repr()?
        )));
    };
    Ok(region.budget(bytes))
}

/// The engine knows a site by a text that lasts as long as the process.
fn intern(file: String) -> &'static str {
    static FILES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
    files.get(file.as_str()).copied().unwrap_or_else(|| {
        let file = &*file.leak();
        files.insert(file);
        file
    })
}
