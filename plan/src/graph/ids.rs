//! Numbers that cannot be mixed up.

use cranelift_entity::entity_impl;

/// The contents of a storage between two writes. Later values have higher numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(u32);
entity_impl!(ValueId, "v");

/// A recorded operator. Later ones have higher numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpId(u32);
entity_impl!(OpId, "op");

/// A checkpoint within a graph. Nested checkpoints share their outermost one's.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScopeId(u32);
entity_impl!(ScopeId, "s");

impl ScopeId {
    pub const ROOT: Self = Self(0);
}
