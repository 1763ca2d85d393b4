//! Following calls from one region to another, and saying how they overlap.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ptr;

use syn::{Block, Error};

use super::body::{self, Call};
use crate::kind::Kind;
use crate::program::{Item, Region};

/// How many helpers a chain may lead through, which keeps the search within the stack.
const LONGEST: usize = 64;

/// The error for the first call in the `body` of a region that leads to one which it overlaps.
pub fn overlap(function: &'static Item, body: impl FnOnce() -> Option<Block>) -> Option<Error> {
    let outer = function.attributes().region.filter(|_| is_as_written(function))?;
    if outer.allows_nested || !matches!(outer.kind, Kind::Checkpoint | Kind::Swap) {
        return None;
    }
    let mut search =
        Search { outer, chain: vec![function], seen: [ptr::from_ref(function)].into() };
    let call = body::calls(function, &body()?).into_iter().find(|call| search.follow(call))?;
    let chain: Vec<_> = search.chain.into_iter().map(describe).collect();
    let (chain, kind, name) = (chain.join("\n  calls "), outer.kind, function.label());
    let help = "remove one of the two attributes, or add `allow_nested` to the";
    Some(Error::new(
        call.span,
        format!("overlapping regions: {chain}\n  help: {help} {kind} on {name}"),
    ))
}

struct Search {
    outer: Region,
    chain: Vec<&'static Item>,
    /// It starts with the outer function: whether that ever calls itself depends on the data.
    seen: HashSet<*const Item>,
}

impl Search {
    /// On finding an overlap, leaves the way to it in `chain`.
    fn follow(&mut self, &Call { callee, is_conditional, .. }: &Call) -> bool {
        // The condition may be the opposite of the region's own.
        let may_be_off = is_conditional && self.outer.has_condition;
        if may_be_off || !is_as_written(callee) || !self.seen.insert(callee) {
            return false;
        }
        self.chain.push(callee);
        let is_helper = callee.owner().is_some_and(|it| it.attributes().has_check_overlap);
        let is_found = match callee.attributes().region {
            // It may be off wherever the outer region is on.
            Some(Region { has_condition: true, .. } | Region { kind: Kind::Exclude, .. }) => false,
            // A swap may hold a checkpoint, and what lies inside that is the checkpoint's concern.
            Some(Region { kind: Kind::Checkpoint, .. }) => self.outer.kind == Kind::Checkpoint,
            Some(Region { kind: Kind::Swap, .. }) => true,
            None if !is_helper => false,
            _ => self.chain.len() < LONGEST && calls_of(callee).iter().any(|it| self.follow(it)),
        };
        if !is_found {
            self.chain.pop();
        }
        is_found
    }
}

/// No other macro may wrap its body, and that body runs when it is called.
fn is_as_written(function: &Item) -> bool {
    let has_unknown = |item: &Item| item.attributes().has_unknown;
    !function.is_async && !has_unknown(function) && !function.owner().is_some_and(has_unknown)
}

fn calls_of(helper: &'static Item) -> Vec<Call> {
    thread_local!(static KNOWN: RefCell<HashMap<*const Item, Vec<Call>>> = RefCell::default());
    let read = || syn::parse_str(helper.body).map_or(Vec::new(), |body| body::calls(helper, &body));
    KNOWN.with_borrow_mut(|known| known.entry(helper).or_insert_with(read).clone())
}

fn describe(function: &Item) -> String {
    let region = function.attributes().region;
    let location = function.scope.source.location(region.map_or(function.name, |it| it.text));
    let attribute = region.filter(|it| it.kind != Kind::Region).map(|it| format!("{} ", it.kind));
    format!("{}{} ({location})", attribute.unwrap_or_default(), function.label())
}
