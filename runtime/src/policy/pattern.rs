//! The `match` of a rule: a glob on a region's name, after globs on the regions around it.

use std::fmt;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

const MAX_LENGTH: usize = 1024;

#[derive(Debug)]
pub(super) struct Pattern {
    /// A name may itself hold a slash.
    whole: Glob,
    /// Outermost first. Empty if there is no slash.
    path: Vec<Glob>,
}

#[derive(Debug)]
struct Glob {
    text: String,
    compiled: Option<GlobSet>,
}

/// How a name fits a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Anywhere,
    InsideItsPath,
}

impl Glob {
    fn new(text: &str) -> Result<Self, String> {
        let compile = || {
            let glob = GlobBuilder::new(text).backslash_escape(true).build()?;
            GlobSetBuilder::new().add(glob).build()
        };
        let compiled = text.contains(['*', '?', '[', '{', '\\']).then(compile).transpose();
        let compiled =
            compiled.map_err(|error| format!("`{text}` is not a glob: {}", error.kind()))?;
        Ok(Self { text: text.to_owned(), compiled })
    }

    fn matches(&self, name: &str) -> bool {
        self.text == name || self.compiled.as_ref().is_some_and(|glob| glob.is_match(name))
    }
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("`match` is longer than the limit of {MAX_LENGTH} bytes"));
        }
        let parts: Vec<&str> = text.split('/').map(str::trim).collect();
        if parts.contains(&"") {
            return Err("`match` has an empty name; write \"*\" to match any region".into());
        }
        let mut path = Vec::new();
        if let [around @ .., last] = &parts[..]
            && !around.is_empty()
        {
            // Any number of regions may lie between two names, so `**` adds nothing.
            let named = around.iter().filter(|part| **part != "**").chain([last]);
            path = named.map(|part| Glob::new(part)).collect::<Result<_, _>>()?;
        }
        Ok(Self { whole: Glob::new(text.trim())?, path })
    }

    pub fn fit(&self, name: &str) -> Option<Fit> {
        if self.whole.matches(name) {
            return Some(Fit::Anywhere);
        }
        self.path.last()?.matches(name).then_some(Fit::InsideItsPath)
    }

    /// A part that fits none of these names.
    pub fn stranger(&self, names: &[&str]) -> Option<&str> {
        let is_known = |glob: &Glob| names.iter().any(|name| glob.matches(name));
        let parts =
            if self.path.is_empty() { std::slice::from_ref(&self.whole) } else { &self.path };
        let unknown = parts.iter().find(|part| !is_known(part))?;
        (!is_known(&self.whole)).then_some(&unknown.text)
    }

    /// `around` names the enclosing regions, outermost first.
    pub fn is_inside<'a>(&self, mut around: impl Iterator<Item = &'a str>) -> bool {
        let wanted = &self.path[..self.path.len().saturating_sub(1)];
        wanted.iter().all(|glob| around.any(|name| glob.matches(name)))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.whole.text)
    }
}
