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
    /// The system's number for why a file could not be read.
    pub(crate) os_error: Option<i32>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: printable(&message.into()), os_error: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// How every failure in backward begins.
pub(crate) fn backward_failed(region: impl fmt::Display, cause: &str) -> String {
    format!("remat: backward failed in {region}: {}", printable(cause))
}

/// Whether a character shows as nothing, or changes how the text around it shows: controls, marks of
/// direction, separators of lines and the like.
pub(crate) fn is_hidden(c: char) -> bool {
    // Rust's own escaping knows them. It takes an accent for one only at the start of a text.
    c.is_control() || (!c.is_ascii() && format!(" {c}").escape_debug().nth(1) != Some(c))
}

/// A text with its hidden characters escaped, so that it stays on its line and cannot steer a
/// terminal. Backslashes stay as they are, so a second pass changes nothing.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hidden(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub(crate) fn panic_message(panic: &dyn std::any::Any) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("a panic with no message")
}
