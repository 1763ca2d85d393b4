#[remat::checkpoint(kep = ["matmul"])]
fn misspelled() {}

#[remat::checkpoint(group = "blocks")]
fn named_otherwise_here() {}

#[remat::swap(keep = ["matmul"])]
fn of_another_attribute() {}

#[remat::region(colour = "red")]
fn of_no_attribute() {}

#[remat::check_overlap(strict)]
impl Block {}

struct Block;

fn main() {}
