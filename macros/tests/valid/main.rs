//! Code that must compile without a warning, and run, in every edition.

#![cfg(test)]
// Named lints, unlike `warnings`, reach into generated code.
#![deny(unused, rust_2018_idioms, unused_lifetimes)]
#![deny(missing_docs, missing_debug_implementations, unnameable_types)]
#![allow(clippy::unused_self, reason = "many methods here are empty")]

mod adaptors;
mod aliases;
mod associated;
mod fragments;
mod inference;
mod keys;
mod large;
mod lints;
mod methods;
mod names;
mod receivers;
mod shapes;
mod silent;
mod traps;
mod unseen;
mod unusual_impls;

#[test]
fn every_function_shape_keeps_its_meaning() {
    shapes::run();
}

#[test]
fn every_key_reaches_the_runtime() {
    keys::run();
}

#[test]
fn checking_for_overlaps_never_breaks_valid_code() {
    traps::run();
    inference::run();
    unusual_impls::run();
    associated::run();
    receivers::run();
    adaptors::run();
    aliases::run();
    fragments::run();
    lints::run();
}

#[test]
fn only_certain_overlaps_are_compile_errors() {
    silent::run();
}

#[test]
fn a_name_that_means_something_else_is_no_overlap() {
    names::run();
    assert_nothing_nested(21);
}

#[test]
fn a_method_that_is_hidden_or_does_not_run_is_no_overlap() {
    methods::run();
    assert_nothing_nested(21);
}

#[test]
fn regions_compile_where_no_file_shows_them() {
    unseen::run();
}

/// The program itself shows that the check was right to stay silent.
fn assert_nothing_nested(regions: usize) {
    let log = remat::take_log();
    let events: Vec<_> = log.split(", ").filter(|event| !event.ends_with("off")).collect();
    let is_entry = |event: &str| event != "leave";
    let nested = events.windows(2).find(|pair| is_entry(pair[0]) && is_entry(pair[1]));
    assert_eq!(nested, None);
    assert_eq!(log.matches("leave").count(), regions, "{log}");
}

#[test]
fn a_large_call_graph_compiles() {
    large::run();
}
