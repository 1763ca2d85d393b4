//! Values and operators, with the reference counts that say which are still needed.
//!
//! A value is *needed* while autograd has saved it, the program may use it, or a needed operator
//! reads it. An operator is needed while one of its results is. A value with no producer cannot be
//! recomputed, so it has to be held while it is needed.

use std::ops::{Index, Range};

use cranelift_entity::{Keys, PrimaryMap};
use smallvec::SmallVec;

use super::ids::{OpId, ScopeId, ValueId};
use super::scopes::Scopes;

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub producer: Option<OpId>,
    pub bytes: u64,
    /// If its operator works in place: the value that was in its storage before.
    pub overwrites: Option<ValueId>,
    /// While autograd has it saved: the innermost scope around all that saved it.
    pub saved_in: Option<ScopeId>,
    /// If it is the input of a nested checkpoint: the scope around that checkpoint.
    pub anchor: Option<ScopeId>,
    references: u32,
    last_use: Option<u32>,
}

impl Value {
    pub fn is_needed(&self) -> bool {
        self.references > 0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Op {
    pub scope: ScopeId,
    /// Autograd's next sequence number when it ran. Backward runs in falling order of these.
    pub sequence: u64,
    /// In picoseconds.
    pub cost: u64,
    /// Bytes that its kernel uses besides its inputs and results.
    pub workspace: u64,
    references: u32,
    outputs: Range<u32>,
    uses: Range<u32>,
}

impl Op {
    pub fn is_needed(&self) -> bool {
        self.references > 0
    }

    pub fn outputs(&self) -> impl Iterator<Item = ValueId> + use<> {
        self.outputs.clone().map(ValueId::from_u32)
    }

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
    previous: Option<u32>,
}

/// Something that has just stopped being needed.
pub enum Unneeded {
    Value(ValueId),
    Op(OpId),
}

/// How much a graph can take before it has to grow.
#[derive(Clone, Copy, Default)]
pub struct Capacity {
    pub values: usize,
    pub ops: usize,
    uses: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    values: PrimaryMap<ValueId, Value>,
    ops: PrimaryMap<OpId, Op>,
    uses: Vec<Use>,
    pub scopes: Scopes,
}

impl Graph {
    pub fn with_capacity(capacity: Capacity) -> Self {
        Self {
            values: PrimaryMap::with_capacity(capacity.values),
            ops: PrimaryMap::with_capacity(capacity.ops),
            uses: Vec::with_capacity(capacity.uses),
            scopes: Scopes::default(),
        }
    }

    /// Enough for a graph like this one. A huge one says little about the next.
    pub fn capacity(&self) -> Capacity {
        let [values, ops, uses] =
            [self.values.len(), self.ops.len(), self.uses.len()].map(|n| n.min(512));
        Capacity { values, ops, uses }
    }

    pub fn values(&self) -> Keys<ValueId> {
        self.values.keys()
    }

    pub fn ops(&self) -> Keys<OpId> {
        self.ops.keys()
    }

    pub fn inputs(&self, op: OpId) -> impl Iterator<Item = ValueId> + '_ {
        let uses = &self.ops[op].uses;
        self.uses[uses.start as usize..uses.end as usize].iter().map(|used| used.value)
    }

    /// The operators that read a value, newest first, once for each time that they do.
    pub fn consumers(&self, value: ValueId) -> impl Iterator<Item = OpId> + '_ {
        let at = |used: u32| &self.uses[used as usize];
        std::iter::successors(self.values[value].last_use, move |&used| at(used).previous)
            .map(move |used| at(used).op)
    }

    /// The results of an operator that could be recomputed, and are needed.
    pub fn products(&self, op: OpId) -> impl Iterator<Item = ValueId> + '_ {
        self[op]
            .outputs()
            .filter(|&value| self[value].producer.is_some() && self[value].is_needed())
    }

    /// Whether nothing but autograd needs a value.
    pub fn is_only_saved(&self, value: ValueId) -> bool {
        self[value].saved_in.is_some() && self[value].references == 1
    }

    /// Whether an operator has been added and not yet released.
    pub fn is_running(&self, op: OpId) -> bool {
        self[op].references as usize > self.products(op).count()
    }

    /// Adds a value that no recorded operator made.
    pub fn add_input(&mut self, bytes: u64) -> ValueId {
        self.values.push(Value { bytes, ..Value::default() })
    }

    /// Adds an operator, which needs its inputs. It counts as needed until [`Self::release_op`].
    pub fn add_op(&mut self, inputs: &[ValueId], scope: ScopeId, sequence: u64) -> OpId {
        let (op, first) = (self.ops.next_key(), self.uses.len() as u32);
        for &value in inputs {
            if scope != ScopeId::ROOT {
                self.note_crossing(value, scope);
            }
            self.values[value].references += 1;
            let previous = self.values[value].last_use.replace(self.uses.len() as u32);
            self.uses.push(Use { value, op, previous });
        }
        let uses = first..self.uses.len() as u32;
        self.ops.push(Op { scope, sequence, references: 1, uses, ..Op::default() })
    }

    fn note_crossing(&mut self, value: ValueId, into: ScopeId) {
        let Some(producer) = self.values[value].producer else { return };
        let around = self.scopes.common(self.ops[producer].scope, into);
        if around != into {
            let anchor = &mut self.values[value].anchor;
            *anchor = Some(anchor.map_or(around, |anchor| self.scopes.common(anchor, around)));
        }
    }

    /// Adds the next result of an operator, with one reference. Its results must be added in a row.
    pub fn add_output(&mut self, op: OpId, bytes: u64, overwrites: Option<ValueId>) -> ValueId {
        let value =
            Value { producer: Some(op), bytes, overwrites, references: 1, ..Value::default() };
        let (value, op) = (self.values.push(value), &mut self.ops[op]);
        let number = value.as_u32();
        op.outputs = if op.outputs.is_empty() { number } else { op.outputs.start }..number + 1;
        op.references += 1;
        value
    }

    pub fn set_cost(&mut self, op: OpId, cost: u64, workspace: u64) {
        (self.ops[op].cost, self.ops[op].workspace) = (cost, workspace);
    }

    /// Adds a reference to a value that is needed already.
    pub fn retain(&mut self, value: ValueId) {
        self.values[value].references += 1;
    }

    /// Autograd has saved a value. All that save it have one reference together.
    pub fn save(&mut self, value: ValueId, scope: ScopeId) {
        let value = &mut self.values[value];
        value.references += u32::from(value.saved_in.is_none());
        value.saved_in =
            Some(value.saved_in.map_or(scope, |other| self.scopes.common(other, scope)));
    }

    /// The last node that saved a value is gone.
    pub fn unsave(&mut self, value: ValueId, unneeded: impl FnMut(Unneeded)) {
        if self.values[value].saved_in.take().is_some() {
            self.release(value, unneeded);
        }
    }

    pub fn release(&mut self, value: ValueId, mut unneeded: impl FnMut(Unneeded)) {
        if let Some(op) = self.release_one(value, &mut unneeded) {
            self.release_op(op, unneeded);
        }
    }

    /// Takes one reference from an operator, and follows what that frees without recursion.
    pub fn release_op(&mut self, op: OpId, mut unneeded: impl FnMut(Unneeded)) {
        let mut pending = SmallVec::<[OpId; 8]>::new();
        let mut next = Some(op);
        while let Some(op) = next.take().or_else(|| pending.pop()) {
            self.ops[op].references -= 1;
            if self.ops[op].references == 0 {
                unneeded(Unneeded::Op(op));
                for used in self.ops[op].uses.clone() {
                    if let Some(producer) =
                        self.release_one(self.uses[used as usize].value, &mut unneeded)
                    {
                        pending.push(producer);
                    }
                }
            }
        }
    }

    /// Takes one reference from a value. If that was the last, returns the producer, which loses one.
    fn release_one(&mut self, id: ValueId, unneeded: &mut impl FnMut(Unneeded)) -> Option<OpId> {
        let value = &mut self.values[id];
        value.references -= 1;
        if value.references > 0 {
            return None;
        }
        unneeded(Unneeded::Value(id));
        value.producer
    }

    /// Detaches a needed value from its producer, so that it is held rather than recomputed.
    pub fn detach(&mut self, value: ValueId, unneeded: impl FnMut(Unneeded)) {
        if let Some(op) = self.values[value].producer.take() {
            self.release_op(op, unneeded);
        }
    }
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, value: ValueId) -> &Value {
        &self.values[value]
    }
}

impl Index<OpId> for Graph {
    type Output = Op;

    fn index(&self, op: OpId) -> &Op {
        &self.ops[op]
    }
}
