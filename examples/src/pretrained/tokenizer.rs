//! Turns text into tokens and back.

use std::path::Path;

use anyhow::{Context, Error, Result, ensure};

use crate::{progress, text};

/// The tokenizer needs about a hundred times its input in memory, so it gets this much at a time.
const PIECE_BYTES: usize = 16 * 1024;
/// A piece starts with this many characters of the one before, which is more than a token has.
const OVERLAP: usize = 256;

/// A Hugging Face tokenizer that neither truncates nor pads.
#[derive(Debug)]
pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub(super) fn read(path: &Path, vocabulary: i64) -> Result<Self> {
        let mut tokenizer: tokenizers::Tokenizer = (text::read(path)?.parse())
            .map_err(Error::from_boxed)
            .with_context(|| format!("{} is not a tokenizer", path.display()))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        let size = tokenizer.get_vocab_size(true);
        ensure!(
            size as i64 <= vocabulary,
            "{} has {size} tokens, but the model has only {vocabulary}",
            path.display()
        );
        Ok(Self(tokenizer))
    }

    /// The tokens of `text`.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        let bar = progress::bar("tokenizing", text.len());
        let (mut tokens, mut start) = (Vec::new(), 0);
        while start < text.len() {
            let end = start + piece_end(&text[start..]);
            // Some tokenizers mark the start of a text, and some have tokens that span a cut.
            let earlier = text[..start].char_indices().rev().take(OVERLAP);
            let lead = earlier.last().map_or(0, |(index, _)| index);
            let alone = self.encode_piece(&text[lead..start])?;
            let joined = self.encode_piece(&text[lead..end])?;
            let same = alone.iter().zip(&joined).take_while(|(a, b)| a == b).count();
            tokens.truncate(tokens.len().saturating_sub(alone.len() - same));
            tokens.extend(&joined[same..]);
            bar.set_position(end as u64);
            start = end;
        }
        Ok(tokens)
    }

    fn encode_piece(&self, text: &str) -> Result<Vec<i64>> {
        let encoding = self.0.encode_fast(text, false).map_err(Error::from_boxed)?;
        Ok(encoding.get_ids().iter().copied().map(i64::from).collect())
    }

    /// The text of `tokens`.
    pub fn decode(&self, tokens: &[i64]) -> Result<String> {
        let ids = tokens.iter().map(|&token| token.try_into()).collect::<Result<Vec<u32>, _>>()?;
        self.0.decode(&ids, true).map_err(Error::from_boxed)
    }
}

/// The end of a word, where a cut changes the fewest tokens.
fn piece_end(text: &str) -> usize {
    let rest = text.char_indices().skip_while(|&(index, _)| index < PIECE_BYTES);
    rest.skip_while(|(_, character)| character.is_whitespace())
        .find(|(_, character)| character.is_whitespace())
        .map_or(text.len(), |(index, _)| index)
}
