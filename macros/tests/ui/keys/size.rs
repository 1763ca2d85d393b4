#[remat::checkpoint(budget = "512 megs")]
fn bad_unit() {}

#[remat::checkpoint(budget = 512)]
fn not_a_string() {}

fn main() {}
