//! A training loop that measures itself.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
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
    /// The peak of the last step's forward and backward. It leaves out the weights, their gradients
    /// and the optimiser's state.
    pub peak: u64,
    /// The report of that step, unless the run was another process's.
    pub report: Option<Report>,
    /// The last step's, on the CPU. They depend on the gradients of every earlier step.
    gradients: Vec<Tensor>,
}

/// A run that is under way. Several can take turns, since each step sets its own seed.
pub struct Trainer<'a> {
    training: &'a Training,
    model: &'a dyn LanguageModel,
    store: &'a nn::VarStore,
    optimizer: nn::Optimizer,
    losses: Vec<f64>,
    times: Vec<Duration>,
    report: Option<Report>,
}

impl Training {
    /// Gets ready to train `model`, whose variables are in `store`.
    pub fn start<'a>(
        &'a self,
        model: &'a dyn LanguageModel,
        store: &'a nn::VarStore,
    ) -> Result<Trainer<'a>> {
        let optimizer = nn::AdamW::default().build(store, self.learning_rate)?;
        remat::name_weights(store);
        zero_gradients(store);
        let (losses, times, report) = Default::default();
        Ok(Trainer { training: self, model, store, optimizer, losses, times, report })
    }
}

impl Trainer<'_> {
    /// Takes the next step, and returns its loss.
    pub fn step(&mut self) -> Result<f64> {
        let (Training { corpus, steps, seed, .. }, step) = (self.training, self.losses.len() + 1);
        tch::manual_seed(seed.wrapping_mul(1_000_003).wrapping_add(step as i64));
        // The last step is the one whose peak is measured, so it has the full length.
        let sample = if step == *steps { Corpus::sample } else { Corpus::sample_any_length };
        let (tokens, targets) = sample(corpus, self.store.device());
        let forward_and_backward = || {
            let loss = self.model.loss(&tokens, &targets, true);
            loss.f_backward().map(|()| loss.detach())
        };
        zero_gradients(self.store);
        let start = Instant::now();
        let loss = if step == *steps {
            let (loss, report) = remat::profile(forward_and_backward);
            self.report = Some(report);
            loss?
        } else {
            forward_and_backward()?
        };
        self.optimizer.step();
        // Reading the loss waits for the device, so it comes before the clock is read.
        let loss = loss.double_value(&[]);
        self.times.push(start.elapsed());
        ensure!(loss.is_finite(), "the loss is {loss} at step {step}: lower --learning-rate");
        self.losses.push(loss);
        Ok(loss)
    }

    /// What the steps have measured, once all have been taken.
    pub fn finish(mut self) -> Result<Run> {
        let report = self.report.context("training has not reached its last step")?;
        self.times.sort();
        let variables = self.store.trainable_variables();
        ensure!(
            variables.iter().all(|variable| variable.isfinite().all().int64_value(&[]) != 0),
            "the last step left weights that are not finite: lower --learning-rate"
        );
        Ok(Run {
            losses: self.losses,
            step_time: self.times[(self.times.len() - 1) / 2],
            peak: report.peak_bytes(),
            report: Some(report),
            gradients: variables.iter().map(|v| v.grad().to_device(Device::Cpu)).collect(),
        })
    }
}

impl Run {
    /// Writes all but the report, for another process to [`load`](Self::load).
    pub fn save(&self, file: &Path) -> Result<()> {
        let numbers =
            [&[self.peak as f64, self.step_time.as_secs_f64()], &self.losses[..]].concat();
        let numbers = Tensor::from_slice(&numbers);
        let tensors = self.gradients.iter().chain([&numbers]).enumerate();
        let named = Vec::from_iter(tensors.map(|(index, tensor)| (index.to_string(), tensor)));
        Ok(Tensor::save_multi(&named, file)?)
    }

    /// Reads what [`save`](Self::save) has written.
    pub fn load(file: &Path) -> Result<Self> {
        let mut gradients = Vec::from_iter(Tensor::load_multi(file)?.into_iter().map(|it| it.1));
        let numbers = gradients.pop().map(Vec::<f64>::try_from).transpose()?;
        let Some([peak, seconds, losses @ ..]) = numbers.as_deref() else {
            bail!("{} holds no run", file.display());
        };
        let (peak, step_time) = (*peak as u64, Duration::from_secs_f64(*seconds));
        Ok(Self { losses: losses.to_vec(), step_time, peak, report: None, gradients })
    }

    /// Whether every step's loss has the same bits in both runs.
    pub fn same_losses(&self, other: &Self) -> bool {
        bit_equal(&[Tensor::from_slice(&self.losses)], &[Tensor::from_slice(&other.losses)])
    }

    /// Whether every gradient of the last step has the same bits in both runs.
    pub fn same_gradients(&self, other: &Self) -> bool {
        bit_equal(&self.gradients, &other.gradients)
    }
}
