//! Says in words what takes a budget's memory.

use std::collections::BTreeMap;

use super::state::State;
use remat_plan::graph::ValueId;
use remat_syntax::size::show;

const MOST_NAMED: usize = 3;

/// Names the largest of `values`, alike ones together, as parts of `total` bytes.
pub(crate) fn holdings(state: &State, values: &[ValueId], total: u64) -> String {
    let mut alike = BTreeMap::<_, u64>::new();
    for &value in values.iter().filter(|&&value| state.graph[value].bytes > 0) {
        let (facts, note) = (&state.graph[value], &state.notes[value]);
        let reason = facts.producer.is_none().then_some(note.reason);
        *alike
            .entry((note.operator.map(|it| it.name.as_str()), facts.bytes, reason))
            .or_default() += 1;
    }
    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|&((_, bytes, _), count)| std::cmp::Reverse(bytes * count));
    alike.truncate(MOST_NAMED);
    let rest = total.saturating_sub(alike.iter().map(|((_, bytes, _), count)| bytes * count).sum());
    let mut parts = Vec::from_iter(alike.into_iter().map(|((operator, bytes, reason), count)| {
        let from = operator.map(|name| format!(" from {name}")).unwrap_or_default();
        let why = reason.map_or_else(|| "in use".into(), |reason| format!("kept because {reason}"));
        format!("{count} x {}{from} ({why})", show(bytes))
    }));
    if rest > total / 50 || parts.is_empty() {
        parts.push(format!("{} of gradients, workspaces and other values", show(rest)));
    }
    parts.join(", ")
}
