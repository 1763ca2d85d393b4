//! Cutting source text into tokens.
//!
//! Cargo builds macros without optimisation, where `syn` takes longer to parse a file than the
//! compiler takes to check it. This only finds where things end.

use std::fs;
use std::path::{Path, PathBuf};

use super::keep;

/// A file, or tokens that were printed.
pub struct Source {
    /// As the compiler spells it.
    pub path: PathBuf,
    pub text: &'static str,
    first_line: usize,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn read(path: &Path) -> Option<&'static Self> {
        Some(Self::new(path.to_owned(), 1, fs::read_to_string(path).ok()?))
    }

    pub fn new(path: PathBuf, first_line: usize, text: String) -> &'static Self {
        let text = text.leak().trim_start_matches('\u{feff}');
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
        keep(Self { path, text, first_line, line_starts: line_starts.collect() })
    }

    /// The text from this position on. Both numbers count from one.
    pub fn at(&self, line: usize, column: usize) -> Option<&'static str> {
        let rest = &self.text[*self.line_starts.get(line.checked_sub(self.first_line)?)?..];
        Some(&rest[rest.char_indices().nth(column.checked_sub(1)?)?.0..])
    }

    /// `file:line` of a part of the text.
    pub fn location(&self, part: &str) -> String {
        let offset = part.as_ptr().addr() - self.text.as_ptr().addr();
        let line = self.first_line + self.line_starts.partition_point(|&start| start <= offset) - 1;
        format!("{}:{line}", self.path.display())
    }

    /// The text from the start of one token to the end of another.
    pub fn between(&self, first: &str, last: &str) -> &'static str {
        let offset = |part: &str| part.as_ptr().addr() - self.text.as_ptr().addr();
        &self.text[offset(first)..offset(last) + last.len()]
    }
}

/// Words, literals and punctuation. A pair of brackets is one token, with all that it holds.
pub fn tokens(text: &str) -> Vec<&str> {
    let bytes = text.as_bytes();
    let mut found = Vec::new();
    let (mut at, mut start, mut depth) = (0, 0, 0_usize);
    while at < bytes.len() {
        if depth == 0 {
            start = at;
        }
        let (end, is_token) = match bytes[at] {
            b'\t'..=b' ' => (at + 1, false),
            b'(' | b'[' | b'{' => {
                depth += 1;
                (at + 1, true)
            }
            b')' | b']' | b'}' => {
                depth = depth.saturating_sub(1);
                (at + 1, true)
            }
            _ => end_of_lexeme(text, at),
        };
        at = end;
        if is_token && depth == 0 {
            let token = &text[start..at];
            found.push(token.strip_prefix("r#").filter(|name| is_word(name)).unwrap_or(token));
        }
    }
    found
}

/// Also says whether it is a token, and not a comment.
fn end_of_lexeme(text: &str, start: usize) -> (usize, bool) {
    let bytes = text.as_bytes();
    let after = |from: usize, end: &str| {
        text.get(from..).and_then(|it| it.find(end)).map_or(text.len(), |at| from + at + end.len())
    };
    let mut at = start + 1;
    let end = match bytes[start..] {
        [b'/', b'/', ..] => return (after(at, "\n"), false),
        [b'/', b'*', ..] => {
            let mut depth = 1;
            at += 1;
            while depth > 0 && at < bytes.len() {
                (depth, at) = match bytes[at..] {
                    [b'/', b'*', ..] => (depth + 1, at + 2),
                    [b'*', b'/', ..] => (depth - 1, at + 2),
                    _ => (depth, at + 1),
                };
            }
            return (at, false);
        }
        [b':', b':', ..] | [b'-' | b'=', b'>', ..] => at + 1,
        [b'"', ..] => {
            while at < bytes.len() && bytes[at] != b'"' {
                at += if bytes[at] == b'\\' { 2 } else { 1 };
            }
            bytes.len().min(at + 1)
        }
        [b'\'', b'\\', ..] => after(at + 2, "'"),
        [b'\'', ..] if text[at..].chars().nth(1) == Some('\'') => after(at, "'"),
        [b'\'', ..] => end_of_word(bytes, at),
        _ => {
            let end = end_of_word(bytes, start).max(at);
            if matches!(bytes[start..end], [b'r'] | [b'b' | b'c', b'r']) {
                let hashes = bytes[end..].iter().take_while(|&&byte| byte == b'#').count();
                if bytes.get(end + hashes) == Some(&b'"') {
                    return (after(end + hashes + 1, &format!("\"{}", "#".repeat(hashes))), true);
                }
                return (end_of_word(bytes, end + hashes), true);
            }
            end
        }
    };
    (end, true)
}

fn end_of_word(bytes: &[u8], mut at: usize) -> usize {
    while at < bytes.len()
        && matches!(bytes[at], b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | 0x80..)
    {
        at += 1;
    }
    at
}

pub fn is_word(token: &str) -> bool {
    matches!(token.as_bytes(), [b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.., ..])
}

pub fn is_group(token: &str) -> bool {
    matches!(token.as_bytes(), [b'(' | b'[' | b'{', _, ..])
}

/// Whether `word` is one of the `words`, which spaces separate.
pub fn is_in(words: &str, word: &str) -> bool {
    let (words, word) = (words.as_bytes(), word.as_bytes());
    let (mut start, mut at) = (0, 0);
    while at <= words.len() {
        if at == words.len() || words[at] == b' ' {
            if at - start == word.len() && words[start..at] == *word {
                return true;
            }
            start = at + 1;
        }
        at += 1;
    }
    false
}

/// What a pair of brackets holds. Any other token holds nothing.
pub fn inside(token: &str) -> &str {
    if is_group(token) { &token[1..token.len() - 1] } else { "" }
}

/// The words of `text`, at any depth.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first token that is `wanted`, and not between `<` and `>`.
pub fn position(tokens: &[&str], wanted: impl Fn(&str) -> bool) -> Option<usize> {
    let mut depth = 0_usize;
    tokens.iter().position(|&token| {
        match token.as_bytes() {
            b"<" => depth += 1,
            b">" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && wanted(token)
    })
}

/// What comes before and after the first such `separator`. With none, all comes before.
pub fn split<'a, 'b>(tokens: &'a [&'b str], separator: &str) -> (&'a [&'b str], &'a [&'b str]) {
    match position(tokens, |token| token == separator) {
        Some(at) => (&tokens[..at], &tokens[at + 1..]),
        None => (tokens, &[]),
    }
}

/// The parts between such commas.
pub fn list<'a, 'b>(mut tokens: &'a [&'b str]) -> Vec<&'a [&'b str]> {
    let mut parts = Vec::new();
    while !tokens.is_empty() {
        let (part, rest) = split(tokens, ",");
        parts.push(part);
        tokens = rest;
    }
    parts
}

/// What is between the `<` that `tokens` start with and its `>`, and what follows.
pub fn angled<'a, 'b>(tokens: &'a [&'b str]) -> (&'a [&'b str], &'a [&'b str]) {
    match (tokens, split(tokens, ">")) {
        (["<", ..], (held, rest)) => (&held[1..], rest),
        _ => (&[], tokens),
    }
}

#[cfg(test)]
mod tests {
    use super::tokens;

    #[test]
    fn a_bracket_in_a_literal_or_a_comment_ends_nothing() {
        let bodies = [
            r#"{ "}\"}\\" }"#,
            r###"{ r#"}"}"# br"\" cr##"}"#"## }"###,
            r"{ '}' '\'' b'{' '\\' '\u{7d}' '′' '\x7d' }",
            "{ 'a: { f::<'a, 'b>('\"') } }",
            "{ /* } /* } */ } **/ // }\n }",
        ];
        for body in bodies {
            assert_eq!(tokens(&format!("fn r#f() {body} x")), ["fn", "f", "()", body, "x"]);
        }
    }

    #[test]
    fn text_may_end_anywhere() {
        let text = r##"a::é -> 'é' '\é' "é\é" r#"é"# r#é /* é */ (é) // é"##;
        for (end, _) in text.char_indices() {
            assert!(tokens(&text[..end]).len() <= tokens(text).len() + 2);
        }
    }
}
