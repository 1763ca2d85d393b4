trait Layer {
    #[remat::checkpoint]
    fn forward(&self);
}

fn main() {}
