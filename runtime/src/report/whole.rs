//! What a profiled step did.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::advice::Study;
use super::chart::Chart;
use super::peak::Peak;
use super::roles::RoleSample;
use super::rows::{HeldValue, Sample};
use super::tracks::Track;
use super::{svg, trace};
use crate::error::is_hidden;
use crate::profile::{DevicePeak, GroupReport, RegionReport, Totals};

/// Rises when a field changes its meaning or goes. A new field needs no new version.
const FORMAT_VERSION: u32 = 1;

/// What [`profile`](crate::profile) saw. Print it for tables.
///
/// ```
/// let ((), report) = remat::profile(|| { /* a training step */ });
/// println!("{report}");
/// ```
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub(crate) peak_bytes: u64,
    pub(crate) devices: Vec<DevicePeak>,
    pub(crate) peak: Option<Peak>,
    #[serde(serialize_with = "advice")]
    pub(crate) advice: Option<Arc<Study>>,
    #[serde(flatten)]
    pub(crate) totals: Totals,
    pub(crate) held: Vec<HeldValue>,

    pub(crate) unmatched_rules: Vec<String>,

    pub(crate) notes: Vec<String>,
    pub(crate) timeline: Vec<Sample>,
    pub(crate) roles: Vec<RoleSample>,
    #[serde(skip)]
    pub(crate) chart: Chart,
    #[serde(skip)]
    pub(crate) tracks: Vec<Track>,
}

fn advice<S: Serializer>(study: &Option<Arc<Study>>, serializer: S) -> Result<S::Ok, S::Error> {
    study.as_deref().map(Study::advice).serialize(serializer)
}

/// The same JSON to a parser, and safe to show. serde_json escapes only ASCII's control characters.
fn with_hidden_characters_escaped(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        if c != '\n' && is_hidden(c) {
            shown.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(c);
        }
    }
    shown
}

impl Report {
    /// The most bytes of tensors that were allocated at once, above those allocated before the
    /// step. It is the fullest accelerator's if the step used one, and otherwise the CPU's.
    ///
    /// ```
    /// use remat::tch::{Device, Kind, Tensor};
    ///
    /// let (_, report) = remat::profile(|| Tensor::empty([1024], (Kind::Float, Device::Cpu)));
    /// assert_eq!(report.peak_bytes(), 4096);
    /// ```
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// The regions that the step entered, in the order of their first calls.
    ///
    /// ```
    /// let ((), report) = remat::profile(|| remat::Region::named("model").run(|| ()));
    /// assert_eq!(report.regions()[0].name, "model");
    /// ```
    pub fn regions(&self) -> &[RegionReport] {
        &self.totals.regions
    }

    /// The swap groups that the step used.
    ///
    /// ```
    /// let ((), report) = remat::profile(|| remat::Region::swap("block").run(|| ()));
    /// assert_eq!(report.groups()[0].name, "default");
    /// ```
    pub fn groups(&self) -> &[GroupReport] {
        &self.totals.groups
    }

    /// The step's warnings, even those that standard error got in an earlier step.
    ///
    /// ```
    /// let region = remat::Region::swap("block").budget(1 << 20);
    /// let ((), report) = remat::profile(|| region.run(|| ()));
    /// assert!(report.warnings()[0].contains("`budget` means nothing"));
    /// ```
    pub fn warnings(&self) -> &[String] {
        &self.totals.warnings
    }

    /// The whole report, with the format's `version`.
    ///
    /// ```
    /// let ((), report) = remat::profile(|| ());
    /// assert!(report.to_json().contains("\"version\": 1"));
    /// ```
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u32,
            #[serde(flatten)]
            report: &'a Report,
        }
        let json =
            serde_json::to_string_pretty(&Versioned { version: FORMAT_VERSION, report: self })
                .expect("a report holds only strings, numbers and lists");
        with_hidden_characters_escaped(&json)
    }

    /// A picture of memory over the step: by role, with the peak marked, and by region.
    ///
    /// ```
    /// let ((), report) = remat::profile(|| ());
    /// assert!(report.to_svg().starts_with("<svg"));
    /// ```
    pub fn to_svg(&self) -> String {
        let by_role = (&self.roles[..], self.peak.as_ref(), self.peak_bytes);
        svg::Picture::new(by_role, &self.chart, &self.totals.regions).to_string()
    }

    /// The step in Chrome's trace format, which Perfetto opens.
    ///
    /// ```
    /// let ((), report) = remat::profile(|| remat::Region::named("model").run(|| ()));
    /// assert!(report.to_trace().contains("\"name\":\"model\""));
    /// ```
    pub fn to_trace(&self) -> String {
        trace::write(&self.roles, &self.tracks, self.peak.as_ref().zip(Some(self.peak_bytes)))
    }
}
