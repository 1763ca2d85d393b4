//! The table of runs.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use remat::Report;
use remat_examples::model::LanguageModel;
use remat_examples::progress;
use remat_examples::train::{Run, Training};
use remat_examples::variant::Variant;
use tch::{Device, nn};

/// One variant's run.
pub struct Row {
    pub name: String,
    pub run: Run,
}

impl Row {
    /// Trains under `variant`, showing progress.
    pub fn train(
        training: &Training,
        variant: &Variant,
        model: &dyn LanguageModel,
        store: &nn::VarStore,
    ) -> Result<Self> {
        let mut on_step = progress::steps(&variant.name, training.steps);
        let mut trainer = training.start(model, store)?;
        for _ in 0..training.steps {
            on_step(variant.scope(|| trainer.step())?);
        }
        Ok(Self { name: variant.name.clone(), run: trainer.finish()? })
    }

    pub fn peak(&self) -> u64 {
        self.run.peak
    }

    pub fn report(&self) -> Result<&Report> {
        self.run.report.as_ref().with_context(|| format!("{} has no report", self.name))
    }

    pub fn seconds(&self) -> f64 {
        self.run.step_time.as_secs_f64()
    }

    /// The peak and the step time, as multiples of `plain`'s.
    pub fn relative_to(&self, plain: &Self) -> (f64, f64) {
        (self.peak() as f64 / plain.peak() as f64, self.seconds() / plain.seconds())
    }
}

/// Prints `rows` beside the plain run, and fails if any of them computed something else.
pub fn print_comparison<'a>(plain: &Row, rows: impl IntoIterator<Item = &'a Row>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "Variant",
        "Peak memory",
        "Step time",
        "Last loss",
        "Losses",
        "Gradients",
    ]);
    table.add_row(measurements(plain, plain));
    let mut all_equal = true;
    for row in rows {
        let equal = [row.run.same_losses(&plain.run), row.run.same_gradients(&plain.run)];
        all_equal &= equal == [true; 2];
        let verdicts = equal.map(|equal| if equal { "bit-equal" } else { "DIFFER" }.to_owned());
        table.add_row(measurements(row, plain).into_iter().chain(verdicts));
    }
    for column in table.column_iter_mut().skip(1).take(3) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    println!("\n{table}\n");
    println!("Peak memory is what forward and backward need beyond the weights, their gradients");
    println!(
        "and the optimiser's state. Every step's loss and every gradient of the last step are"
    );
    println!("compared with the plain run's.");
    ensure!(all_equal, "a variant's results differ from the plain run's");
    Ok(())
}

/// Says what `row`'s budget came to, since `"auto"` saves nothing on a device with room to spare.
pub fn explain_budget(row: &Row) {
    let regions = row.run.report.as_ref().map_or(&[][..], Report::regions);
    let Some(bytes) = regions.iter().find_map(|region| region.budget_bytes) else { return };
    let outcome = match regions.iter().map(|region| region.operators_rerun).sum() {
        0_u64 => "nothing ran again. A smaller --budget trades time for memory".to_owned(),
        count => format!("{count} operators ran again"),
    };
    println!("The budget was {} in the last step, and {outcome}.", ByteSize(bytes));
}

fn measurements(row: &Row, plain: &Row) -> [String; 4] {
    let (memory, time) = row.relative_to(plain);
    [
        row.name.clone(),
        format!("{} {:>6}", ByteSize(row.peak()), format!("({:.0}%)", 100.0 * memory)),
        format!("{:.0} ms ({time:.2}x)", 1000.0 * row.seconds()),
        row.run.losses.last().map(|loss| format!("{loss:.6}")).unwrap_or_default(),
    ]
}

/// The device as `--device` spells it.
pub fn device_name(device: Device) -> String {
    match device {
        Device::Cuda(index) => format!("cuda:{index}"),
        other => format!("{other:?}").to_lowercase(),
    }
}
