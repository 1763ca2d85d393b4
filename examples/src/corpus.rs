//! Cuts training batches from a sequence of tokens.

use anyhow::{Result, ensure};
use tch::{Device, Kind, Tensor};

/// A text of the project's own, for training without a download.
pub const EMBEDDED_TEXT: &str = include_str!("../data/lighthouse.txt");

/// A source of batches whose sequences have up to one length.
#[derive(Debug)]
pub struct Corpus {
    /// Every run of `length + 1` consecutive tokens, as a view.
    windows: Tensor,
    batch: i64,
    length: i64,
    shortest: i64,
}

impl Corpus {
    /// Fails if there are too few tokens for one sequence and its last target.
    pub fn new(tokens: &[i64], batch: i64, length: i64) -> Result<Self> {
        ensure!(
            tokens.len() as i64 > length,
            "the text is too short: it has {} tokens, and --length {length} needs {}",
            tokens.len(),
            length + 1
        );
        let windows = Tensor::from_slice(tokens).unfold(0, length + 1, 1);
        Ok(Self { windows, batch, length, shortest: length })
    }

    /// Lets [`sample_any_length`](Self::sample_any_length) draw lengths from `shortest` up.
    pub fn with_shortest(self, shortest: i64) -> Result<Self> {
        let length = self.length;
        ensure!(
            (1..=length).contains(&shortest),
            "--min-length is {shortest}, but must be from 1 to --length, which is {length}"
        );
        Ok(Self { shortest, ..self })
    }

    /// The bytes of [`EMBEDDED_TEXT`].
    pub fn embedded(batch: i64, length: i64) -> Result<Self> {
        Self::new(&EMBEDDED_TEXT.bytes().map(i64::from).collect::<Vec<_>>(), batch, length)
    }

    /// Draws tokens and their successors, both `[batch, length]`, with libtorch's CPU generator.
    pub fn sample(&self, device: Device) -> (Tensor, Tensor) {
        self.draw(self.length, device)
    }

    /// As [`sample`](Self::sample), but draws the batch's length too.
    pub fn sample_any_length(&self, device: Device) -> (Tensor, Tensor) {
        let cut = match self.length - self.shortest {
            0 => 0,
            most => Tensor::randint(most + 1, [1], (Kind::Int64, Device::Cpu)).int64_value(&[0]),
        };
        self.draw(self.length - cut, device)
    }

    fn draw(&self, length: i64, device: Device) -> (Tensor, Tensor) {
        let starts =
            Tensor::randint(self.windows.size()[0], [self.batch], (Kind::Int64, Device::Cpu));
        let windows = self.windows.index_select(0, &starts).to_device(device);
        let from = |start| windows.narrow(1, start, length).contiguous();
        (from(0), from(1))
    }
}
