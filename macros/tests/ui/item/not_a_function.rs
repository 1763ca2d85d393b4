#[remat::checkpoint]
pub struct Block;

#[remat::checkpoint]
impl Block {}

fn main() {}
