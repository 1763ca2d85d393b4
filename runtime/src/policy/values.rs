//! Reads one value of a policy file.

use std::env;
use std::ops::Range;
use std::path::{Path, PathBuf};

use remat_syntax::{is_blank, nearest, size};
use toml::Spanned;
use toml::de::DeValue;

use crate::selector::Selector;
use crate::spec::Budget;

/// A message, and the bytes of the file that it is about.
pub(super) type Read<T> = Result<T, Spanned<String>>;

/// A value, with its key for messages.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub key: &'static str,
    pub value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    pub fn fail<T>(self, message: impl Into<String>) -> Read<T> {
        Err(Spanned::new(self.value.span(), message.into()))
    }

    pub fn wrong_type<T>(self, expected: &str) -> Read<T> {
        let found = self.value.get_ref().type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.fail(format!("`{}` must be {expected}, but is {article} {found}", self.key))
    }

    /// The items of a list. Anything else counts as a list of one.
    pub fn items(self) -> Vec<Self> {
        match self.value.get_ref().as_array() {
            Some(items) => items.iter().map(|value| Self { value, ..self }).collect(),
            None => vec![self],
        }
    }

    pub fn text(self) -> Read<&'a str> {
        match self.value.get_ref().as_str().map(|text| text.trim_matches(is_blank)) {
            Some("") => self.fail(format!("`{}` is empty", self.key)),
            Some(text) => Ok(text),
            None => self.wrong_type("a string in quotes"),
        }
    }

    /// The place of its word in a list, whatever its case.
    pub fn choice(self, words: &[&str]) -> Read<usize> {
        let (key, word) = (self.key, self.text()?);
        match words.iter().position(|known| known.eq_ignore_ascii_case(word)) {
            Some(index) => Ok(index),
            None => self.fail(format!("`{word}` is not a value of `{key}`; {}", hint(word, words))),
        }
    }

    pub fn flag(self) -> Read<bool> {
        match self.value.get_ref() {
            DeValue::Boolean(flag) => Ok(*flag),
            DeValue::String(_) => Ok(self.choice(&["true", "false"])? == 0),
            _ => self.wrong_type("true or false"),
        }
    }

    pub fn number(self, least: u64) -> Read<u64> {
        let (digits, radix) = match self.value.get_ref() {
            DeValue::Integer(integer) => (integer.as_str(), integer.radix()),
            DeValue::String(text) => (text.trim(), 10),
            DeValue::Float(float) if float.as_str().ends_with(".0") => {
                (float.as_str().trim_end_matches(".0"), 10)
            }
            _ => return self.wrong_type("a whole number"),
        };
        let expected = format!("a whole number of at least {least}");
        match u64::from_str_radix(digits, radix) {
            Ok(number) if number >= least => Ok(number),
            _ => self.fail(format!("`{}` must be {expected}, but is `{digits}`", self.key)),
        }
    }

    pub fn bytes(self) -> Read<u64> {
        self.size("such as \"512MiB\"")
    }

    pub fn budget(self) -> Read<Budget> {
        if self.text().is_ok_and(size::is_auto) {
            return Ok(Budget::Auto);
        }
        self.size("such as \"512MiB\", or \"auto\"").map(Budget::Bytes)
    }

    fn size(self, examples: &str) -> Read<u64> {
        let text = match self.value.get_ref() {
            DeValue::String(_) => self.text()?,
            DeValue::Integer(_) => return self.number(0),
            _ => return self.wrong_type(&format!("a size, {examples}")),
        };
        let message = format!("`{text}` is not a size; write a number and a unit, {examples}");
        size::parse(text).map_or_else(|| self.fail(message), Ok)
    }

    /// A leading `~` is the home directory, as in a shell.
    pub fn directory(self) -> Read<PathBuf> {
        let path = Path::new(self.text()?);
        match (path.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => Ok(home.join(rest)),
            _ => Ok(path.into()),
        }
    }

    pub fn selectors(self) -> Read<Vec<Selector>> {
        let read = |item: Self| item.text()?.parse().or_else(|e| item.fail(format!("{e}")));
        self.items().into_iter().map(read).collect()
    }

    pub fn calls(self) -> Read<Range<u64>> {
        if self.value.get_ref().is_integer() {
            return self.number(0).map(|call| call..call.saturating_add(1));
        }
        let text = self.text()?;
        match range(text) {
            Some(range) if !range.is_empty() => Ok(range),
            Some(_) => self.fail(format!("`{text}` holds no call; its end is not included")),
            None => self.fail(format!(
                "`{text}` is not a range of calls; write one such as \"0..16\" or \"4..\""
            )),
        }
    }
}

/// A range as Rust writes it, or one call's number.
fn range(text: &str) -> Option<Range<u64>> {
    let number = |digits: &str| digits.trim().parse::<u64>().ok();
    let Some((from, to)) = text.split_once("..") else {
        return number(text).map(|call| call..call.saturating_add(1));
    };
    let start = if from.is_empty() { 0 } else { number(from)? };
    match to.strip_prefix('=') {
        Some(last) => Some(start..number(last)?.saturating_add(1)),
        None if to.is_empty() => Some(start..u64::MAX),
        None => Some(start..number(to)?),
    }
}

/// The end of a message about an unknown word: the nearest known one, or else all of them.
pub(super) fn hint(unknown: &str, known: &[&str]) -> String {
    match nearest(unknown, known) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("expected one of `{}`", known.join("`, `")),
    }
}
