//! Policies as data: rules that say what regions do, and the settings of swap groups.

mod file;
mod globs;
mod matcher;
mod misspelt;
mod parse;
mod pattern;
mod rules;
#[cfg(test)]
mod tests;
mod values;

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use matcher::Matcher;
pub(crate) use misspelt::misspellings;
pub(crate) use rules::{GroupSettings, Rules};

use crate::error::Error;

/// Says what happens in each region, whatever its attribute says, with no rebuild.
///
/// [`Policy::scope`] wins over [`Policy::install`], which wins over the environment variable
/// `REMAT_POLICY` (a path, or `off`). A region reads the policy when it is entered.
///
/// ```
/// let policy: remat::Policy = r#"
///     version = 1
///
///     [[rule]]
///     match = "Block::forward"
///     mode = "checkpoint"
///     keep = ["matmul"]
/// "#
/// .parse()?;
/// policy.scope(|| { /* a training step */ });
/// # Ok::<(), remat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Policy(pub(crate) Arc<Rules>);

impl Policy {
    /// Reads a policy file, in UTF-8, or in UTF-16 with a byte-order mark.
    ///
    /// ```no_run
    /// remat::Policy::from_file("policy.toml")?.install();
    /// # Ok::<(), remat::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the file cannot be read or is not a valid policy. The message gives the file and line.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::parse(&file::read(path)?, &path.display().to_string())
    }

    /// Switches every region off, so that the program runs as it would without remat.
    ///
    /// ```
    /// remat::Policy::off().scope(|| { /* the plain step, for comparison */ });
    /// ```
    pub fn off() -> Self {
        Self(Arc::new(Rules { is_off: true, ..Rules::default() }))
    }

    fn parse(text: &str, source: &str) -> Result<Self, Error> {
        parse::parse(text, source).map(|rules| Self(Arc::new(rules)))
    }
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text, "policy")
    }
}
