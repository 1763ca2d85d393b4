//! The one grammar for remat's selectors and sizes, so that a text means the same in an attribute
//! and in a policy. The macros and the runtime each word their own errors.
//!
//! This crate is a part of remat, and its interface may change with any release.

pub mod selector;
pub mod size;

/// Whether a character is a space, or comes along unseen with text that is copied from a web page.
pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200d}' | '\u{2060}' | '\u{feff}')
}

/// The known word that an unknown one is most like, if it is much like any.
pub fn nearest<'a>(unknown: &str, known: &[&'a str]) -> Option<&'a str> {
    let folded =
        |word: &str| word.chars().take(64).flat_map(char::to_lowercase).collect::<String>();
    let unknown = folded(unknown);
    let scored = known.iter().map(|&word| (strsim::jaro_winkler(&unknown, &folded(word)), word));
    let (similarity, word) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (similarity > 0.8).then_some(word)
}
