#[remat::swap("blocks")]
fn no_key() {}

#[remat::checkpoint(name)]
fn no_value() {}

#[remat::checkpoint(name = "a" allow_nested)]
fn no_comma() {}

#[remat::checkpoint(when = 1 +)]
fn no_expression() {}

#[remat::checkpoint(allow_nested = true)]
fn value_on_a_flag() {}

fn main() {}
