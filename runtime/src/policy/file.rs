//! Reads a policy file as editors really save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::error::Error;

const MAX_BYTES: usize = 1 << 20;

pub(super) fn check_size(bytes: usize, source: &str) -> Result<(), Error> {
    if bytes > MAX_BYTES {
        return Err(Error::new(format!("{source}: the policy is larger than the limit of 1 MiB")));
    }
    Ok(())
}

pub(super) fn read(path: &Path) -> Result<String, Error> {
    let source = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| {
            let mut error = Error::new(format!("{source}: cannot read the policy: {cause}"));
            error.os_error = cause.raw_os_error();
            error
        })?;
    check_size(bytes.len(), &source)?;
    let cause = "this is neither UTF-8, nor UTF-16 with a byte-order mark; save it as UTF-8";
    decode(&bytes).map_err(|line| Error::new(format!("{source}:{line}: {cause}")))
}

/// The text, or the first line that is not text. A byte-order mark overrides UTF-8.
pub(super) fn decode(bytes: &[u8]) -> Result<String, usize> {
    let (text, _, has_errors) = UTF_8.decode(bytes);
    let text = with_plain_line_ends(&text);
    let line_with = |text: &str, c: char| text.lines().position(|line| line.contains(c));
    // UTF-16 with no mark can be valid UTF-8, but it is full of zeros, which TOML never has.
    if let Some(index) = line_with(&text, '\0') {
        return Err(index + 1);
    }
    // A comment in an older encoding does no harm.
    if has_errors && let Some(index) = line_with(&without_comments(&text), '\u{fffd}') {
        return Err(index + 1);
    }
    Ok(text)
}

pub(super) fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Only TOML's lexer can tell a comment from a `#` in a string. The lines keep their numbers.
pub(super) fn without_comments(text: &str) -> String {
    let code = Source::new(text).lex().filter(|token| token.kind() != TokenKind::Comment);
    code.map(|token| &text[token.span().start()..token.span().end()]).collect()
}
