//! What a run of a program produced, and how two runs differ.

use tch::{Device, Kind, Tensor};

use crate::target::Target;

/// How often a plain program runs again to show that it does not repeat.
const RERUNS: usize = 5;
/// How far a result that does not repeat may be from the plain one, as a share of its size.
const TOLERANCE: f64 = 0.02;

/// One thing that a program produced.
#[derive(Clone)]
pub struct Observation {
    label: String,
    bytes: Vec<u8>,
    /// The sum of its elements' magnitudes, where that may be asked for.
    size: f64,
}

impl PartialEq for Observation {
    fn eq(&self, other: &Self) -> bool {
        self.label == other.label && self.bytes == other.bytes
    }
}

impl Observation {
    /// A tensor's type, shape and bits.
    pub fn of(label: &str, tensor: &Tensor) -> Self {
        if !tensor.defined() {
            return Self::fact(format!("{label}: undefined"));
        }
        let host = tensor.detach().to_device(Device::Cpu).resolve_conj().resolve_neg();
        let host = if host.is_sparse() { host.to_dense(None, false) } else { host };
        // A copy, since tch takes a mutable pointer to read.
        let host = host.contiguous().copy();
        let mut bytes = vec![0; host.numel() * host.kind().elt_size_in_bytes()];
        host.copy_data_u8(&mut bytes, host.numel());
        let is_judged = Target::accelerator() == Target::Cuda;
        let size = if is_judged || host.numel() == 1 { magnitude(&host) } else { 0.0 };
        Self { label: format!("{label}: {:?} {:?}", host.kind(), host.size()), bytes, size }
    }

    /// Something other than a tensor, such as whether a step failed.
    pub fn fact(label: String) -> Self {
        Self { label, bytes: Vec::new(), size: 0.0 }
    }

    fn is_near(&self, other: &Self) -> bool {
        let is_alike = (self.size - other.size).abs() <= TOLERANCE * self.size
            || !(self.size.is_finite() || other.size.is_finite());
        self.label == other.label && is_alike
    }
}

fn magnitude(host: &Tensor) -> f64 {
    let sum = || host.f_abs()?.f_sum(Kind::Double)?.f_double_value(&[]);
    sum().unwrap_or(0.0)
}

fn describe(index: usize, expected: &Observation, actual: &Observation) -> String {
    format!("item {index} differs: expected {}, got {}", expected.label, actual.label)
}

/// The first difference between two runs.
pub fn difference(expected: &[Observation], actual: &[Observation]) -> Option<String> {
    assert!(!expected.is_empty(), "nothing has been observed");
    let pairs = expected.iter().zip(actual).enumerate();
    match pairs.into_iter().find(|(_, (expected, actual))| expected != actual) {
        Some((index, (expected, actual))) => Some(describe(index, expected, actual)),
        None => (expected.len() != actual.len()).then(|| "the runs differ in length".into()),
    }
}

/// The first difference that is remat's fault, for kernels that need not repeat.
///
/// An item that also differs between two `plain` runs only has to be near the expected one.
pub fn fault(
    expected: &[Observation],
    actual: &[Observation],
    plain: impl Fn() -> Vec<Observation>,
) -> Option<String> {
    let first = difference(expected, actual)?;
    if expected.len() != actual.len() {
        return Some(first);
    }
    let mut suspects = Vec::from_iter((0..expected.len()).filter(|&i| expected[i] != actual[i]));
    for _ in 0..RERUNS {
        let again = plain();
        suspects
            .retain(|&i| again.get(i) == Some(&expected[i]) || !expected[i].is_near(&actual[i]));
        if suspects.is_empty() {
            println!("the plain program does not repeat, and remat's result is near it: {first}");
            return None;
        }
    }
    Some(describe(suspects[0], &expected[suspects[0]], &actual[suspects[0]]))
}

impl Target {
    /// The first wrong item of a run. Only on a real GPU may a `plain` program not repeat.
    pub fn fault(
        self,
        expected: &[Observation],
        actual: &[Observation],
        plain: impl Fn() -> Vec<Observation>,
    ) -> Option<String> {
        if self == Self::Cuda {
            fault(expected, actual, plain)
        } else {
            difference(expected, actual)
        }
    }
}
