#[remat::checkpoint(when = depth)]
fn forward(depth: usize) {}

fn main() {}
