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

/// Whether anything could overlap `outer`.
pub fn has_limits(outer: Region) -> bool {
    matches!(outer.kind, Kind::Checkpoint | Kind::Swap) && !outer.allows_nested
}

/// The error for the first call in `body` that leads to a region which overlaps `outer`.
pub fn overlap(
    function: &'static Item,
    outer: Region,
    body: impl FnOnce() -> Option<Block>,
) -> Option<Error> {
    if !has_limits(outer) || !is_as_written(function) {
        return None;
    }
    let mut search =
        Search { outer, chain: vec![function], seen: HashSet::from([ptr::from_ref(function)]) };
    let (_, span) =
        body::calls(function, &body()?).into_iter().find(|(call, _)| search.follow(*call))?;
    let links: Vec<_> = search.chain.iter().map(|link| describe(link)).collect();
    let (chain, kind, name) = (links.join("\n  calls "), outer.kind, function.label());
    let help =
        format!("remove one of the two attributes, or add `allow_nested` to the {kind} on {name}");
    Some(Error::new(span, format!("overlapping regions: {chain}\n  help: {help}")))
}

struct Search {
    outer: Region,
    chain: Vec<&'static Item>,
    /// It starts with the outer function: whether that ever calls itself depends on the data.
    seen: HashSet<*const Item>,
}

impl Search {
    /// On finding an overlap, leaves the way to it in `chain`.
    fn follow(&mut self, Call { callee, is_conditional }: Call) -> bool {
        // The condition may be the opposite of the region's own.
        if is_conditional && self.outer.has_condition || !self.seen.insert(callee) {
            return false;
        }
        self.chain.push(callee);
        let is_found = match callee.attributes().region.map(|(inner, _)| inner) {
            // It may be off wherever the outer region is on.
            Some(Region { has_condition: true, .. } | Region { kind: Kind::Exclude, .. }) => false,
            // A swap may hold a checkpoint, and what lies inside that is the checkpoint's concern.
            Some(Region { kind: Kind::Checkpoint, .. }) => self.outer.kind == Kind::Checkpoint,
            Some(Region { kind: Kind::Swap, .. }) => true,
            named => {
                (named.is_some()
                    || callee.owner().is_some_and(|it| it.attributes().has_check_overlap))
                    && is_as_written(callee)
                    && self.chain.len() < LONGEST
                    && calls_of_helper(callee).into_iter().any(|call| self.follow(call))
            }
        };
        if !is_found {
            self.chain.pop();
        }
        is_found
    }
}

/// No other macro may wrap its body, and that body runs when it is called.
fn is_as_written(function: &Item) -> bool {
    !function.is_async
        && [Some(function), function.owner()]
            .into_iter()
            .flatten()
            .all(|it| !it.attributes().has_unknown)
}

fn calls_of_helper(helper: &'static Item) -> Vec<Call> {
    thread_local!(static KNOWN: RefCell<HashMap<*const Item, Vec<Call>>> = RefCell::default());
    let read = || {
        let calls = syn::parse_str(helper.body).map(|body| body::calls(helper, &body));
        calls.unwrap_or_default().into_iter().map(|(call, _)| call).collect()
    };
    KNOWN.with_borrow_mut(|known| known.entry(helper).or_insert_with(read).clone())
}

fn describe(function: &Item) -> String {
    let (attribute, place) = match function.attributes().region {
        Some((Region { kind: Kind::Region, .. }, place)) => (String::new(), place),
        Some((Region { kind, .. }, place)) => (format!("{kind} "), place),
        None => (String::new(), function.name),
    };
    format!("{attribute}{} ({})", function.label(), function.scope.source.location(place))
}
