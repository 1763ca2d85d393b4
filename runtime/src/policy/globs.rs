//! The globs of a policy, which globset compiles and matches.
//!
//! A glob also matches its own text, so that `layers[0]` needs no escapes. That is all there is to
//! a glob with no wildcard, so those are never compiled.

use std::collections::BTreeSet;

use globset::{Glob, GlobBuilder, GlobSet};

/// Each byte of a glob compiles to hundreds. This is room for a wildcard in each of 10,000 rules.
const MAX_BYTES: usize = 500_000;
/// A set for each glob takes four to eight times the memory, and globset refuses one set of
/// thousands.
const GLOBS_PER_SET: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Globs {
    /// Those with wildcards: sorted, and each once.
    texts: Vec<String>,
    sets: Vec<GlobSet>,
}

pub(super) fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '[', '{', '\\'])
}

pub(super) fn parse(text: &str) -> Result<Glob, String> {
    let glob = GlobBuilder::new(text).backslash_escape(true).build();
    glob.map_err(|error| format!("`{text}` is not a glob: {}", error.kind()))
}

impl Globs {
    pub fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let mut distinct = BTreeSet::new();
        distinct.extend(texts.filter(|text| has_wildcard(text)));
        let texts = Vec::from_iter(distinct.into_iter().map(String::from));
        if texts.iter().map(String::len).sum::<usize>() > MAX_BYTES {
            return Err("the globs with wildcards are over the limit of 500 KB in all".into());
        }
        let mut sets = Vec::new();
        for chunk in texts.chunks(GLOBS_PER_SET) {
            let globs = chunk.iter().map(|text| parse(text)).collect::<Result<Vec<_>, _>>()?;
            let too_long = |_| "too many globs have hundreds of wildcards; shorten them";
            sets.push(GlobSet::new(globs).map_err(too_long)?);
        }
        Ok(Self { texts, sets })
    }

    /// The globs whose wildcards match a name.
    pub fn matching(&self, name: &str) -> impl Iterator<Item = &str> {
        let sets = self.sets.iter().zip(self.texts.chunks(GLOBS_PER_SET));
        sets.flat_map(move |(set, texts)| set.matches(name).into_iter().map(|at| &*texts[at]))
    }

    pub fn matches(&self, glob: &str, name: &str) -> bool {
        let is_match =
            |at: usize| self.sets[at / GLOBS_PER_SET].matches(name).contains(&(at % GLOBS_PER_SET));
        glob == name || self.texts.binary_search_by_key(&glob, String::as_str).is_ok_and(is_match)
    }
}
