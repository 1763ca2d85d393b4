#[remat::swap(group = "")]
fn group() {}

#[remat::checkpoint(swap = " ")]
fn swap() {}

#[remat::region(name = "")]
fn name() {}

fn main() {}
