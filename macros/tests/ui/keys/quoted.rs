#[remat::checkpoint(when = "train")]
fn condition() {}

#[remat::checkpoint(decide = "rule")]
fn function() {}

#[remat::checkpoint(decide = |_| None)]
fn closure() {}

#[remat::checkpoint(crate = "remat")]
fn path() {}

fn main() {}
