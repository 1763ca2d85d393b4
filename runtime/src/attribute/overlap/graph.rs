//! The call graph, as types, and the search for a region inside another.

use std::marker::PhantomData;

use super::chain::{Chain, Label, Role};
use super::message::Message;

/// One method of `T`. `Self` is its `Id`, a type made for that method alone; being local to the
/// user's crate, it lets them implement this whatever `T` is.
pub trait Method<T: ?Sized> {
    /// How the method appears in an error.
    const LABEL: Label;
    /// What it means to its callers.
    const ROLE: Role;
    /// Never called: its type lists the calls in the method's body.
    ///
    /// A callee's type may hold a local borrow. The argument gives that borrow a lifetime to take.
    fn calls(this: &T) -> impl Calls;
}

/// A set of calls: [`NoCall`], a `Call`, or a tuple of eight sets.
pub trait Calls {
    /// The search of these calls, going no deeper than `F` allows.
    type Search<F: Fuel>: Search;
}

/// A call to nothing that is known.
#[derive(Clone, Copy)]
pub struct NoCall;

/// A call to the method `Id` of `T`.
pub struct Call<T: ?Sized, Id>(PhantomData<(Id, T)>);

impl<T: ?Sized, Id> Clone for Call<T, Id> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized, Id> Copy for Call<T, Id> {}

impl Calls for NoCall {
    type Search<F: Fuel> = Self;
}

impl<T: ?Sized, Id: Method<T>> Calls for Call<T, Id> {
    type Search<F: Fuel> = F::Visit<T, Id>;
}

/// The first chain that would overlap each kind of outer region.
#[derive(Clone, Copy)]
pub struct Overlaps {
    in_checkpoint: Option<&'static Chain>,
    in_swap: Option<&'static Chain>,
}

impl Overlaps {
    const NONE: Self = Self { in_checkpoint: None, in_swap: None };

    const fn or(self, other: Self) -> Self {
        Self {
            in_checkpoint: first(self.in_checkpoint, other.in_checkpoint),
            in_swap: first(self.in_swap, other.in_swap),
        }
    }
}

const fn first(a: Option<&'static Chain>, b: Option<&'static Chain>) -> Option<&'static Chain> {
    if a.is_some() { a } else { b }
}

/// The compiler caches each constant, so a method is searched once for each depth it is met at.
pub trait Search {
    /// What the search found.
    const FOUND: Overlaps;
}

impl Search for NoCall {
    const FOUND: Overlaps = Overlaps::NONE;
}

// Wide tuples keep the nesting of constants under the compiler's recursion limit.
macro_rules! tuple_of_calls {
    ($($part:ident)*) => {
        impl<$($part: Calls),*> Calls for ($($part),*) {
            type Search<F: Fuel> = ($($part::Search<F>),*);
        }

        impl<$($part: Search),*> Search for ($($part),*) {
            const FOUND: Overlaps = Overlaps::NONE$(.or($part::FOUND))*;
        }
    };
}
tuple_of_calls!(T0 T1 T2 T3 T4 T5 T6 T7);

/// How many more calls to follow. Without it, a recursive model would be a cycle of constants.
pub trait Fuel {
    /// The search of one call.
    type Visit<T: ?Sized, Id: Method<T>>: Search;
}

pub struct Empty;
pub struct OneMore<F>(PhantomData<F>);
type FourMore<F> = OneMore<OneMore<OneMore<OneMore<F>>>>;
type Full = FourMore<FourMore<FourMore<Empty>>>;

impl Fuel for Empty {
    type Visit<T: ?Sized, Id: Method<T>> = NoCall;
}

impl<F: Fuel> Fuel for OneMore<F> {
    type Visit<T: ?Sized, Id: Method<T>> = Visit<T, Id, F>;
}

pub struct Visit<T: ?Sized, Id, F>(PhantomData<(Id, F, T)>);

impl<T: ?Sized, Id: Method<T>, F: Fuel> Visit<T, Id, F> {
    const BELOW: Overlaps = search::<F, _, _>(Id::calls);
    const HERE: Chain = Chain { label: Id::LABEL, role: Id::ROLE, next: None };
    const ENDS_HERE: &'static Chain = &Self::HERE;
    const IN_CHECKPOINT: &'static Chain = &Chain { next: Self::BELOW.in_checkpoint, ..Self::HERE };
    const IN_SWAP: &'static Chain = &Chain { next: Self::BELOW.in_swap, ..Self::HERE };
}

impl<T: ?Sized, Id: Method<T>, F: Fuel> Search for Visit<T, Id, F> {
    const FOUND: Overlaps = match Id::ROLE {
        Role::Barrier => Overlaps::NONE,
        // A swap may hold a checkpoint, and what lies inside that is the checkpoint's concern.
        Role::Checkpoint => Overlaps { in_checkpoint: Some(Self::ENDS_HERE), in_swap: None },
        Role::Swap => {
            Overlaps { in_checkpoint: Some(Self::ENDS_HERE), in_swap: Some(Self::ENDS_HERE) }
        }
        Role::Plain => Overlaps {
            in_checkpoint: Self::IN_CHECKPOINT.if_continued(),
            in_swap: Self::IN_SWAP.if_continued(),
        },
    };
}

impl Chain {
    const fn if_continued(&'static self) -> Option<&'static Self> {
        if self.next.is_some() { Some(self) } else { None }
    }

    pub(super) const fn last(&self) -> &Self {
        let mut link = self;
        while let Some(next) = link.next {
            link = next;
        }
        link
    }
}

/// The argument only gives a name to the opaque type.
const fn search<F: Fuel, This, C: Calls>(_: fn(This) -> C) -> Overlaps {
    <C::Search<F> as Search>::FOUND
}

/// Checks the method `Id` of `T`, which opens a region of the kind `outer`.
///
/// # Panics
///
/// If it calls a region that it overlaps. In a constant, that is a compile error.
#[track_caller]
pub const fn check<T: ?Sized, Id: Method<T>>(outer: Role) {
    let found = search::<Full, _, _>(Id::calls);
    let next = match outer {
        Role::Checkpoint => found.in_checkpoint,
        Role::Swap => found.in_swap,
        Role::Plain | Role::Barrier => None,
    };
    let chain = Chain { label: Id::LABEL, role: outer, next };
    // Whether a recursive region ever calls itself depends on the data, so that is left to run time.
    if next.is_some() && !chain.last().label.is(Id::LABEL) {
        panic!("{}", Message::describe(&chain).as_str());
    }
}

impl Label {
    const fn is(self, other: Self) -> bool {
        same_text(self.name, other.name) && same_text(self.location, other.location)
    }
}

/// `==` is not available in constants.
const fn same_text(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    while let ([x, rest_a @ ..], [y, rest_b @ ..]) = (a, b) {
        if *x != *y {
            return false;
        }
        (a, b) = (rest_a, rest_b);
    }
    a.is_empty() && b.is_empty()
}
