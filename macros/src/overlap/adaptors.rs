//! The methods of the standard library whose closures are simply part of the body. Any other closure
//! might run under `no_grad`, in another region, on another thread or never.
//!
//! A name proves nothing, so the copy also asks what the receiver is.

use std::collections::HashMap;

use proc_macro2::Ident;

/// Methods of iterators that call their closure before they return.
const EAGER: &str = "all any find find_map fold for_each max_by max_by_key min_by min_by_key \
    partition position reduce rfind rfold rposition try_fold try_for_each try_rfold";

/// Methods of iterators that keep their closure for later.
const LAZY: &str = "filter filter_map flat_map inspect map map_while scan skip_while take_while";

/// The other methods that give an iterator over the same items.
const IDLE: &str = "by_ref chain clone cloned copied cycle enumerate flatten fuse into_iter \
    peekable rev skip step_by take zip";

/// Methods of `Option`, `Result` and arrays.
const OF_WRAPPERS: &str = "and_then filter get_or_insert_with inspect inspect_err is_err_and \
    is_none_or is_ok_and is_some_and map map_err map_or map_or_else ok_or_else or_else take_if \
    unwrap_or_else";

fn is_in(names: &str, method: &str) -> bool {
    names.split(' ').any(|name| name == method)
}

pub fn is_adaptor(method: &str) -> bool {
    [EAGER, LAZY, OF_WRAPPERS].iter().any(|names| is_in(names, method))
}

/// Whether an iterator's method of this name gives another, and takes no item yet.
pub fn is_lazy(method: &str) -> bool {
    is_in(LAZY, method) || is_in(IDLE, method)
}

/// How many arguments an adaptor passes to its function, if it passes any.
pub fn arity(method: &str) -> usize {
    if is_in("fold max_by min_by reduce rfold scan try_fold try_rfold", method) { 2 } else { 1 }
}

/// One call of an adaptor.
pub struct Adaptor {
    pub method: String,
    /// The slot of its receiver.
    pub receiver: Ident,
    /// The adaptor whose closure it is in.
    pub parent: Option<usize>,
    fate: Fate,
}

/// What the body does with the iterator that a lazy adaptor gives. The greatest one seen counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Unknown,
    /// It goes into a longer chain.
    Chained,
    /// It is returned, stored, or given to `no_grad`.
    Escapes,
    Consumed,
}

impl Adaptor {
    pub fn runs_on_wrapper(&self) -> bool {
        is_in(OF_WRAPPERS, &self.method)
    }

    pub fn runs_on_iterator(&self) -> bool {
        is_in(EAGER, &self.method)
            || is_in(LAZY, &self.method) && matches!(self.fate, Fate::Chained | Fate::Consumed)
    }
}

/// The adaptors in a body, by index, and where their iterators go.
#[derive(Default)]
pub struct Adaptors {
    pub all: Vec<Adaptor>,
    /// A stack of those that the values of the expressions being visited hold.
    pub held: Vec<usize>,
    pub variables: HashMap<String, Vec<usize>>,
}

impl Adaptors {
    pub fn add(&mut self, method: String, receiver: Ident, parent: Option<usize>) -> usize {
        self.all.push(Adaptor { method, receiver, parent, fate: Fate::Unknown });
        self.all.len() - 1
    }

    /// Notes the fate of those held from `start` on.
    pub fn mark(&mut self, start: usize, fate: Fate) {
        for &index in &self.held[start..] {
            self.all[index].fate = fate.max(self.all[index].fate);
        }
    }

    /// The same, where they go no further.
    pub fn settle(&mut self, start: usize, fate: Fate) {
        self.mark(start, fate);
        self.held.truncate(start);
    }

    /// Notes a use of the variable `name`.
    pub fn read(&mut self, name: &str) {
        self.held.extend(self.variables.get(name).into_iter().flatten());
    }

    /// Puts those held from `start` on in the variable `name`.
    pub fn bind(&mut self, start: usize, name: String) {
        let mut held = self.held.split_off(start);
        held.sort_unstable();
        held.dedup();
        self.variables.insert(name, held);
    }
}
