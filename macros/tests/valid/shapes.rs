//! The region attributes go on any function with a body, and do not change what it means.

use std::fmt::Display;
use std::num::ParseIntError;
use std::pin::Pin;
use std::rc::Rc;

use remat::{checkpoint, exclude, log, region, swap, take_log};

struct Counter(u32);

impl Counter {
    #[checkpoint]
    fn new() -> Self {
        Self(0)
    }

    #[swap]
    fn get(&self) -> &u32 {
        &self.0
    }

    #[exclude]
    fn get_mut(&mut self) -> &mut u32 {
        &mut self.0
    }

    #[region]
    fn incremented(mut self) -> Self {
        self.0 += 1;
        self
    }

    #[checkpoint]
    fn shared(self: Rc<Self>) -> Rc<Self> {
        self
    }

    #[checkpoint]
    fn pinned(self: Pin<&mut Self>) -> u32 {
        self.0
    }
}

trait Layer {
    fn required(&self) -> u32;

    #[checkpoint]
    fn provided(&self) -> u32 {
        self.required()
    }
}

impl Layer for Counter {
    #[exclude]
    fn required(&self) -> u32 {
        self.0
    }
}

#[checkpoint]
fn fallible(text: &str) -> Result<(u32, bool), ParseIntError> {
    if text.is_empty() {
        return Ok((0, false));
    }
    Ok((text.parse()?, true))
}

#[checkpoint]
fn coerced(number: bool) -> Box<dyn Display> {
    if number { Box::new(1) } else { Box::new("one") }
}

#[checkpoint]
fn opaque<T, const N: usize>(items: [T; N], (low, _): (u32, u32)) -> impl Fn(&str) -> &str
where
    T: Copy,
{
    const STEP: usize = 1;
    let skip = items.len() + low as usize;
    move |text| &text[skip * STEP..]
}

#[checkpoint]
fn diverges() -> ! {
    std::process::exit(0)
}

#[checkpoint]
fn inner_attribute() {
    #![allow(clippy::needless_return)]
    return;
}

#[checkpoint]
unsafe extern "C" fn read(pointer: *const u32) -> u32 {
    // SAFETY: the caller passes a valid pointer.
    unsafe { *pointer }
}

#[checkpoint]
fn nested() {
    #[exclude]
    fn inner() {}
    inner();
}

macro_rules! generated {
    ($visibility:vis $name:ident($flag:ident), $label:literal, $when:expr, $body:block) => {
        #[checkpoint(name = $label, when = $when, keep = [$label])]
        $visibility fn $name($flag: bool) -> u32 $body
    };
}
generated!(pub from_macro(on), "conv", !on, { 7 });

struct Noisy;

impl Noisy {
    fn value(&self) -> usize {
        std::mem::size_of_val(self)
    }
}

impl Drop for Noisy {
    fn drop(&mut self) {
        log("drop");
    }
}

#[checkpoint]
fn temporary() -> usize {
    Noisy.value()
}

pub fn run() {
    let mut counter = Counter::new().incremented();
    *counter.get_mut() += 1;
    assert_eq!(*counter.get(), 2);
    assert_eq!(
        take_log(),
        "Checkpoint Counter::new, leave, Named Counter::incremented, leave, \
         Exclude Counter::get_mut, leave, Swap Counter::get, leave"
    );

    assert_eq!(counter.provided(), 2);
    assert_eq!(take_log(), "Checkpoint Layer::provided, Exclude Counter::required, leave, leave");

    nested();
    assert_eq!(take_log(), "Checkpoint nested, Exclude inner, leave, leave");

    assert_eq!(temporary(), 0);
    assert_eq!(take_log(), "Checkpoint temporary, drop, leave");

    assert!(fallible("x").is_err());
    assert_eq!(take_log(), "Checkpoint fallible, leave");

    assert_eq!(from_macro(true), 7);
    assert_eq!(take_log(), "Checkpoint conv off keep=conv, leave");

    assert_eq!(Pin::new(&mut counter).pinned(), 2);
    assert_eq!(Rc::new(counter).shared().0, 2);
    assert_eq!(coerced(false).to_string(), "one");
    assert_eq!(opaque([0], (1, 0))("abc"), "c");
    // SAFETY: the pointer comes from a reference.
    assert_eq!(unsafe { read(std::ptr::from_ref(&3)) }, 3);
    inner_attribute();
    let _: fn() -> ! = diverges;
    take_log();
}
