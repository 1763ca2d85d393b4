#[remat::checkpoint]
fn included() {
    plain();
}
