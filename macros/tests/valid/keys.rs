//! Each key reaches the runtime.

use std::marker::PhantomData;

use remat::{Decision, ValueInfo, checkpoint, exclude, log, region, swap, take_log};

mod facade {
    pub use remat as engine;
}

struct Block<T> {
    enabled: bool,
    element: PhantomData<T>,
}

impl<T> Block<T> {
    fn rule(_: &ValueInfo) -> Option<Decision> {
        (std::mem::size_of::<T>() > 0).then_some(Decision::Keep)
    }

    #[checkpoint(
        budget = "1.5 KiB",
        name = "block",
        when = self.enabled && train,
        keep = ["matmul", "op:aten::_softmax", "tag:scores",],
        decide = Self::rule,
        swap = "blocks",
        allow_nested,
    )]
    fn forward(&self, train: bool) {}

    #[swap(group = "blocks", only = ["attention", "conv"], decide = Block::<T>::rule, allow_nested)]
    fn offload(&self) {}
}

fn condition<A, B>(_: A, _: B) -> bool {
    log("condition");
    true
}

#[exclude(when = condition::<u8, u8>(1, 2), crate = facade::engine)]
fn evaluated_once() {
    log("body");
}

#[checkpoint(budget = "2GB")]
fn decimal() {}

#[swap(only = [])]
fn nothing() {}

const LINE: u32 = line!() + 1;
#[region(name = "located")]
fn located() {}

pub fn run() {
    let block = Block::<u8> { enabled: true, element: PhantomData };
    block.forward(false);
    assert_eq!(
        take_log(),
        "Checkpoint block off keep=matmul+op:aten::_softmax+tag:scores group=blocks budget=1536 \
         decide allow_nested, leave"
    );

    block.offload();
    assert_eq!(
        take_log(),
        "Swap Block::offload only=attention+conv group=blocks decide allow_nested, leave"
    );

    evaluated_once();
    assert_eq!(take_log(), "condition, Exclude evaluated_once, body, leave");

    decimal();
    nothing();
    assert_eq!(
        take_log(),
        "Checkpoint decimal budget=2000000000, leave, Swap nothing only=, leave"
    );

    located();
    assert_eq!(take_log(), format!("Named located {}:{LINE}, leave", file!()));
}
