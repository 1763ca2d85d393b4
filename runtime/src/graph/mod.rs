//! The record of one region's call as plain data: which operator made which value from which.
//!
//! A *value* is the contents of a storage between two writes. It is *needed* while a saved tensor,
//! a live tensor or a needed operator refers to it. An operator is needed while one of its results
//! is. A value with no producer cannot be recomputed, so the tape holds it while it is needed.

pub(crate) mod cost;
pub(crate) mod operators;
pub(crate) mod slice;

use std::ops::Range;

use smallvec::SmallVec;

pub(crate) type ValueId = usize;
pub(crate) type OpId = usize;
/// A checkpoint within the tape. Nested checkpoints share their outermost one's tape.
pub(crate) type ScopeId = usize;

pub(crate) const ROOT_SCOPE: ScopeId = 0;

#[derive(Clone, Debug, Default)]
pub(crate) struct Value {
    pub producer: Option<OpId>,
    pub bytes: u64,
    pub needs: u32,
    /// If its operator works in place: the value that was in its storage before.
    pub overwrites: Option<ValueId>,
    /// While autograd has it saved: the innermost scope around all that saved it.
    pub saved_in: Option<ScopeId>,
    /// If it is the input of a nested checkpoint: the scope around that checkpoint.
    pub anchor: Option<ScopeId>,
    last_use: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Op {
    pub scope: ScopeId,
    /// Autograd's next sequence number when it ran. Backward runs in falling order of these.
    pub sequence: u64,
    pub cost: u64,
    /// Bytes that its kernel uses besides its inputs and results.
    pub workspace: u64,
    pub needs: u32,
    pub outputs: Range<ValueId>,
    uses: Range<usize>,
}

impl Op {
    /// Whether every node that could have saved its results runs before the node `sequence`.
    pub fn is_passed(&self, sequence: u64) -> bool {
        self.sequence > sequence.saturating_add(1)
    }
}

/// One input of one operator. The uses of a value form a list, newest first.
#[derive(Clone, Debug)]
struct Use {
    value: ValueId,
    op: OpId,
    previous: Option<usize>,
}

/// Something that has just stopped being needed.
pub(crate) enum Unneeded {
    Value(ValueId),
    Op(OpId),
}

/// How much a graph can take before it has to grow.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub values: usize,
    pub ops: usize,
    uses: usize,
}

impl Room {
    pub const NONE: Self = Self { values: 0, ops: 0, uses: 0 };
}

#[derive(Clone, Debug)]
pub(crate) struct Graph {
    pub values: Vec<Value>,
    pub ops: Vec<Op>,
    uses: Vec<Use>,
    /// Each scope's parent, which has a lower number. The root is its own.
    parents: Vec<ScopeId>,
}

impl Graph {
    pub fn with_room(room: Room) -> Self {
        Self {
            values: Vec::with_capacity(room.values),
            ops: Vec::with_capacity(room.ops),
            uses: Vec::with_capacity(room.uses),
            parents: vec![ROOT_SCOPE],
        }
    }

    /// Room for a graph like this one. A huge one says little about the next.
    pub fn room(&self) -> Room {
        let [values, ops, uses] =
            [self.values.len(), self.ops.len(), self.uses.len()].map(|n| n.min(512));
        Room { values, ops, uses }
    }

    pub fn add_scope(&mut self, parent: ScopeId) -> ScopeId {
        self.parents.push(parent);
        self.parents.len() - 1
    }

    /// The innermost scope that contains both.
    pub fn common_scope(&self, mut a: ScopeId, mut b: ScopeId) -> ScopeId {
        while a != b {
            (a, b) = (a.min(b), self.parents[a.max(b)]);
        }
        a
    }

    /// Adds a value that no recorded operator made.
    pub fn add_input(&mut self, bytes: u64) -> ValueId {
        self.values.push(Value { bytes, ..Value::default() });
        self.values.len() - 1
    }

    /// Adds an operator, which needs its inputs. It counts as needed until [`Self::release_op`].
    pub fn add_op(&mut self, inputs: &[ValueId], scope: ScopeId, sequence: u64) -> OpId {
        let (op, first) = (self.ops.len(), self.uses.len());
        for &value in inputs {
            if scope != ROOT_SCOPE {
                self.note_crossing(value, scope);
            }
            self.values[value].needs += 1;
            let previous = self.values[value].last_use.replace(self.uses.len());
            self.uses.push(Use { value, op, previous });
        }
        self.ops.push(Op {
            scope,
            sequence,
            needs: 1,
            uses: first..self.uses.len(),
            ..Op::default()
        });
        op
    }

    fn note_crossing(&mut self, value: ValueId, into: ScopeId) {
        let Some(producer) = self.values[value].producer else { return };
        let around = self.common_scope(self.ops[producer].scope, into);
        if around != into {
            let anchor = self.values[value].anchor;
            self.values[value].anchor =
                Some(anchor.map_or(around, |a| self.common_scope(a, around)));
        }
    }

    /// Adds the next result of an operator, with one need. Its results must be added in a row.
    pub fn add_output(&mut self, op: OpId, bytes: u64) -> ValueId {
        let value = self.values.len();
        self.values.push(Value { producer: Some(op), bytes, needs: 1, ..Value::default() });
        let op = &mut self.ops[op];
        op.outputs = if op.outputs.is_empty() { value } else { op.outputs.start }..value + 1;
        op.needs += 1;
        value
    }

    pub fn inputs(&self, op: OpId) -> impl Iterator<Item = ValueId> + '_ {
        self.uses[self.ops[op].uses.clone()].iter().map(|used| used.value)
    }

    /// The operators that read a value, newest first, once for each time that they do.
    pub fn consumers(&self, value: ValueId) -> impl Iterator<Item = OpId> + '_ {
        std::iter::successors(self.values[value].last_use, |&used| self.uses[used].previous)
            .map(|used| self.uses[used].op)
    }

    pub fn release(&mut self, value: ValueId, mut unneeded: impl FnMut(Unneeded)) {
        if let Some(op) = self.release_one(value, &mut unneeded) {
            self.release_op(op, unneeded);
        }
    }

    /// Takes one need from an operator, and follows what that frees without recursion.
    pub fn release_op(&mut self, op: OpId, mut unneeded: impl FnMut(Unneeded)) {
        let mut pending = SmallVec::<[OpId; 8]>::from_elem(op, 1);
        while let Some(op) = pending.pop() {
            self.ops[op].needs -= 1;
            if self.ops[op].needs == 0 {
                unneeded(Unneeded::Op(op));
                for used in self.ops[op].uses.clone() {
                    pending.extend(self.release_one(self.uses[used].value, &mut unneeded));
                }
            }
        }
    }

    /// Takes one need from a value. If that was the last, returns the producer, which loses one.
    fn release_one(&mut self, id: ValueId, unneeded: &mut impl FnMut(Unneeded)) -> Option<OpId> {
        let value = &mut self.values[id];
        value.needs -= 1;
        if value.needs > 0 {
            return None;
        }
        unneeded(Unneeded::Value(id));
        value.producer
    }

    /// Makes a needed value one that is held rather than recomputed.
    pub fn sever(&mut self, value: ValueId, unneeded: impl FnMut(Unneeded)) {
        if let Some(op) = self.values[value].producer.take() {
            self.release_op(op, unneeded);
        }
    }
}
