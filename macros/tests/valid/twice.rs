#[remat::checkpoint]
pub fn twice() {
    super::plain();
}
