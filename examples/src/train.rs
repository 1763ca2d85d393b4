//! A training loop that measures itself.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use remat::Report;
use tch::nn::{self, OptimizerConfig};
use tch::{Device, Tensor};

use crate::comparison::{bit_equal, zero_gradients};
use crate::corpus::Corpus;
use crate::model::LanguageModel;

/// What stays the same between the runs that are compared.
#[derive(Debug)]
pub struct Training {
    /// Where the batches come from.
    pub corpus: Corpus,
    /// The number of optimiser steps.
    pub steps: usize,
    /// AdamW's learning rate.
    pub learning_rate: f64,
    /// Fixes the batches and the dropout masks.
    pub seed: i64,
}

/// What a training run measured.
pub struct Run {
    /// The loss of each step.
    pub losses: Vec<f64>,
    /// The median time of a step, the optimiser included.
    pub step_time: Duration,
    /// The last step's forward and backward. Its peak leaves out the weights, their gradients and
    /// the optimiser's state.
    pub report: Report,
    /// The last step's, on the CPU. They depend on the gradients of every earlier step.
    gradients: Vec<Tensor>,
}

impl Training {
    /// Trains `model`, whose variables are in `store`, and gives each step's loss to `on_step`.
    pub fn run(
        &self,
        model: &dyn LanguageModel,
        store: &nn::VarStore,
        mut on_step: impl FnMut(f64),
    ) -> Result<Run> {
        let mut optimizer = nn::AdamW::default().build(store, self.learning_rate)?;
        let (mut losses, mut times, mut report) = (Vec::new(), Vec::new(), None);
        remat::name_weights(store);
        tch::manual_seed(self.seed);
        for step in 1..=self.steps {
            // The last step is the one whose peak is measured, so it has the full length.
            let sample =
                if step == self.steps { Corpus::sample } else { Corpus::sample_any_length };
            let (tokens, targets) = sample(&self.corpus, store.device());
            let forward_and_backward = || {
                let loss = model.loss(&tokens, &targets, true);
                loss.f_backward().map(|()| loss.detach())
            };
            zero_gradients(store);
            let start = Instant::now();
            let loss = if step == self.steps {
                let (loss, profiled) = remat::profile(forward_and_backward);
                report = Some(profiled);
                loss?
            } else {
                forward_and_backward()?
            };
            optimizer.step();
            // Reading the loss waits for the device, so it comes before the clock is read.
            let loss = loss.double_value(&[]);
            times.push(start.elapsed());
            ensure!(loss.is_finite(), "the loss is {loss} at step {step}: lower --learning-rate");
            losses.push(loss);
            on_step(loss);
        }
        let report = report.context("training needs at least one step")?;
        times.sort();
        let variables = store.trainable_variables();
        ensure!(
            variables.iter().all(|variable| variable.isfinite().all().int64_value(&[]) != 0),
            "the last step left weights that are not finite: lower --learning-rate"
        );
        let gradients = variables.iter().map(|v| v.grad().to_device(Device::Cpu)).collect();
        Ok(Run { losses, step_time: times[(times.len() - 1) / 2], report, gradients })
    }
}

impl Run {
    /// Whether every step's loss has the same bits in both runs.
    pub fn same_losses(&self, other: &Self) -> bool {
        bit_equal(&[Tensor::from_slice(&self.losses)], &[Tensor::from_slice(&other.losses)])
    }

    /// Whether every gradient of the last step has the same bits in both runs.
    pub fn same_gradients(&self, other: &Self) -> bool {
        bit_equal(&self.gradients, &other.gradients)
    }
}
