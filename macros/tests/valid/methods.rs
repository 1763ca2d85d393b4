//! Method calls that are spelled like a region, and mean another method or do not run there.

use std::ops::Deref;
use std::rc::Rc;

use remat::checkpoint;
use remat::tch::{NoGradGuard, no_grad_guard};

trait Layer {
    fn run(&self);
}

struct Block;

impl Block {
    #[checkpoint]
    fn run(&self) {}

    #[checkpoint]
    fn clone(&self) {}
}

struct Plain;

impl Layer for Plain {
    fn run(&self) {}
}

mod other {
    pub struct Block;

    impl Block {
        pub fn run(&self) {}
    }

    /// Its inherent method is private, so others call the trait's.
    pub struct Private;

    impl Private {
        #[remat::checkpoint]
        fn run(&self) {}

        pub fn call_it(&self) {
            self.run();
        }
    }

    impl super::Layer for Private {
        fn run(&self) {}
    }

    pub trait OutOfScope {
        fn run(&self);
    }

    impl OutOfScope for super::Wrapper {
        #[remat::checkpoint]
        fn run(&self) {}
    }
}

struct Wrapper(Plain);

impl Deref for Wrapper {
    type Target = Plain;

    fn deref(&self) -> &Plain {
        &self.0
    }
}

/// Each has a region in its impl of `Layer`, behind an inherent method.
struct Hidden;
struct HiddenByMacro;

impl Hidden {
    fn run(&self) {}
}

macro_rules! inherent {
    ($name:ident) => {
        impl $name {
            fn run(&self) {}
        }
    };
}
inherent!(HiddenByMacro);

impl Layer for Hidden {
    #[checkpoint]
    fn run(&self) {}
}

impl Layer for HiddenByMacro {
    #[checkpoint]
    fn run(&self) {}
}

/// Each has an inherent region, which a call may not mean.
struct Mutable;
struct Stage<T>(T);

impl Mutable {
    #[checkpoint]
    fn run(&mut self) {}
}

impl Layer for Mutable {
    fn run(&self) {}
}

impl Stage<u8> {
    #[checkpoint]
    fn run(&self) {}
}

impl<T> Layer for Stage<T> {
    fn run(&self) {}
}

/// This comes first for a reference to a reference.
impl Layer for &Referred {
    fn run(&self) {}
}

struct Referred;

impl Referred {
    #[checkpoint]
    fn run(&self) {}
}

trait Text {
    fn as_str(&self) -> &str;
    fn width(&self) -> usize;
}

/// `String` has an `as_str` of its own.
impl Text for String {
    #[checkpoint]
    fn as_str(&self) -> &str {
        self
    }

    #[checkpoint]
    fn width(&self) -> usize {
        self.as_str().len()
    }
}

enum Configured {
    #[cfg(not(test))]
    Layer(Block),
    #[cfg(test)]
    Layer(Plain),
}

#[checkpoint]
fn other_methods(shared: &Rc<Block>, stage: &Stage<u16>) {
    other::Block.run();
    other::Private.run();
    Wrapper(Plain).run();
    Hidden.run();
    HiddenByMacro.run();
    Mutable.run();
    stage.run();
    let Configured::Layer(layer): Configured = Configured::Layer(Plain);
    layer.run();
    let referred = &&Referred;
    referred.run();
    drop(shared.clone());
    let erased: &dyn Layer = &Mutable;
    erased.run();
}

#[checkpoint]
fn type_parameter<Block: Layer>(block: &Block) {
    block.run();
    Block::run(block);
}

#[checkpoint]
fn shadowed(block: &Block) -> usize {
    let size = size_of_val(block);
    let block = std::convert::identity(Plain);
    block.run();
    size
}

#[checkpoint(when = is_coarse)]
fn one_or_the_other(block: &Block, is_coarse: bool) {
    if !is_coarse {
        block.run();
    }
}

#[checkpoint(when = is_coarse)]
fn after_a_return(block: &Block, is_coarse: bool) {
    if is_coarse {
        return;
    }
    block.run();
}

fn freeze() -> NoGradGuard {
    no_grad_guard()
}

#[checkpoint]
fn frozen(blocks: &[Block]) {
    let _frozen = Some(()).map(|()| no_grad_guard());
    blocks.iter().for_each(Block::run);
}

#[checkpoint]
fn frozen_by_a_helper(blocks: &[Block]) -> NoGradGuard {
    let frozen = freeze();
    blocks.iter().for_each(Block::run);
    frozen
}

#[checkpoint]
fn frozen_under_another_name(blocks: &[Block]) {
    use no_grad_guard as stop;
    #[allow(unused_variables)]
    let guard = Some(stop).map(|it| it());
    blocks.iter().for_each(Block::run);
    assert_eq!(blocks.len(), 0);
}

pub fn run() {
    other_methods(&Rc::new(Block), &Stage(0));
    type_parameter(&Plain);
    shadowed(&Block);
    one_or_the_other(&Block, true);
    one_or_the_other(&Block, false);
    after_a_return(&Block, true);
    frozen(&[]);
    frozen_under_another_name(&[]);
    frozen_by_a_helper(&[]);

    Block.clone();
    Referred.run();
    assert_eq!(String::new().width(), Text::as_str(&String::new()).len());
    other::Private.call_it();
    other::OutOfScope::run(&Wrapper(Plain));
    Layer::run(&Hidden);
    Layer::run(&HiddenByMacro);
    Mutable::run(&mut Mutable);
    Stage(0_u8).run();
    Block.run();
}
