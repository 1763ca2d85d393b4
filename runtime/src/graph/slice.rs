//! Chooses the operators to run again for one saved value, and when to free what they make.

use std::mem::replace;

use super::{Graph, OpId, ScopeId, ValueId};

type List = smallvec::SmallVec<[usize; 32]>;

/// One step of a replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Run(OpId),
    Free(ValueId),
}

/// A saved value that backward asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub value: ValueId,
    /// The checkpoint that saved it.
    pub scope: ScopeId,
    /// The sequence number of the node that asks.
    pub sequence: u64,
}

/// What one slice notes about operators and values. It is blank again afterwards, and is kept so
/// that a slice takes time by its own size, not by its graph's.
#[derive(Default)]
pub(crate) struct Notes {
    is_chosen: Vec<bool>,
    is_followed: Vec<bool>,
    /// For each missing value that is read: the last operator to read it.
    last_reader: Vec<Option<OpId>>,
}

/// The steps that make the demanded value from those that are available.
///
/// Values that backward will ask for soon are left in place as they come by. A temporary that also
/// leads to such a value is followed there at once, so that no operator has to run a second time.
pub(crate) fn slice(
    graph: &Graph,
    demand: Demand,
    notes: &mut Notes,
    mut is_available: impl FnMut(ValueId) -> bool,
) -> Vec<Step> {
    let is_ahead = |op: OpId| graph.ops[op].needs > 0 && !graph.ops[op].is_passed(demand.sequence);
    let is_retained = |id: ValueId| {
        let value = &graph.values[id];
        let encloses = |scope: ScopeId| graph.common_scope(scope, demand.scope) == scope;
        let is_wanted = [value.saved_in, value.anchor].into_iter().flatten().any(encloses);
        id == demand.value || (is_wanted && value.needs > 0)
    };

    let Notes { is_chosen, is_followed, last_reader } = notes;
    is_chosen.resize(graph.ops.len(), false);
    is_followed.resize(graph.ops.len(), false);
    last_reader.resize(graph.values.len(), None);
    let (mut chosen, mut followed) = (List::new(), List::new());
    let (mut missing, mut following) = (List::from_elem(demand.value, 1), List::new());
    loop {
        if let Some(value) = missing.pop() {
            let Some(op) =
                graph.values[value].producer.filter(|&op| !replace(&mut is_chosen[op], true))
            else {
                continue;
            };
            chosen.push(op);
            following.push(op);
            for input in graph.inputs(op).filter(|&input| !is_available(input)) {
                last_reader[input] = last_reader[input].max(Some(op));
                missing.push(input);
            }
        } else if let Some(op) = following.pop() {
            if replace(&mut is_followed[op], true) {
                continue;
            }
            followed.push(op);
            for output in graph.ops[op].outputs.clone().filter(|&output| !is_available(output)) {
                if is_retained(output) {
                    missing.push(output);
                } else {
                    following.extend(graph.consumers(output).filter(|&op| is_ahead(op)));
                }
            }
        } else {
            break;
        }
    }

    followed.into_iter().for_each(|op| is_followed[op] = false);
    chosen.sort_unstable();
    let mut steps = Vec::with_capacity(2 * chosen.len());
    for op in chosen {
        is_chosen[op] = false;
        steps.push(Step::Run(op));
        for output in graph.ops[op].outputs.clone() {
            if last_reader[output].is_none() && !is_retained(output) && !is_available(output) {
                steps.push(Step::Free(output));
            }
        }
        for input in graph.inputs(op) {
            if last_reader[input].take_if(|last| *last == op).is_some() && !is_retained(input) {
                steps.push(Step::Free(input));
            }
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::Step::{Free, Run};
    use super::*;
    use crate::graph::{ROOT_SCOPE, Room};

    fn apply(graph: &mut Graph, inputs: &[ValueId], scope: ScopeId, saved: bool) -> ValueId {
        let op = graph.add_op(inputs, scope, 0);
        let value = graph.add_output(op, 1);
        graph.values[value].saved_in = saved.then_some(scope);
        value
    }

    fn steps(graph: &Graph, value: ValueId, scope: ScopeId) -> Vec<Step> {
        slice(graph, Demand { value, scope, sequence: 0 }, &mut Notes::default(), |v| {
            graph.values[v].producer.is_none()
        })
    }

    #[test]
    fn runs_only_ancestors_and_frees_temporaries_at_their_last_use() {
        let mut graph = Graph::with_room(Room::NONE);
        let x = graph.add_input(1);
        let temporary = apply(&mut graph, &[x], ROOT_SCOPE, false);
        let saved = apply(&mut graph, &[temporary, temporary], ROOT_SCOPE, true);
        apply(&mut graph, &[saved], ROOT_SCOPE, false);
        assert_eq!(steps(&graph, saved, ROOT_SCOPE), [Run(0), Run(1), Free(temporary)]);
    }

    #[test]
    fn follows_a_temporary_to_a_saved_side_branch() {
        let mut graph = Graph::with_room(Room::NONE);
        let x = graph.add_input(1);
        let fork = apply(&mut graph, &[x], ROOT_SCOPE, false);
        apply(&mut graph, &[fork], ROOT_SCOPE, true);
        let right = apply(&mut graph, &[fork], ROOT_SCOPE, true);
        assert_eq!(steps(&graph, right, ROOT_SCOPE), [Run(0), Run(1), Run(2), Free(fork)]);
    }

    #[test]
    fn retains_only_the_boundaries_of_other_nested_scopes() {
        let mut graph = Graph::with_room(Room::NONE);
        let (first, second) = (graph.add_scope(ROOT_SCOPE), graph.add_scope(ROOT_SCOPE));
        let x = graph.add_input(1);
        let inside = apply(&mut graph, &[x], first, true);
        let boundary = apply(&mut graph, &[inside], first, false);
        let wanted = apply(&mut graph, &[boundary], second, true);
        assert_eq!(steps(&graph, wanted, second), [Run(0), Run(1), Free(inside), Run(2)]);
    }
}
