#[remat::checkpoint]
async fn forward() {}

fn main() {}
