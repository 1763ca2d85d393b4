//! Whatever can stand before a dot, or before an argument list.

#![allow(non_upper_case_globals, non_camel_case_types)]
#![allow(clippy::default_trait_access, clippy::needless_arbitrary_self_type)]

use std::convert::Infallible;
use std::rc::Rc;

use remat::check_overlap;

const k: u32 = 3;
const pair: (u32, [u32; 1]) = (2, [4]);
static name: &str = "abc";
static mut counter: (u32, u32) = (2, 3);
// Names that generated code might choose for its variables.
const value: u32 = 1;
const _this: u32 = 1;

fn double(n: u32) -> u32 {
    n * 2
}

struct unit;

impl unit {
    fn one(&self) -> u32 {
        value
    }
}

enum Shape {
    dot,
    line(u32),
}
use Shape::dot;

trait Anything {
    fn size(&self) -> usize {
        size_of_val(self)
    }

    fn apply<R>(&self, function: &impl Fn(&Self) -> R) -> R {
        function(self)
    }
}

impl<T: ?Sized> Anything for T {}

union Bits {
    int: u32,
    float: f32,
}

#[derive(Default)]
struct Stack<T> {
    items: Vec<T>,
}

enum Only {
    one(u32),
}

macro_rules! text {
    ($owner:expr) => {
        *$owner.1
    };
}

struct Model(u32, Box<str>);

#[check_overlap]
impl Model {
    fn items(&self) -> u32 {
        const local: u32 = 2;
        fn inner() {}
        let sizes = double.size() + inner.size() + dot.size() + Shape::line.size();
        assert_eq!(sizes + name.len(), 11);
        k.pow(2) + local.pow(1) + pair.0.pow(1) + pair.1[0].pow(1) + unit.one()
    }

    fn needs_unsafe(&self, bits: &Bits) -> u32 {
        // SAFETY: nothing writes to it.
        let count = unsafe { counter.0.pow(2) };
        // SAFETY: any bits are an integer.
        count + unsafe { bits.int.pow(1) }
    }

    fn stack<T>(&self) -> Stack<T> {
        Stack { items: Vec::new() }
    }

    fn written_once(&self) -> usize {
        self.stack().items.push(self.0);
        let (mut left, stacks) = (0..2, [[1_u32; 2]; 2]);
        stacks[left.next().unwrap()][left.start].pow(1).size() + text!(self).len()
    }

    fn values(&self, flag: bool) -> u32 {
        let chosen = if flag { &self.0 } else { &k }.pow(1);
        let matched = match self.0 {
            0 => 1_u32,
            other => other,
        }
        .pow(1);
        let labelled = 'outer: loop {
            for step in 0..self.0 {
                (if step > 0 { break 'outer step } else { step }).pow(1).size();
            }
        };
        let half = 0.5;
        assert!(half.apply(&|it: &f64| *it < 1.0));
        half.apply(&f64::to_string).size();
        chosen + matched + labelled + (self.0 + 1).pow(1) + { self.0 }.pow(1)
    }

    fn paths(&self) -> u32 {
        struct Local(u32);
        type Alias = Vec<Local>;
        let inner;
        Only::one(inner) = Only::one(self.0);
        let mut list = <Alias>::new();
        Vec::push(&mut list, Local(inner));
        <Vec<_>>::push(&mut list, Local(<_ as From<u8>>::from(1)));
        let shared: Rc<dyn Fn(&str) -> usize> = Rc::new(|text| text.trim().len());
        let cleared: Option<u8> = Option::take(&mut Default::default());
        assert_eq!(Rc::clone(&shared)("a") + <[_]>::len(&list), 3 + usize::from(cleared.is_some()));
        Iterator::sum(list.iter().map(|it| it.0))
    }

    fn changed_by_a_closure(mut self) -> Self {
        let mut step = || self.0 += k.pow(0);
        step();
        self.0.size();
        self
    }

    fn spelled_out(self: &Self, impossible: Option<Infallible>) -> usize {
        impossible.map_or(self.1.len(), |never| self.absurd(never))
    }

    fn absurd(&self, never: Infallible) -> usize {
        never.size() + self.0.size()
    }

    fn without_receiver(width: u32) -> Self {
        Self(width.pow(1), Box::from(name))
    }
}

struct Wrapper<T>(T);

#[check_overlap]
impl<T> Wrapper<T> {
    fn implied_by_the_result<'a>(&self) -> Option<&'a T> {
        self.0.size();
        None
    }

    fn implied_by_an_argument<'a>(&self, other: &'a T) -> &'a T {
        let same: &'a T = other;
        same.size();
        same
    }

    fn implied_and_captured<'a, 'b: 'a>(&'a self, all: &'b [T]) -> Box<dyn Fn() -> &'a T + 'a> {
        all.len().size();
        Box::new(move || all.first().unwrap_or(self.implied_by_an_argument(&self.0)))
    }

    fn labelled(&self, label: &'static str) -> usize {
        label.len() + self.implied_by_the_result().map_or(0, |_| label.len())
    }
}

pub fn run() {
    let model = Model::without_receiver(1).changed_by_a_closure();
    assert_eq!(model.items(), 18 * _this);
    assert_eq!(model.needs_unsafe(&Bits { float: 0.0 }), 4);
    assert_eq!(model.written_once(), 7);
    assert_eq!(model.values(true), 10);
    assert_eq!(model.paths(), 3);
    assert_eq!(model.spelled_out(None), 3);
    assert_eq!(Wrapper(1).labelled("ab"), 2);
    assert_eq!(Wrapper(1).implied_and_captured(&[2])(), &2);
    assert!(matches!(Shape::line(1), Shape::line(1)));
}
