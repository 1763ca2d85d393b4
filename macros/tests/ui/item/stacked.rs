use remat::{checkpoint, checkpoint as recompute, exclude, region, swap};

#[checkpoint]
#[swap]
fn adjacent() {}

#[checkpoint]
#[inline]
/// Other attributes lie between the two.
#[recompute(allow_nested)]
fn renamed() {}

#[exclude]
#[checkpoint]
fn excluded() {}

#[region]
#[swap]
fn named() {}

fn main() {}
