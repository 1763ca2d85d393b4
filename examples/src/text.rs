//! Reads a text file however an editor saved it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// Reads a UTF-8 or UTF-16 file. The result has no byte-order mark, and its lines end in `\n`.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    decode(&bytes).with_context(|| path.display().to_string())
}

fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, malformed) = encoding_without_mark(bytes).decode(bytes);
    ensure!(!text.contains('\0'), "this is not a text file in UTF-8 or UTF-16");
    // Files that were joined have marks in the middle too.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "");
    if malformed {
        // Legacy encodings cannot be told apart, and a wrong guess would train on wrong letters.
        let line = 1 + text.lines().take_while(|line| !line.contains('\u{fffd}')).count();
        bail!("line {line} is not valid {}: save the file as UTF-8", encoding.name());
    }
    ensure!(!text.trim().is_empty(), "the file has no text");
    Ok(text)
}

/// UTF-8 text has no zero byte. UTF-16 has one in each space, line end and Latin letter, and its
/// place gives the byte order.
fn encoding_without_mark(bytes: &[u8]) -> &'static Encoding {
    let zeros_from = |first| bytes.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    let (even, odd) = (zeros_from(0), zeros_from(1));
    // A few stray zeros in other text must not turn all of it into UTF-16.
    let enough = bytes.len() / 32;
    if odd > enough.max(4 * even) {
        UTF_16LE
    } else if even > enough.max(4 * odd) {
        UTF_16BE
    } else {
        UTF_8
    }
}
