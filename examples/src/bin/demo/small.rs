//! The default job: one small GPT, trained in several ways.

use anyhow::Result;
use remat_examples::comparison::zero_gradients;
use remat_examples::corpus::Corpus;
use remat_examples::gpt::{Config, Gpt};
use remat_examples::progress;
use remat_examples::train::Training;
use remat_examples::variant::Variant;
use tch::{Device, nn};

use crate::args::{Memory, SmallModel};
use crate::limited::Limited;
use crate::results::{self, Row};

/// Trains the small GPT from the same random weights each time.
pub struct Workload {
    pub description: String,
    pub training: Training,
    /// Regions around the blocks, in each mode. The checkpointed one comes first.
    pub per_block: [Variant; 4],
    config: Config,
    device: Device,
}

impl Workload {
    pub fn new(args: &SmallModel) -> Result<Self> {
        let &SmallModel { steps, blocks, batch, length, device } = args;
        let config = Config::small(blocks.into(), length.into());
        let corpus = Corpus::embedded(batch.into(), length.into())?;
        let per_block = [
            Variant::checkpointed()?,
            Variant::keep(),
            Variant::swap(),
            Variant::checkpoint_with_swap(),
        ];
        let description = format!(
            "GPT of {blocks} blocks and width {}, batch {batch}, length {length}, on {}",
            config.width,
            results::device_name(device)
        );
        let training = Training { corpus, steps: steps as usize, learning_rate: 1e-3, seed: 1 };
        Ok(Self { description, config, training, per_block, device })
    }

    pub fn announce(&self) {
        println!(
            "Training a {}: {} steps for each variant.",
            self.description, self.training.steps
        );
    }

    pub fn model(&self) -> (Gpt, nn::VarStore) {
        tch::manual_seed(0);
        let store = nn::VarStore::new(self.device);
        (Gpt::new(&store.root(), &self.config), store)
    }

    pub fn train(&self, variant: &Variant) -> Result<Row> {
        let (model, store) = self.model();
        Row::train(&self.training, variant, &model, &store)
    }

    /// The peak of one forward and backward.
    pub fn peak(&self, variant: &Variant) -> Result<u64> {
        let (model, store) = self.model();
        zero_gradients(&store);
        let (tokens, targets) = self.training.corpus.sample(self.device);
        let step = || model.loss(&tokens, &targets, true).f_backward();
        let (outcome, report) = variant.scope(|| remat::profile(step));
        Ok(outcome.map(|()| report.peak_bytes())?)
    }

    /// Each takes one step in its turn, so that a machine whose speed changes affects all alike.
    fn train_in_turns(
        &self,
        variants: &[&Variant],
        mut limited: Option<Limited>,
    ) -> Result<Vec<Row>> {
        let models = Vec::from_iter(variants.iter().map(|_| self.model()));
        let trainers = models.iter().map(|(model, store)| self.training.start(model, store));
        let mut trainers = trainers.collect::<Result<Vec<_>>>()?;
        let mut on_step = progress::steps("all variants", self.training.steps);
        for _ in 0..self.training.steps {
            let steps =
                variants.iter().zip(&mut trainers).map(|(it, trainer)| it.scope(|| trainer.step()));
            let losses = steps.collect::<Result<Vec<_>>>()?;
            limited.iter_mut().try_for_each(Limited::step)?;
            on_step(losses[0]);
        }
        let rows = variants.iter().zip(trainers);
        let rows =
            rows.map(|(it, trainer)| Ok(Row { name: it.name.clone(), run: trainer.finish()? }));
        rows.chain(limited.map(Limited::finish)).collect()
    }
}

pub fn run(model: &SmallModel, memory: &Memory) -> Result<()> {
    let requested = memory.variant()?;
    let workload = Workload::new(model)?;
    workload.announce();
    let (plain, auto) = (Variant::plain(), Variant::auto());
    let mut variants = Vec::from_iter([&plain].into_iter().chain(&workload.per_block));
    // A limit on the process's addresses is none on a card's memory.
    let limited = if requested.is_none() && model.device == Device::Cpu {
        Some(Limited::start(model, workload.peak(&plain)?)?)
    } else {
        variants.push(requested.as_ref().unwrap_or(&auto));
        None
    };
    let room = limited.as_ref().map(|limited| limited.room);
    let rows = workload.train_in_turns(&variants, limited)?;
    results::print_comparison(&rows[0], &rows[1..])?;
    let last = &rows[rows.len() - 1];
    match room {
        Some(room) => println!(
            "\"auto\" ran under a limit (ulimit -v) that left a step {room}.\n\
             Near a limit the heap cannot keep freed memory, which costs time."
        ),
        None if requested.is_none() => results::explain_budget(last),
        None => {}
    }
    memory.show_report(if requested.is_some() { last } else { &rows[1] })
}
