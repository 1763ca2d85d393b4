//! The panel of memory by role, with the step's phases and its peak.

use std::fmt;

use super::plot::{self, BOTTOM, COLOURS, GREY, LEFT, LEGEND_TOP, LINE, Plot, RIGHT, TOP};
use crate::report::peak::Peak;
use crate::report::roles::{Role, RoleSample};
use remat_syntax::size::show;

const LETTER_WIDTH: f64 = 7.0;
const MOST_LETTERS: usize = 120;

pub struct RolePanel<'a> {
    plot: Plot,
    samples: &'a [RoleSample],
    peak: Option<&'a Peak>,
    peak_bytes: u64,
}

impl<'a> RolePanel<'a> {
    pub fn new(samples: &'a [RoleSample], peak: Option<&'a Peak>, peak_bytes: u64) -> Self {
        let freed = samples.iter().map(|sample| sample.roles.freed_bytes).max().unwrap_or(0) as f64;
        let highest = peak_bytes.max(1) as f64;
        let plot = Plot {
            times: samples.iter().map(|sample| sample.seconds).collect(),
            highest: highest + (highest + freed) * 0.1,
            lowest: -freed,
        };
        Self { plot, samples, peak, peak_bytes }
    }

    pub fn height(&self) -> f64 {
        LEGEND_TOP + 2.0 * LINE
    }

    fn bands(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let roles = || self.samples.iter().map(|sample| sample.roles);
        let mut level = Vec::from_iter(roles().map(|roles| -(roles.freed_bytes as f64)));
        let known = Role::ALL.map(|role| {
            let fill = format!(r#"fill="{}""#, COLOURS[role as usize]);
            (role.words(), fill, Vec::from_iter(roles().map(|roles| roles.of(role))))
        });
        let unseen =
            ("not seen", GREY.to_owned(), roles().map(|roles| roles.unseen_bytes).collect());
        let mut x = LEFT;
        for (label, fill, bytes) in known.into_iter().chain([unseen]) {
            self.plot.stack(f, &mut level, bytes.iter().map(|&bytes| bytes as f64), &fill)?;
            // What is too thin to see needs no legend.
            if bytes.iter().any(|&bytes| bytes > self.peak_bytes / 500) {
                plot::swatch(f, (x, LEGEND_TOP), &fill, label)?;
                x += 40.0 + LETTER_WIDTH * label.len() as f64;
            }
        }
        Ok(())
    }

    fn phases(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut phases = self.samples.chunk_by(|a, b| a.phase == b.phase).peekable();
        while let Some([first, ..]) = phases.next() {
            let start = self.plot.x(first.seconds);
            let end = phases.peek().map_or(RIGHT, |next| self.plot.x(next[0].seconds));
            let word = first.phase.word();
            writeln!(
                f,
                r#"<path d="M{start:.1} {}V{BOTTOM}" stroke="black" stroke-opacity="0.25"/>"#,
                TOP - 16.0
            )?;
            if end - start > LETTER_WIDTH * word.len() as f64 || phases.peek().is_none() {
                let place = ((start + 4.0).min(RIGHT - 28.0), TOP - 5.0);
                plot::text(f, place, r##"fill="#555""##, word)?;
            }
        }
        Ok(())
    }

    fn mark(&self, f: &mut fmt::Formatter<'_>, peak: &Peak) -> fmt::Result {
        let (x, y) = (self.plot.x(peak.seconds), self.plot.y(self.peak_bytes as f64));
        writeln!(
            f,
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="4" fill="white" stroke="black" stroke-width="2"/>"#
        )?;
        let label = format!("peak {}", show(self.peak_bytes));
        let place = (x.clamp(LEFT + 56.0, RIGHT - 56.0), y - 9.0);
        plot::text(f, place, r#"text-anchor="middle" font-weight="bold""#, &label)?;
        let when = format!("The peak is {}.", peak.when());
        plot::short_text(f, (LEFT, LEGEND_TOP + LINE), "", (&when, MOST_LETTERS))
    }
}

impl fmt::Display for RolePanel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_below = -self.plot.lowest > self.plot.highest / 100.0;
        let below = if is_below {
            " (it starts below the axis where older tensors were freed)"
        } else {
            ""
        };
        plot::title(f, &format!("Memory by role{below}"))?;
        self.bands(f)?;
        self.phases(f)?;
        self.plot.axes(f, self.peak_bytes)?;
        self.peak.map_or(Ok(()), |peak| self.mark(f, peak))
    }
}
