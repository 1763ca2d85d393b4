//! Finds what could be held in place of an input that is about to change.

use rustc_hash::FxHashSet;

use crate::graph::{Graph, ValueId};

/// A longer search is not worth its time: the input is copied.
const MOST_VISITS: usize = 256;

/// Values that make `input` unneeded once they are kept, if they are clearly smaller than its copy.
///
/// They are its readers' own results, or else the nearest values that autograd or the program has.
pub(crate) fn smaller_than_a_copy(
    graph: &Graph,
    input: ValueId,
    copy_bytes: u64,
    is_live: impl Fn(ValueId) -> bool,
) -> Option<Vec<ValueId>> {
    let most = copy_bytes - copy_bytes / 8;
    let results = frontier(graph, input, most, |_| true);
    let most = results.as_ref().map_or(most, |(bytes, _)| *bytes);
    let saved =
        frontier(graph, input, most, |value| graph[value].saved_in.is_some() || is_live(value));
    saved.or(results).map(|(_, values)| values)
}

/// The first values to stop at on each way from `input`, with their bytes, if those are under `most`.
fn frontier(
    graph: &Graph,
    input: ValueId,
    most: u64,
    stops: impl Fn(ValueId) -> bool,
) -> Option<(u64, Vec<ValueId>)> {
    let (mut pending, mut seen) = (vec![input], FxHashSet::default());
    let (mut found, mut bytes, mut visits) = (Vec::new(), 0_u64, 0..MOST_VISITS);
    while let Some(value) = pending.pop() {
        for op in graph.consumers(value) {
            visits.next()?;
            if graph.is_running(op) {
                return None;
            }
            for output in graph.products(op).filter(|&output| seen.insert(output)) {
                if stops(output) {
                    bytes = bytes.saturating_add(graph[output].bytes);
                    found.push(output);
                } else {
                    pending.push(output);
                }
            }
        }
        if bytes >= most {
            return None;
        }
    }
    Some((bytes, found))
}
