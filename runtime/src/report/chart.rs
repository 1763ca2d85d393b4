//! The figures behind the picture, summed into a few series however many regions there are.

use std::cmp::Reverse;

use super::rows::Sample;
use crate::profile::RegionReport;

pub(super) const MAX_SERIES: usize = 6;

#[derive(Clone, Debug, Default)]
pub(crate) struct Chart {
    /// One for each name that holds anything, largest first. The last series takes the rest.
    pub(super) labels: Vec<String>,
    /// A `region` in these is an index into `labels`.
    pub(super) samples: Vec<Sample>,
}

impl Chart {
    /// `peaks` has the most that each region held. `sample` is told the series of each region.
    pub fn new(
        regions: &[RegionReport],
        peaks: &[u64],
        sample: impl FnOnce(&[Option<usize>]) -> Vec<Sample>,
    ) -> Self {
        let mut order: Vec<usize> = (0..peaks.len()).filter(|&region| peaks[region] > 0).collect();
        order.sort_by_key(|&region| Reverse(peaks[region]));
        let (mut labels, mut series) = (Vec::<String>::new(), vec![None; regions.len()]);
        for region in order {
            let name = &regions[region].name;
            series[region] = labels.iter().position(|label| label == name).or_else(|| {
                match labels.get_mut(MAX_SERIES - 1) {
                    Some(last) => "other regions".clone_into(last),
                    None => labels.push(name.clone()),
                }
                Some(labels.len() - 1)
            });
        }
        Self { labels, samples: sample(&series) }
    }
}
