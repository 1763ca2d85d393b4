//! Turns text into tokens and back.

use std::path::Path;

use anyhow::{Context, Error, Result, ensure};

use crate::{progress, text};

/// The tokenizer needs about a hundred times its input in memory, so it gets this much at a time.
const PIECE_BYTES: usize = 16 * 1024;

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
    pub fn encode(&self, mut text: &str) -> Result<Vec<i64>> {
        let bar = progress::bar("tokenizing", text.len());
        let mut tokens = Vec::new();
        while !text.is_empty() {
            let (piece, rest) = text.split_at(piece_end(text));
            let encoding = self.0.encode_fast(piece, false).map_err(Error::from_boxed)?;
            tokens.extend(encoding.get_ids().iter().copied().map(i64::from));
            bar.inc(piece.len() as u64);
            text = rest;
        }
        Ok(tokens)
    }

    /// The text of `tokens`.
    pub fn decode(&self, tokens: &[i64]) -> Result<String> {
        let ids = tokens.iter().map(|&token| token.try_into()).collect::<Result<Vec<u32>, _>>()?;
        self.0.decode(&ids, true).map_err(Error::from_boxed)
    }
}

/// No GPT-2 token spans the end of a word, so a cut there changes none.
fn piece_end(text: &str) -> usize {
    let rest = text.char_indices().skip_while(|&(index, _)| index < PIECE_BYTES);
    rest.skip_while(|(_, character)| character.is_whitespace())
        .find(|(_, character)| character.is_whitespace())
        .map_or(text.len(), |(index, _)| index)
}
