//! Regions in a macro, in an included file, and in a file that is two modules.

#![allow(clippy::duplicate_mod)]

use remat::{checkpoint, take_log};

fn plain() {}

include!("included.rs");

macro_rules! region {
    ($name:ident, $callee:ident) => {
        #[checkpoint]
        fn $name() {
            $callee();
        }
    };
}
region!(generated, plain);

macro_rules! without_regions {
    ($(#[checkpoint] $item:item)*) => { $($item)* };
}

without_regions! {
    #[checkpoint]
    fn stripped() {}
}

#[checkpoint]
fn outer() {
    stripped();
}

#[path = "twice.rs"]
mod first;
#[path = "twice.rs"]
mod second;

pub fn run() {
    included();
    generated();
    outer();
    first::twice();
    second::twice();
    let entered = ["included", "generated", "outer", "twice", "twice"];
    assert_eq!(take_log(), entered.map(|name| format!("Checkpoint {name}, leave")).join(", "));
}
