//! Calls that are spelled like a region, and mean something else.

#![allow(clippy::wildcard_imports, clippy::items_after_statements, clippy::enum_glob_use)]

use remat::checkpoint;

#[checkpoint]
fn inner() {}

/// A module has the name of a region, here and where the region is imported.
mod inner {
    pub fn inner() {}
}

mod importer {
    pub use remat::library::block;

    pub mod block {
        pub fn block() {}
    }
}

fn plain() {}

#[checkpoint]
fn modules() {
    inner::inner();
    importer::block::block();
    remat::library::plain::block();
}

#[checkpoint]
fn parameter(inner: fn()) {
    inner();
}

#[checkpoint]
fn parameter_in_a_pattern((inner, _): (fn(), u8)) {
    inner();
}

#[checkpoint]
fn variables() {
    for inner in [plain, plain] {
        inner();
    }
    if let Some(inner) = [plain].first() {
        inner();
    }
    match [plain, plain].as_slice() {
        [inner, ..] if size_of_val(inner) == 0 => inner(),
        _ => {}
    }
    let [()] = [plain].map(|inner| inner());
    let r#inner = || ();
    inner();
}

#[checkpoint]
fn later_item() {
    inner();
    fn inner() {}
}

#[checkpoint]
fn item_hides_a_closure() {
    let run = || inner();
    {
        fn run() {}
        run();
    }
    let _ = run;
}

#[checkpoint]
fn imports() {
    {
        use plain as inner;
        inner();
    }
    {
        use self::inner::*;
        inner();
    }
    {
        use std::thread::yield_now as inner;
        inner();
    }
}

#[checkpoint]
fn yield_now() {}

#[checkpoint]
fn glob_of_the_standard_library() {
    use std::thread::*;
    yield_now();
}

macro_rules! declare {
    ($name:ident) => {
        fn $name() {}
    };
}

#[checkpoint]
fn macro_in_the_body() {
    inner();
    declare!(inner);
}

fn macro_in_the_function_around() {
    declare!(inner);
    #[checkpoint]
    fn outer() {
        inner();
    }
    outer();
}

mod own_function {
    use super::*;

    fn inner() {}

    #[checkpoint]
    pub fn run() {
        inner();
    }
}

mod from_a_macro {
    use super::*;

    declare!(inner);

    #[checkpoint]
    pub fn run() {
        inner();
    }
}

/// A glob does not bring what is private, so this `drop` is the prelude's.
mod private_region {
    use self::hidden::*;

    mod hidden {
        #[remat::checkpoint]
        fn drop() {}

        pub fn call_it() {
            drop();
        }
    }

    #[remat::checkpoint]
    fn outer() {
        drop(String::new());
    }

    pub fn run() {
        outer();
        call_it();
    }
}

#[cfg(target_pointer_width = "16")]
#[checkpoint]
fn configured() {}

#[cfg(not(target_pointer_width = "16"))]
fn configured() {}

#[cfg_attr(target_pointer_width = "16", checkpoint)]
fn perhaps_a_region() {}

#[checkpoint]
fn under_cfg() {
    configured();
    perhaps_a_region();
    #[cfg(not(test))]
    inner();
    #[cfg(target_pointer_width = "16")]
    let _ = inner();
    if cfg!(not(test)) {
        inner();
    }
    #[cfg(not(target_pointer_width = "16"))]
    let inner = plain;
    inner();
}

/// The attribute that is called `swap` here is another.
mod other_attribute {
    use remat::region as swap;

    #[swap]
    pub fn named() {}

    #[remat::checkpoint]
    pub fn run(is_called: bool) {
        if is_called {
            named();
        }
    }
}

#[checkpoint]
fn only_named() -> fn() {
    let _ = || inner();
    inner
}

pub fn run() {
    modules();
    parameter(plain);
    parameter_in_a_pattern((plain, 0));
    variables();
    later_item();
    item_hides_a_closure();
    imports();
    yield_now();
    glob_of_the_standard_library();
    macro_in_the_body();
    macro_in_the_function_around();
    own_function::run();
    from_a_macro::run();
    private_region::run();
    under_cfg();
    other_attribute::run(false);
    other_attribute::named();
    only_named()();
    importer::block(&remat::tch::Tensor);
}
