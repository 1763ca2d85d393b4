//! Code that must compile without a warning, and run, in every edition.

mod keys;
mod shapes;

#[test]
fn every_function_shape_keeps_its_meaning() {
    shapes::run();
}

#[test]
fn every_key_reaches_the_runtime() {
    keys::run();
}
