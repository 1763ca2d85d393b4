//! What the copy of a method can ask about a type.

use std::ops::Neg;

use super::chain::Role;
use super::graph::{Call, Method, NoCall, check};
use super::slot::Slot;

/// A question that `T` can answer. `Via` is inferred, and only tells the impls apart.
pub trait Question<T: ?Sized, Via> {
    type Answer;
}

/// `Self` has the checked method `Id` under `KEY`, a hash of its name and of its trait's.
pub trait Lookup<const KEY: u64, Id> {}

/// [`Lookup`], implemented for `*const` of a type that has parameters. The orphan rule would refuse
/// the type itself if it were an alias of `Box<T>`.
pub trait LookupGeneric<const KEY: u64, Id> {}

/// [`check`], from inside a method of a type with parameters, where its `Id` cannot be named.
#[track_caller]
pub const fn check_key<T: ?Sized, const KEY: u64, Id: Method<T>>(outer: Role)
where
    *const T: LookupGeneric<KEY, Id>,
{
    check::<T, Id>(outer);
}

/// Asks for the checked method under `KEY`.
pub struct HasMethod<const KEY: u64>;

impl<T: Lookup<KEY, Id> + ?Sized, const KEY: u64, Id> Question<T, (Id,)> for HasMethod<KEY> {
    type Answer = Call<T, Id>;
}

impl<T: ?Sized, const KEY: u64, Id> Question<T, [Id; 0]> for HasMethod<KEY>
where
    *const T: LookupGeneric<KEY, Id>,
{
    type Answer = Call<T, Id>;
}

/// `Self` points to the receiver of the checked method `Id` of `T`, and `KEY` also hashes the name of `T`.
pub trait LookupByPath<const KEY: u64, Id, T: ?Sized> {}

/// Asks the first parameter of `Block::forward` whether that is the checked method under `KEY`.
///
/// The parameter of `Box::new` may have no type yet. But no impl has its key, so the answer is no.
pub struct IsReceiverOf<const KEY: u64>;

impl<Receiver: ?Sized, T: ?Sized, const KEY: u64, Id> Question<Receiver, Call<T, Id>>
    for IsReceiverOf<KEY>
where
    *const Receiver: LookupByPath<KEY, Id, T>,
{
    type Answer = Call<T, Id>;
}

/// Asks whether the type is a tensor, whose `apply` calls its argument. Another type's might not.
pub struct IsTensor;

// This module cannot name tch. `Tensor` meets this bound, and numbers do not.
impl<T: Neg + AsRef<T>> Question<T, ()> for IsTensor {
    type Answer = Yes;
}

/// Asks whether the type is an iterator, whose adaptors call their closures on this thread.
pub struct IsIterator;

impl<T: Iterator + ?Sized> Question<T, ()> for IsIterator {
    type Answer = Yes;
}

/// Asks whether the type is an `Option`, a `Result` or an array, whose adaptors call their closures
/// before they return.
pub struct IsWrapper;

impl<T> Question<Option<T>, ()> for IsWrapper {
    type Answer = Yes;
}

impl<T, E> Question<Result<T, E>, ()> for IsWrapper {
    type Answer = Yes;
}

impl<T, const N: usize> Question<[T; N], ()> for IsWrapper {
    type Answer = Yes;
}

/// Asks for the type in an `Option`.
pub struct InOption;

impl<T> Question<Option<T>, ()> for InOption {
    type Answer = Slot<T>;
}

/// Asks for the type of one parameter of a function that has `COUNT` of them.
pub struct Parameter<const INDEX: usize, const COUNT: usize>;

macro_rules! parameters {
    ($($index:literal of $count:literal is $answer:ident in ($($all:ident)*);)*) => {$(
        impl<F: FnOnce($($all),*) -> R, R, $($all),*> Question<F, ($($all,)*)>
            for Parameter<$index, $count>
        {
            type Answer = Slot<$answer>;
        }
    )*};
}
parameters! {
    0 of 1 is T in (T);
    0 of 2 is T in (T A);
    0 of 3 is T in (T A B);
    0 of 4 is T in (T A B C);
    0 of 5 is T in (T A B C D);
    0 of 6 is T in (T A B C D E);
    0 of 7 is T in (T A B C D E G);
    0 of 8 is T in (T A B C D E G H);
    0 of 9 is T in (T A B C D E G H I);
    0 of 10 is T in (T A B C D E G H I J);
    0 of 11 is T in (T A B C D E G H I J K);
    0 of 12 is T in (T A B C D E G H I J K L);
    0 of 13 is T in (T A B C D E G H I J K L M);
    0 of 14 is T in (T A B C D E G H I J K L M N);
    0 of 15 is T in (T A B C D E G H I J K L M N O);
    0 of 16 is T in (T A B C D E G H I J K L M N O P);
    1 of 2 is T in (A T);
    1 of 3 is T in (A T B);
}

/// The answer to a question whose other answer is [`NoCall`].
#[derive(Clone, Copy)]
pub struct Yes;

// `or` and `and` work as `Option`'s do, on types.
impl Yes {
    pub fn and<C>(self, call: C) -> C {
        call
    }
}

impl NoCall {
    /// The question had no answer, so nothing follows from it.
    pub fn and<C>(self, _: C) -> Self {
        self
    }

    /// The question had no answer, so the next one decides.
    pub fn or<C>(self, other: C) -> C {
        other
    }
}

impl<T: ?Sized, Id> Call<T, Id> {
    /// A checked method that hides a tensor's or an iterator's says no to the question asked of it.
    pub fn and<C>(self, _: C) -> NoCall {
        NoCall
    }

    pub fn or<C>(self, _: C) -> Self {
        self
    }
}
