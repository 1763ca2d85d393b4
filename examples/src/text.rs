//! Reads a text file for the demo.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;

/// Reads UTF-8, or UTF-16 with a byte-order mark. The result has no mark, and its lines end in `\n`.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    decode(&bytes).with_context(|| path.display().to_string())
}

fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, malformed) = UTF_8.decode(bytes);
    ensure!(
        !text.contains('\0'),
        "this is not a text file in UTF-8, or in UTF-16 with a byte-order mark: save it as UTF-8"
    );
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
