#[remat::checkpoint(keep = ["matmull", "op:mm", "aten::mm.out", "tag:", conv])]
fn bad_selectors() {}

#[remat::swap(only = "attention")]
fn not_a_list() {}

fn main() {}
