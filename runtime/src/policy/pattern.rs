//! The `match` of a rule: a glob on a region's name, after globs on the regions around it.

use super::globs::{self, Globs};

const MAX_LENGTH: usize = 1024;

#[derive(Debug)]
pub(super) struct Pattern {
    /// Also a glob as a whole, since a name may itself hold a slash.
    pub text: String,
    /// The globs before the last slash, outermost first.
    around: Vec<Box<str>>,
    /// The glob after it.
    pub last: String,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("`match` is longer than the limit of {MAX_LENGTH} bytes"));
        }
        let mut parts: Vec<&str> = text.split('/').map(str::trim).collect();
        if parts.contains(&"") {
            return Err("`match` has an empty name; write \"*\" to match any region".into());
        }
        let last = parts.pop().unwrap_or(text).into();
        // Any number of regions may lie between two names, so `**` adds nothing.
        let around = parts.into_iter().filter(|part| *part != "**").map(Box::from).collect();
        let pattern = Self { text: text.into(), around, last };
        for glob in pattern.globs().filter(|glob| globs::has_wildcard(glob)) {
            globs::parse(glob)?;
        }
        Ok(pattern)
    }

    /// The globs between its slashes, outermost first.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.around.iter().map(|glob| &**glob).chain([&*self.last])
    }

    pub fn globs(&self) -> impl Iterator<Item = &str> {
        self.parts().chain([&*self.text])
    }

    /// `around` names the enclosing regions, outermost first.
    pub fn is_inside<'a>(&self, globs: &Globs, mut around: impl Iterator<Item = &'a str>) -> bool {
        self.around.iter().all(|glob| around.any(|name| globs.matches(glob, name)))
    }
}
