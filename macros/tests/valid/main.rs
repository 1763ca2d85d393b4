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
mod receivers;
mod shapes;
mod silent;
mod traps;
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
    adaptors::run();
    aliases::run();
    associated::run();
    fragments::run();
    lints::run();
    receivers::run();
}

#[test]
fn only_certain_overlaps_are_compile_errors() {
    silent::run();
}

#[test]
fn a_large_call_graph_compiles() {
    large::run();
}
