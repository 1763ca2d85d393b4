//! Reads a policy file as editors really save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::error::Error;

pub(super) const MAX_BYTES: usize = 1 << 20;

pub(super) fn too_large(source: &str) -> Error {
    Error::new(format!("{source}: the policy is larger than the limit of 1 MiB"))
}

pub(super) fn read(path: &Path) -> Result<String, Error> {
    let source = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::new(format!("{source}: cannot read the policy: {error}")))?;
    if bytes.len() > MAX_BYTES {
        return Err(too_large(&source));
    }
    decode(&bytes).map_err(|line| {
        Error::new(format!("{source}:{line}: this is not UTF-8 or UTF-16 text; save it as UTF-8"))
    })
}

/// The text, or the first line that is not text.
pub(super) fn decode(bytes: &[u8]) -> Result<String, usize> {
    // A policy starts with an ASCII character, which gives away UTF-16 that has no byte-order mark.
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..=255, 0, ..] => (UTF_16LE, 0),
        [0, 1..=255, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    });
    let (text, has_errors) = encoding.decode_without_bom_handling(&bytes[mark..]);
    // A comment in an older encoding does no harm.
    let code = has_errors.then(|| without_comments(&with_plain_line_ends(&text)));
    match code.and_then(|code| code.lines().position(|line| line.contains('\u{fffd}'))) {
        Some(index) => Err(index + 1),
        None => Ok(text.into_owned()),
    }
}

pub(super) fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Only TOML's lexer can tell a comment from a `#` in a string. The lines keep their numbers.
pub(super) fn without_comments(text: &str) -> String {
    let code = Source::new(text).lex().filter(|token| token.kind() != TokenKind::Comment);
    code.map(|token| &text[token.span().start()..token.span().end()]).collect()
}
