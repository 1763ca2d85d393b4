//! The one error type, and the wording that its messages share.

use std::fmt;

/// A policy, selector or argument that remat cannot use. Its message names the cause.
///
/// ```
/// let error = "matmull".parse::<remat::Selector>().unwrap_err();
/// assert!(error.to_string().contains("did you mean `matmul`?"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// The end of a message about an unknown word: the nearest known one, or else all of them.
pub(crate) fn suggestion(unknown: &str, known: &[&str]) -> String {
    let unknown: String = unknown.chars().take(64).flat_map(char::to_lowercase).collect();
    let nearest = known
        .iter()
        .map(|word| (strsim::jaro_winkler(&unknown, word), word))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(similarity, _)| *similarity > 0.8);
    match nearest {
        Some((_, word)) => format!("did you mean `{word}`?"),
        None => format!("expected one of `{}`", known.join("`, `")),
    }
}
