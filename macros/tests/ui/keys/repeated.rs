#[remat::checkpoint(name = "a", name = "b")]
fn name() {}

#[remat::checkpoint(keep = ["matmul"], keep = ["conv"])]
fn list() {}

fn main() {}
