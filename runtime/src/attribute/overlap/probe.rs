//! Putting questions to a type, with [`NoCall`] rather than an error if it answers none of them.
//!
//! Method lookup follows `Deref` until it meets a type whose bounds hold. Both searches here are
//! such chains, each ending at a type that has no bounds:
//!
//! ```text
//! slot.through_pointers().remat_ask::<(First, (Second, ()))>().remat_resolve()
//! ```
//!
//! The first lists the pointers around the type. The second tries each question on each of them,
//! from the outside in, which is the order in which the compiler looks for a method.

use std::cell::{Ref, RefMut};
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, MutexGuard, RwLockReadGuard, RwLockWriteGuard};

use super::graph::NoCall;
use super::question::Question;
use super::slot::{Slot, any};

/// A type whose methods are those of its target. `Option`, the collections and other types with
/// `Deref` are not here: their own methods would be taken for the target's.
pub trait Pointer {
    type Target: ?Sized;
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T: ?Sized> Pointer for $pointer {
            type Target = T;
        }
    )*};
}
pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>, Ref<'_, T>, RefMut<'_, T>);
pointers!(MutexGuard<'_, T>, RwLockReadGuard<'_, T>, RwLockWriteGuard<'_, T>);

impl<P> Pointer for Pin<P> {
    type Target = P;
}

/// Supposes that `T` is as many pointers deep as `Depth` has parentheses, and derefs to one fewer.
pub struct Behind<T: ?Sized, Depth>(PhantomData<(Depth, T)>);

type Twice<Depth> = ((Depth,),);
type Deepest = Twice<Twice<Twice<Twice<()>>>>;

impl<T: ?Sized> Slot<T> {
    /// Asks the type, and then whatever it points to.
    pub fn through_pointers(self) -> Behind<T, Deepest> {
        Behind(PhantomData)
    }

    /// Asks the type alone.
    pub fn exactly(self) -> Behind<T, ()> {
        Behind(PhantomData)
    }
}

impl NoCall {
    /// Where a question gave no slot, asks a type that has no answers.
    pub fn through_pointers(self) -> Behind<Self, ()> {
        self.exactly()
    }

    /// The same.
    pub fn exactly(self) -> Behind<Self, ()> {
        Behind(PhantomData)
    }
}

impl<T: ?Sized, Depth> Deref for Behind<T, (Depth,)> {
    type Target = Behind<T, Depth>;

    fn deref(&self) -> &Self::Target {
        *any()
    }
}

/// Starts the second search.
pub trait Ask {
    /// The types to ask, as a list.
    type Layers;

    /// Never called. `Questions` is a list, and is not empty.
    fn remat_ask<Questions>(&self) -> Probe<Self::Layers, Questions, Questions> {
        Probe(PhantomData)
    }
}

impl<T: ?Sized> Ask for Behind<T, ()> {
    type Layers = (Slot<T>, ());
}

impl<T: Pointer + ?Sized, Depth> Ask for Behind<T, (Depth,)>
where
    Behind<T::Target, Depth>: Ask,
{
    type Layers = (Slot<T>, <Behind<T::Target, Depth> as Ask>::Layers);
}

/// Puts the first question `Left` to the first of the `Layers`, and derefs to the next pair.
pub struct Probe<Layers, Left, All>(PhantomData<(Layers, Left, All)>);

impl<Layers, Asked, Next, Rest, All> Deref for Probe<Layers, (Asked, (Next, Rest)), All> {
    type Target = Probe<Layers, (Next, Rest), All>;

    fn deref(&self) -> &Self::Target {
        *any()
    }
}

impl<Outer, Inner, Asked, All> Deref for Probe<(Outer, Inner), (Asked, ()), All> {
    type Target = Probe<Inner, All, All>;

    fn deref(&self) -> &Self::Target {
        *any()
    }
}

/// Ends the second search.
pub trait Resolve<Via> {
    /// The first answer.
    type Output;

    /// Never called.
    fn remat_resolve(&self) -> Self::Output {
        *any()
    }
}

impl<T: ?Sized, Inner, Q: Question<T, Via>, Via, Rest, All> Resolve<Via>
    for Probe<(Slot<T>, Inner), (Q, Rest), All>
{
    type Output = Q::Answer;
}

impl<Left, All> Resolve<()> for Probe<(), Left, All> {
    type Output = NoCall;
}
