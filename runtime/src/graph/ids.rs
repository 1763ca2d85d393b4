//! Numbers that cannot be mixed up, and the lists that they index.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

pub(crate) trait Id: Copy {
    fn new(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! define_ids {
    ($($(#[$doc:meta])* $name:ident, $letter:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(u32);

        impl $crate::graph::Id for $name {
            fn new(index: usize) -> Self {
                Self(index as u32)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}{}", $letter, self.0)
            }
        }
    )*};
}
pub(crate) use define_ids;

define_ids! {
    /// The contents of a storage between two writes. Later values have higher numbers.
    ValueId, "v";
    /// A recorded operator. Later ones have higher numbers.
    OpId, "op";
    /// A checkpoint within a graph. Nested checkpoints share their outermost one's.
    ScopeId, "s";
}

impl ScopeId {
    pub const ROOT: Self = Self(0);
}

/// Consecutive ids.
pub(crate) type Ids<I> = std::iter::Map<std::ops::Range<usize>, fn(usize) -> I>;

#[derive(Clone, Debug)]
pub(crate) struct Table<I, T>(Vec<T>, PhantomData<I>);

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<I: Id, T> Table<I, T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity), PhantomData)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn ids(&self) -> Ids<I> {
        (0..self.0.len()).map(I::new)
    }

    pub fn as_slice(&self) -> &[T] {
        &self.0
    }

    pub fn push(&mut self, item: T) -> I {
        self.0.push(item);
        I::new(self.0.len() - 1)
    }

    pub fn get(&self, id: I) -> Option<&T> {
        self.0.get(id.index())
    }

    /// Lengthens the table with defaults until it has `count` items.
    pub fn grow(&mut self, count: usize)
    where
        T: Default,
    {
        if self.0.len() < count {
            self.0.resize_with(count, T::default);
        }
    }

    /// An item, which is a default one if the table did not reach so far.
    pub fn entry(&mut self, id: I) -> &mut T
    where
        T: Default,
    {
        self.grow(id.index() + 1);
        &mut self[id]
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.index()]
    }
}
