#[remat::check_overlap]
fn forward() {}

fn main() {}
