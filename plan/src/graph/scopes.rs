//! How the checkpoints of one graph nest.

use cranelift_entity::EntityRef;

use super::ids::ScopeId;

#[derive(Clone, Copy, Debug)]
struct Scope {
    parent: ScopeId,
    depth: u32,
    /// The scopes inside it are those that follow it, up to this number.
    end: usize,
}

const ROOT: Scope = Scope { parent: ScopeId::ROOT, depth: 0, end: usize::MAX };

/// All but the root, in the order that they were entered.
#[derive(Clone, Debug, Default)]
pub struct Scopes(Vec<Scope>);

impl Scopes {
    fn get(&self, id: ScopeId) -> Scope {
        id.index().checked_sub(1).map_or(ROOT, |index| self.0[index])
    }

    /// Enters a scope, which shows that any earlier ones inside `parent` have ended.
    pub fn add(&mut self, parent: ScopeId) -> ScopeId {
        let (new, mut ended) = (self.0.len() + 1, ScopeId::new(self.0.len()));
        while ended > parent {
            self.0[ended.index() - 1].end = new;
            ended = self.get(ended).parent;
        }
        self.0.push(Scope { parent, depth: self.get(parent).depth + 1, end: usize::MAX });
        ScopeId::new(new)
    }

    pub fn are_nested(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn encloses(&self, outer: ScopeId, inner: ScopeId) -> bool {
        outer <= inner && inner.index() < self.get(outer).end
    }

    /// The innermost scope that encloses both.
    pub fn common(&self, a: ScopeId, b: ScopeId) -> ScopeId {
        let (mut outer, other) =
            if self.get(a).depth <= self.get(b).depth { (a, b) } else { (b, a) };
        while !self.encloses(outer, other) {
            outer = self.get(outer).parent;
        }
        outer
    }
}
