//! The report as tables.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};

use super::advice::Advice;
use super::peak::Peak;
use super::whole::Report;
use crate::error::printable;
use crate::profile::Phase;
use remat_syntax::size::show;

/// The table of the peak ends once it has all but this share of it, or so many rows.
const SMALL_SHARE: u64 = 50;
const MOST_ROWS: usize = 60;

/// Writes nothing if there are no rows. A heading that starts with `>` is of a column of numbers.
fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(headings.map(|text| text.trim_start_matches('>')));
    table.add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    if table.is_empty() { Ok(()) } else { writeln!(f, "\n{}", table.trim_fmt()) }
}

fn line(f: &mut fmt::Formatter<'_>, label: &str, text: &str) -> fmt::Result {
    writeln!(f, "{label}: {}", printable(text))
}

fn alive(f: &mut fmt::Formatter<'_>, peak: &Peak, peak_bytes: u64) -> fmt::Result {
    let total = |index: usize| peak.values[index].values.total();
    let mut shown = Vec::from_iter(0..peak.values.len());
    shown.sort_by_key(|&index| std::cmp::Reverse(total(index)));
    let (mut rest, mut others) = (0, 0);
    while let Some(&last) = shown.last()
        && (rest + total(last) <= peak_bytes / SMALL_SHARE || shown.len() > MOST_ROWS)
    {
        (rest, others) = (rest + total(last), others + peak.values[last].values.count);
        shown.pop();
    }
    shown.sort_unstable();

    let rows = shown.into_iter().map(|index| &peak.values[index]).map(|alive| {
        let values = &alive.values;
        [
            alive.role.words().to_owned(),
            values.operator.clone(),
            values.form(),
            show(values.bytes),
            values.count.to_string(),
            show(values.total()),
            alive.region.clone().unwrap_or_default(),
            values.layer.clone().unwrap_or_default(),
        ]
    });
    let others = (others > 0).then(|| {
        let mut row = <[String; 8]>::default();
        (row[0], row[4], row[5]) = ("others".into(), others.to_string(), show(rest));
        row
    });
    let headings =
        ["alive at the peak", "operator", "shape", ">each", ">count", ">total", "region", "layer"];
    table(f, headings, rows.chain(others))
}

fn advise(f: &mut fmt::Formatter<'_>, advice: &Advice) -> fmt::Result {
    let row = |label: &str, bytes: u64, time: f64| {
        let share = bytes as f64 / advice.plain_bytes.max(1) as f64;
        [format!("{label}{}", show(bytes)), format!("{:.0}%", share * 100.0), format!("{time:.2}")]
    };
    let budgets = advice.budgets.iter().map(|it| row("", it.budget_bytes, it.time));
    let rows = [row("no limit: ", advice.plain_bytes, 1.0)].into_iter().chain(budgets);
    table(f, [">one budget around forward", ">share", ">predicted time"], rows)?;
    writeln!(f, "\nfloor: about {}, set by", show(advice.floor_bytes))?;
    advice.floor_parts().try_for_each(|part| writeln!(f, "  {}", printable(&part)))?;
    line(f, "chunks", &advice.on_chunks())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peaks = self.devices.iter().map(|d| format!("{} on {}", show(d.peak_bytes), d.device));
        writeln!(f, "peak: {}", peaks.collect::<Vec<_>>().join(", "))?;
        if let Some(peak) = &self.peak {
            line(f, "when", &peak.when())?;
            line(f, "what", &peak.parts())?;
        } else {
            line(f, "when", "never: this thread's tensors took no more than before the step")?;
        }
        self.devices.iter().try_for_each(|device| writeln!(f, "{}", device.surroundings()))?;
        self.peak.iter().try_for_each(|peak| alive(f, peak, self.peak_bytes))?;

        let headings = [
            "region",
            "mode",
            ">calls",
            ">kept",
            ">recomputed",
            ">swapped",
            ">operators rerun",
            "decided by",
        ];
        let rows = self.totals.regions.iter().map(|region| {
            let budget = region.budget_bytes.map(|bytes| format!(" in {}", show(bytes)));
            [
                region.name.clone(),
                format!("{}{}", region.mode, budget.unwrap_or_default()),
                region.calls.to_string(),
                show(region.kept_bytes + region.saved_bytes),
                show(region.recomputed_bytes),
                show(region.swapped_bytes),
                region.operators_rerun.to_string(),
                region.rule.clone().unwrap_or_else(|| region.location.clone()),
            ]
        });
        table(f, headings, rows)?;

        let headings =
            ["group", ">moved", ">transfers", ">prefetch misses", ">stalled", ">host peak"];
        let rows = self.totals.groups.iter().map(|group| {
            [
                group.name.clone(),
                show(group.bytes_moved),
                group.transfers.to_string(),
                group.prefetch_misses.to_string(),
                format!("{:.1} ms", group.stalled_seconds * 1e3),
                show(group.peak_host_bytes),
            ]
        });
        table(f, headings, rows)?;

        let headings = ["largest held values", "shape", ">each", ">count", "region", "why"];
        let rows = self.held.iter().map(|held| {
            let place = if held.swapped { "swapped" } else { "kept" };
            let whole = (held.storage_bytes > held.bytes)
                .then(|| format!("; it is a view, and holds {}", show(held.storage_bytes)));
            [
                held.operator.clone(),
                format!("{} {:?}", held.kind, held.shape),
                show(held.bytes),
                held.count.to_string(),
                held.region.clone(),
                format!("{place}: {}{}", held.reason, whole.unwrap_or_default()),
            ]
        });
        table(f, headings, rows)?;

        let overlaps =
            self.totals.overlaps.iter().map(|pair| [pair.outer.clone(), pair.inner.clone()]);
        table(f, ["overlap: outer region", "inner region"], overlaps)?;

        self.advice.iter().try_for_each(|study| advise(f, study.advice()))?;
        if self.peak.as_ref().is_some_and(|peak| peak.phase == Phase::Optimiser) {
            line(f, "optimiser", "it sets the peak, which no budget or chunk will lower")?;
        }

        let remarks = (self.totals.warnings.iter().map(|text| format!("warning: {text}")))
            .chain(self.unmatched_rules.iter().map(|rule| format!("note: {rule} matched nothing")))
            .chain(self.notes.iter().map(|text| format!("note: {text}")));
        for (index, remark) in remarks.enumerate() {
            writeln!(f, "{}{}", if index == 0 { "\n" } else { "" }, printable(&remark))?;
        }
        Ok(())
    }
}
