//! The schedules that the planner makes for small graphs, with no tensors.

use remat_plan::graph::{Graph, ScopeId, ValueId};
use remat_plan::{Action, Demand, Limits, Planner, Reserve, Verdict};

const ROOT: ScopeId = ScopeId::ROOT;

fn apply(graph: &mut Graph, inputs: &[ValueId], scope: ScopeId, saved: bool) -> ValueId {
    sized(graph, inputs, scope, saved, 1)
}

/// The program has let go of the result, unless nothing else would need it.
fn sized(
    graph: &mut Graph,
    inputs: &[ValueId],
    scope: ScopeId,
    saved: bool,
    bytes: u64,
) -> ValueId {
    let op = graph.add_op(inputs, scope, 0);
    let value = graph.add_output(op, bytes, None);
    graph.set_cost(op, 1 << 20, 0);
    graph.release_op(op, |_| ());
    if saved {
        graph.save(value, scope);
    }
    value
}

fn shown(mut planner: Planner) -> String {
    Vec::from_iter(planner.take_schedule().iter().map(Action::to_string)).join(", ")
}

fn actions(graph: &Graph, value: ValueId, scope: ScopeId) -> String {
    let mut planner = Planner::new(Limits::default());
    let demand = Demand { scope, ..Demand::new(value, 0, Reserve::default()) };
    planner.ask(graph, demand);
    planner.provide(graph, demand, &mut |_| None);
    shown(planner)
}

#[test]
fn runs_only_ancestors_and_frees_temporaries_at_their_last_use() {
    let mut graph = Graph::default();
    let x = graph.add_input(1);
    let temporary = apply(&mut graph, &[x], ROOT, false);
    let saved = apply(&mut graph, &[temporary, temporary], ROOT, true);
    apply(&mut graph, &[saved], ROOT, false);
    assert_eq!(actions(&graph, saved, ROOT), "run op0, run op1, free v1");
}

#[test]
fn follows_a_temporary_to_a_saved_side_branch() {
    let mut graph = Graph::default();
    let x = graph.add_input(1);
    let fork = apply(&mut graph, &[x], ROOT, false);
    apply(&mut graph, &[fork], ROOT, true);
    let right = apply(&mut graph, &[fork], ROOT, true);
    assert_eq!(actions(&graph, right, ROOT), "run op0, run op1, run op2, free v1");
}

#[test]
fn retains_only_the_boundaries_of_other_nested_scopes() {
    let mut graph = Graph::default();
    let (first, second) = (graph.scopes.add(ROOT), graph.scopes.add(ROOT));
    let x = graph.add_input(1);
    let inside = apply(&mut graph, &[x], first, true);
    let boundary = apply(&mut graph, &[inside], first, false);
    let wanted = apply(&mut graph, &[boundary], second, true);
    assert_eq!(actions(&graph, wanted, second), "run op0, run op1, free v1, run op2");
}

#[test]
fn keep_decide_and_a_group_are_actions_too() {
    let mut graph = Graph::default();
    let x = graph.add_input(100);
    let [a, b, c] = [(); 3].map(|()| apply(&mut graph, &[x], ROOT, true));
    let mut planner = Planner::new(Limits { swap_from: Some(50), ..Limits::default() });
    planner.constrain(&graph, a, Verdict::Selected);
    planner.constrain(&graph, b, Verdict::Recompute);
    planner.constrain(&graph, c, Verdict::Swap);
    [x, c].into_iter().for_each(|value| planner.offer_to_group(value, graph[value].bytes));
    assert_eq!(shown(planner), "keep v1, keep v3, stash v0");
}

#[test]
fn holds_the_smaller_of_a_copy_and_what_depends_on_it() {
    let mut graph = Graph::default();
    let weight = graph.add_input(100);
    let wide = sized(&mut graph, &[weight], ROOT, false, 200);
    sized(&mut graph, &[wide], ROOT, true, 50);
    let before_write = |copy_bytes| {
        let mut planner = Planner::new(Limits::default());
        planner.before_write(&graph, weight, copy_bytes, Some(&|_| false), &mut |_| None);
        shown(planner)
    };
    assert_eq!(before_write(100), "run op0, run op1, free v1, keep v2, copy v0");
    assert_eq!(before_write(40), "copy v0");
}
