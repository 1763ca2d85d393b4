//! What the picture's panels share: a frame of bytes against time, and its text.

use std::fmt;

use crate::error::printable;
use remat_syntax::size::show;

pub const WIDTH: f64 = 880.0;
pub const LEFT: f64 = 84.0;
pub const RIGHT: f64 = WIDTH - 32.0;
pub const TOP: f64 = 56.0;
pub const BOTTOM: f64 = 316.0;
pub const LEGEND_TOP: f64 = BOTTOM + 48.0;
pub const LINE: f64 = 20.0;
pub const FONT_SIZE: f64 = 12.0;
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
pub const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31"];
pub const GREY: &str = r##"fill="#d9d9d9""##;

pub struct Plot {
    /// Those of the samples.
    pub times: Vec<f64>,
    pub highest: f64,
    pub lowest: f64,
}

pub fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

pub fn text(
    f: &mut fmt::Formatter<'_>,
    (x, y): (f64, f64),
    style: &str,
    words: &str,
) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y:.1}" {style}>{}</text>"#, escape(words))
}

/// Cuts the text to `most` characters, and shows all of it under the pointer.
pub fn short_text(
    f: &mut fmt::Formatter<'_>,
    place: (f64, f64),
    style: &str,
    (words, most): (&str, usize),
) -> fmt::Result {
    let short: String = words.chars().take(most).collect();
    let ellipsis = if short.len() < words.len() { "…" } else { "" };
    writeln!(f, "<g><title>{}</title>", escape(words))?;
    text(f, place, style, &format!("{short}{ellipsis}"))?;
    writeln!(f, "</g>")
}

pub fn title(f: &mut fmt::Formatter<'_>, words: &str) -> fmt::Result {
    text(f, (LEFT, 24.0), r#"font-size="16""#, words)
}

pub fn swatch(
    f: &mut fmt::Formatter<'_>,
    (x, y): (f64, f64),
    fill: &str,
    label: &str,
) -> fmt::Result {
    writeln!(f, r#"<rect x="{x}" y="{}" width="12" height="12" {fill}/>"#, y - 10.0)?;
    text(f, (x + 18.0, y), "", label)
}

/// Up to eight round times from zero to `seconds`, with their labels.
fn time_ticks(seconds: f64) -> impl Iterator<Item = (f64, String)> {
    let micros = (seconds * 1e6) as u64;
    let power = 10_u64.pow((micros / 8).max(1).ilog10());
    let round = [1, 2, 5].into_iter().map(|digit| digit * power).find(|step| micros / step < 8);
    let step = round.unwrap_or(10 * power);
    let (unit, name) = if step >= 500_000 { (1e6, "s") } else { (1e3, "ms") };
    (0..=micros / step).map(move |tick| {
        let micros = (tick * step) as f64;
        (micros / 1e6, format!("{} {name}", micros / unit))
    })
}

impl Plot {
    fn seconds(&self) -> f64 {
        self.times.last().map_or(0.0, |&last| last).max(1e-6)
    }

    pub fn x(&self, seconds: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * seconds / self.seconds()
    }

    pub fn y(&self, bytes: f64) -> f64 {
        TOP + (BOTTOM - TOP) * (self.highest - bytes.min(self.highest))
            / (self.highest - self.lowest)
    }

    /// Fills from `level` up by `heights`, and raises it so. Each holds from its sample until the next.
    pub fn stack(
        &self,
        f: &mut fmt::Formatter<'_>,
        level: &mut [f64],
        heights: impl Iterator<Item = f64>,
        fill: &str,
    ) -> fmt::Result {
        let top = Vec::from_iter(level.iter().zip(heights).map(|(below, height)| below + height));
        if top == level {
            return Ok(());
        }
        write!(f, r#"<path {fill} d="M{LEFT} {:.1}"#, self.y(0.0))?;
        for (&seconds, &bytes) in self.times.iter().zip(&top) {
            write!(f, "H{:.1}V{:.1}", self.x(seconds), self.y(bytes))?;
        }
        for (&seconds, &bytes) in self.times.iter().zip(&*level).rev() {
            write!(f, "V{:.1}H{:.1}", self.y(bytes), self.x(seconds))?;
        }
        level.copy_from_slice(&top);
        writeln!(f, r#"V{:.1}Z"/>"#, self.y(0.0))
    }

    pub fn level(&self, f: &mut fmt::Formatter<'_>, bytes: f64, stroke: &str) -> fmt::Result {
        writeln!(f, r#"<path d="M{LEFT} {:.1}H{RIGHT}" {stroke}/>"#, self.y(bytes))
    }

    pub fn axes(&self, f: &mut fmt::Formatter<'_>, peak_bytes: u64) -> fmt::Result {
        let step = (((self.highest - self.lowest) / 9.0) as u64).next_power_of_two() as f64;
        for tick in (self.lowest / step) as i64..=(self.highest / step) as i64 {
            let bytes = tick as f64 * step;
            let opacity = if tick == 0 { 1.0 } else { 0.1 };
            self.level(f, bytes, &format!(r#"stroke="black" stroke-opacity="{opacity}""#))?;
            let place = (LEFT - 8.0, self.y(bytes) + 4.0);
            text(f, place, r#"text-anchor="end""#, &show(bytes.abs() as u64))?;
        }
        for (seconds, label) in time_ticks(self.seconds()) {
            let x = self.x(seconds);
            writeln!(f, r#"<path d="M{x:.1} {BOTTOM}v4" stroke="black"/>"#)?;
            text(f, (x, BOTTOM + 18.0), r#"text-anchor="middle""#, &label)?;
        }
        self.level(f, peak_bytes as f64, r#"stroke="black" stroke-dasharray="2 3""#)
    }
}
