//! The report as a picture: memory by role, and below that by region.

mod plot;
mod regions;
mod roles;

use std::fmt;

use self::plot::{FONT_SIZE, WIDTH};
use self::regions::RegionPanel;
use self::roles::RolePanel;
use super::chart::Chart;
use super::peak::Peak;
use super::roles::RoleSample;
use crate::profile::RegionReport;

pub(super) struct Picture<'a> {
    roles: RolePanel<'a>,
    /// There if a region holds anything, or has a budget.
    regions: Option<RegionPanel<'a>>,
}

impl<'a> Picture<'a> {
    pub fn new(
        (samples, peak, peak_bytes): (&'a [RoleSample], Option<&'a Peak>, u64),
        chart: &'a Chart,
        regions: &[RegionReport],
    ) -> Self {
        let has_budget = regions.iter().any(|region| region.budget_bytes.is_some());
        let regions = (has_budget || !chart.labels.is_empty())
            .then(|| RegionPanel::new(chart, peak_bytes, regions));
        Self { roles: RolePanel::new(samples, peak, peak_bytes), regions }
    }
}

impl fmt::Display for Picture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let upper = self.roles.height();
        let height = upper + self.regions.as_ref().map_or(0.0, RegionPanel::height);
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="{FONT_SIZE}">"#
        )?;
        writeln!(f, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        write!(f, "{}", self.roles)?;
        if let Some(regions) = &self.regions {
            writeln!(f, "<g transform=\"translate(0 {upper})\">\n{regions}</g>")?;
        }
        writeln!(f, "</svg>")
    }
}
