#[remat::swap]
const fn forward() {}

fn main() {}
