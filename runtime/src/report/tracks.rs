//! Spans of time on named tracks, as a trace shows them.

use std::ops::Range;

/// A track keeps its longest spans, so that a viewer can still open a huge step.
const MOST_SPANS: usize = 10_000;

#[derive(Clone, Debug)]
pub(crate) struct Track {
    pub name: String,
    pub spans: Vec<Span>,
    /// How many shorter ones there were.
    pub left_out: usize,
    pub nests: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Span {
    pub name: String,
    pub seconds: Range<f64>,
    pub layer: Option<String>,
    pub bytes: Option<u64>,
    pub operators: Option<usize>,
}

/// `describe` is called only for the items that are kept.
pub(super) fn track<T>(
    name: impl Into<String>,
    items: impl Iterator<Item = (Range<f64>, T)>,
    describe: impl Fn(T) -> Span,
) -> Track {
    let mut items = Vec::from_iter(items);
    let left_out = items.len().saturating_sub(MOST_SPANS);
    let longer = |a: &Range<f64>, b: &Range<f64>| (b.end - b.start).total_cmp(&(a.end - a.start));
    if left_out > 0 {
        items.select_nth_unstable_by(MOST_SPANS, |a, b| longer(&a.0, &b.0));
        items.truncate(MOST_SPANS);
    }
    items.sort_by(|(a, _), (b, _)| a.start.total_cmp(&b.start).then(longer(a, b)));
    let spans = items.into_iter().map(|(seconds, item)| Span { seconds, ..describe(item) });
    Track { name: name.into(), spans: spans.collect(), left_out, nests: false }
}
