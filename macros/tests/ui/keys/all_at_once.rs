#[remat::checkpoint(nmae = "a", keep = ["con"], budget = "lots")]
const fn forward() {}

// No error here: the function is still emitted.
fn main() {
    forward();
}
