//! The cells of the overlap table that are fine, each named `inner_in_outer`.

#![deny(warnings)]

use remat::{check_overlap, checkpoint, exclude, region, swap};

struct Table;

#[check_overlap]
impl Table {
    #[checkpoint]
    fn checkpoint(&self) {}

    #[swap]
    fn swap(&self) {}

    #[region]
    fn region(&self) {}

    #[exclude]
    fn all_in_exclude(&self) {
        self.checkpoint();
        self.swap();
        self.region();
        self.exclude_in_exclude();
    }

    #[exclude]
    fn exclude_in_exclude(&self) {}

    #[checkpoint]
    fn exclude_and_region_in_checkpoint(&self) {
        self.all_in_exclude();
        self.region();
    }

    #[swap]
    fn all_but_swap_in_swap(&self) {
        self.exclude_and_region_in_checkpoint();
        self.all_in_exclude();
        self.region();
        self.allowed_swap_in_checkpoint();
    }

    #[checkpoint(allow_nested)]
    fn allowed_swap_in_checkpoint(&self) {
        self.swap();
    }

    #[region]
    fn all_in_region(&self) {
        self.checkpoint();
        self.all_but_swap_in_swap();
    }
}

fn main() {
    Table.all_in_region();
}
