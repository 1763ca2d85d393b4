//! A supertrait's associated type, wherever it can be written. The copy cannot name it.

#![allow(non_camel_case_types)]

use remat::check_overlap;

#[derive(Default)]
struct Pair {
    left: u32,
}

trait Stateful {
    type State;
    type RNG;
    type lower;
}

trait Module: Stateful {
    fn literal(&self) -> u32;
    fn pattern(&self, pair: Pair) -> u32;
    fn prefix(&self) -> u32;
    fn qualified(&self) -> u32;
    fn argument(&self) -> usize;
    fn in_macros(&self) -> usize;
}

macro_rules! size {
    ($ty:ty) => {
        size_of::<$ty>()
    };
}

struct Model;

impl Stateful for Model {
    type State = Pair;
    type RNG = u8;
    type lower = u16;
}

#[check_overlap]
impl Module for Model {
    fn literal(&self) -> u32 {
        Self::State { left: 1 }.left.pow(1)
    }

    fn pattern(&self, pair: Pair) -> u32 {
        match pair {
            Self::State { left: 0 } => self.literal(),
            Self::State { left } => left,
        }
    }

    fn prefix(&self) -> u32 {
        Self::State::default().left.pow(1)
    }

    fn qualified(&self) -> u32 {
        <Self::State>::default().left.pow(1)
    }

    fn argument(&self) -> usize {
        size_of::<Self::lower>().pow(1)
    }

    fn in_macros(&self) -> usize {
        size!(Self::RNG).pow(1)
    }
}

pub fn run() {
    assert_eq!(Model.pattern(Pair::default()) + Model.prefix() + Model.qualified(), 1);
    assert_eq!(Model.argument() + Model.in_macros(), 3);
}
