//! The panel of memory by region: bytes on the device above the axis, swapped bytes below it.

use std::fmt;

use super::plot::{self, COLOURS, FONT_SIZE, GREY, LEFT, LEGEND_TOP, LINE, Plot, RIGHT};
use crate::profile::RegionReport;
use crate::report::chart::{Chart, MAX_SERIES};
use crate::report::rows::{RegionSample, Sample};
use remat_syntax::size::show;

const BUDGET: &str = "#d55e00";
const MAX_LABEL: usize = 60;
const _: () = assert!(MAX_SERIES <= COLOURS.len());

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layer {
    Kept,
    Recomputed,
    Swapped,
}

impl Layer {
    const ALL: [Self; 3] = [Self::Kept, Self::Recomputed, Self::Swapped];

    fn bytes(self, sample: &RegionSample) -> u64 {
        [sample.kept_bytes, sample.recomputed_bytes, sample.swapped_bytes][self as usize]
    }

    fn word(self) -> &'static str {
        ["kept", "recomputed", "swapped"][self as usize]
    }

    fn fill(self, series: usize) -> String {
        let opacity = if self == Self::Recomputed { 0.45 } else { 1.0 };
        match self {
            Self::Swapped => format!(r#"fill="url(#stripes{series})""#),
            _ => format!(r#"fill="{}" fill-opacity="{opacity}""#, COLOURS[series]),
        }
    }
}

pub struct RegionPanel<'a> {
    plot: Plot,
    chart: &'a Chart,
    peak_bytes: u64,
    /// The budget of each region that has one, unless it lies far above the peak.
    budgets: Vec<u64>,
}

fn total(sample: &Sample, layer: Layer) -> u64 {
    sample.regions.iter().map(|region| layer.bytes(region)).sum()
}

fn of_series(sample: &Sample, series: usize, layer: Layer) -> u64 {
    sample.regions.iter().find(|own| own.region == series).map_or(0, |own| layer.bytes(own))
}

impl<'a> RegionPanel<'a> {
    pub fn new(chart: &'a Chart, peak_bytes: u64, regions: &[RegionReport]) -> Self {
        let samples = || chart.samples.iter();
        let on_device = samples().map(|s| total(s, Layer::Kept) + total(s, Layer::Recomputed));
        let peak = on_device.chain([peak_bytes, 1]).max().unwrap_or(1);
        let mut budgets: Vec<u64> = regions.iter().filter_map(|r| r.budget_bytes).collect();
        budgets.sort_unstable();
        budgets.dedup();
        let near = budgets.iter().copied().filter(|budget| budget / 4 <= peak);
        let plot = Plot {
            times: samples().map(|sample| sample.seconds).collect(),
            highest: near.fold(peak, u64::max) as f64 * 1.08,
            lowest: -(samples().map(|s| total(s, Layer::Swapped)).max().unwrap_or(0) as f64),
        };
        Self { plot, chart, peak_bytes, budgets }
    }

    pub fn height(&self) -> f64 {
        LEGEND_TOP + LINE * (self.chart.labels.len() + 1) as f64
    }

    fn bands(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let samples = &self.chart.samples;
        let zero = || vec![0.0; samples.len()];
        self.plot.stack(f, &mut zero(), samples.iter().map(|s| s.measured_bytes as f64), GREY)?;
        let (mut above, mut below) = (zero(), zero());
        for layer in Layer::ALL {
            let (level, sign) =
                if layer == Layer::Swapped { (&mut below, -1.0) } else { (&mut above, 1.0) };
            for index in 0..self.chart.labels.len() {
                let heights = samples.iter().map(|s| sign * of_series(s, index, layer) as f64);
                self.plot.stack(f, level, heights, &layer.fill(index))?;
            }
        }
        Ok(())
    }

    fn budgets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut below = f64::INFINITY;
        for &budget in &self.budgets {
            // Its label would cover the one before.
            if below - self.plot.y(budget as f64) < FONT_SIZE {
                continue;
            }
            below = self.plot.y(budget as f64);
            let is_above = budget as f64 > self.plot.highest;
            if !is_above {
                let stroke =
                    format!(r#"stroke="{BUDGET}" stroke-width="2" stroke-dasharray="8 4""#);
                self.plot.level(f, budget as f64, &stroke)?;
            }
            let label = format!("budget {}{}", show(budget), if is_above { " ↑" } else { "" });
            let style = format!(r#"text-anchor="end" fill="{BUDGET}""#);
            plot::text(f, (RIGHT - 6.0, self.plot.y(budget as f64) - 5.0), &style, &label)?;
        }
        Ok(())
    }

    fn legend(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        plot::swatch(
            f,
            (LEFT, LEGEND_TOP),
            GREY,
            "all tensors, at their most between two samples",
        )?;
        for (index, label) in self.chart.labels.iter().enumerate() {
            let y = LEGEND_TOP + LINE * (index + 1) as f64;
            for (layer, x) in Layer::ALL.into_iter().zip([0.0, 70.0, 185.0]) {
                if self.chart.samples.iter().any(|sample| of_series(sample, index, layer) > 0) {
                    plot::swatch(f, (LEFT + x, y), &layer.fill(index), layer.word())?;
                }
            }
            plot::short_text(f, (LEFT + 280.0, y), r#"font-weight="bold""#, (label, MAX_LABEL))?;
        }
        Ok(())
    }
}

impl fmt::Display for RegionPanel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, colour) in COLOURS.iter().enumerate().take(self.chart.labels.len()) {
            writeln!(
                f,
                r#"<pattern id="stripes{index}" width="5" height="5" patternUnits="userSpaceOnUse" patternTransform="rotate(45)"><rect width="2" height="5" fill="{colour}"/></pattern>"#
            )?;
        }
        let below = if self.plot.lowest < 0.0 { " (swapped values below the axis)" } else { "" };
        plot::title(f, &format!("Memory by region{below}"))?;
        self.bands(f)?;
        self.plot.axes(f, self.peak_bytes)?;
        self.budgets(f)?;
        self.legend(f)
    }
}
