//! What generated code needs from remat. Entering a region only writes to a log.

use std::cell::RefCell;

pub use remat_macros::{check_overlap, checkpoint, exclude, region, swap};

pub mod library;
pub mod tch;

#[path = "../../../../runtime/src/attribute/name.rs"]
mod name;

pub struct ValueInfo;

pub enum Decision {
    Keep,
}

thread_local!(static LOG: RefCell<Vec<String>> = RefCell::default());

pub fn log(event: impl Into<String>) {
    LOG.with_borrow_mut(|log| log.push(event.into()));
}

/// The events since the last call, separated by commas.
pub fn take_log() -> String {
    LOG.take().join(", ")
}

pub mod __private {
    use crate::{Decision, ValueInfo, log, name::default_name};

    #[derive(Debug)]
    pub enum Mode {
        Checkpoint,
        Swap,
        Exclude,
        Named,
    }

    pub struct Keys {
        pub mode: Mode,
        pub name: Option<&'static str>,
        pub item_path: fn() -> &'static str,
        pub module_path: &'static str,
        pub file: &'static str,
        pub line: u32,
        pub keep: &'static [&'static str],
        pub only: Option<&'static [&'static str]>,
        pub group: Option<&'static str>,
        pub budget: Option<u64>,
        pub allow_nested: bool,
    }

    pub struct Site(Keys);

    impl Site {
        pub const fn new(keys: Keys) -> Self {
            Self(keys)
        }

        pub fn enter(
            &self,
            when: bool,
            decide: Option<fn(&ValueInfo) -> Option<Decision>>,
        ) -> Guard {
            let keys = &self.0;
            let default = || default_name((keys.item_path)(), keys.module_path);
            let words = [
                Some(format!("{:?}", keys.mode)),
                Some(keys.name.map_or_else(default, str::to_owned)),
                (keys.name == Some("located")).then(|| format!("{}:{}", keys.file, keys.line)),
                (!when).then(|| "off".to_owned()),
                (!keys.keep.is_empty()).then(|| format!("keep={}", keys.keep.join("+"))),
                keys.only.map(|only| format!("only={}", only.join("+"))),
                keys.group.map(|group| format!("group={group}")),
                keys.budget.map(|budget| format!("budget={budget}")),
                decide.map(|_| "decide".to_owned()),
                keys.allow_nested.then(|| "allow_nested".to_owned()),
            ];
            log(words.into_iter().flatten().collect::<Vec<_>>().join(" "));
            Guard
        }
    }

    #[must_use]
    pub struct Guard;

    impl Drop for Guard {
        fn drop(&mut self) {
            log("leave");
        }
    }
}
