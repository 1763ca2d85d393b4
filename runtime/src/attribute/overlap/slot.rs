//! What the copy of a method calls, to note the types in it without changing them.
//!
//! Values come back behind a pointer. A call that gave an uninhabited type would make the compiler
//! warn of unreachable code.

use std::marker::PhantomData;

/// Carries a type out of the scope where it was inferred.
pub struct Slot<T: ?Sized>(PhantomData<fn() -> *const T>);

impl<T: ?Sized> Slot<T> {
    /// A slot whose type may still have to be inferred.
    pub const OPEN: Self = Self(PhantomData);

    /// Takes the type of a place, which may be unsized or packed, and stands for that place.
    pub fn place<'a>(self, _: *const T) -> &'a mut T {
        *any()
    }

    /// Takes the type that the context expects.
    pub fn expected<'a>(self) -> &'a mut T {
        *any()
    }

    /// Takes the type of another slot.
    pub fn same(self, _: Self) {}
}

impl<T> Slot<T> {
    /// Takes the type of a value, and stands for that value.
    pub fn value<'a>(self, _: T) -> &'a mut T {
        *any()
    }

    /// With `T = !`, makes what follows unreachable, and so hides it from the borrow checker.
    ///
    /// The compiler warns of such code only if it knows `T` when it meets the call. So the copy
    /// settles `T` afterwards, with [`Self::returned_by`].
    pub fn stop(self) -> T {
        *any()
    }

    /// Takes the type that a function returns.
    pub fn returned_by(self, _: fn() -> T) {}

    /// Gives a closure the signature of `T`.
    pub fn like0<R>(self, _: impl FnOnce() -> R)
    where
        T: FnOnce() -> R,
    {
    }

    /// Gives a closure the signature of `T`.
    pub fn like1<A, R>(self, _: impl FnOnce(A) -> R)
    where
        T: FnOnce(A) -> R,
    {
    }

    /// Gives a closure the signature of `T`.
    pub fn like2<A, B, R>(self, _: impl FnOnce(A, B) -> R)
    where
        T: FnOnce(A, B) -> R,
    {
    }
}

impl<T: ?Sized> Clone for Slot<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Slot<T> {}

/// Makes a place of a value, since `&raw const` refuses a field of a temporary or of a constant.
pub fn hold<'a, T>(_: T) -> &'a mut T {
    *any()
}

/// `*any()` stands for a value in code that is type-checked and never run.
pub fn any<T>() -> Box<T> {
    diverge()
}

/// A function that returns `!`, a type which has no name on stable Rust.
pub fn diverge() -> ! {
    unreachable!("#[check_overlap] never runs its copy of a method")
}

/// Holds the copy of a body. As a closure, the copy has its own target for `return` and `?`.
pub fn never_run<R>(_: impl FnOnce() -> R) {}
