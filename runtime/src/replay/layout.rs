//! The blocks of CUDA's allocator that could serve a request, and the values among them that can make way.

use std::sync::Arc;

use remat_plan::clearing::{self, Clearing, Content, Piece, Preference};
use remat_plan::graph::ValueId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::execute::settle_evictions;
use crate::sys::{Block, Request, Spare, Stream};
use crate::tape::{State, Tape, with_budgets};

/// The allocator keeps blocks up to this size in segments of their own.
pub(super) const LARGEST_SMALL_BYTES: u64 = 1 << 20;
/// The search for a block in the right place ends after so many.
const MOST_OFFERS: u64 = 256;
/// Stands for the address of a fixed segment that is yet to be made.
const NEW_SEGMENT: u64 = 0;

struct Movable {
    tape: Arc<Tape>,
    value: ValueId,
    price: Option<f64>,
}

/// By the address of its block.
type Movables = FxHashMap<u64, Movable>;

pub(super) struct Layout<'a> {
    request: &'a Request,
    pieces: Vec<Piece>,
    movables: Movables,
}

impl<'a> Layout<'a> {
    /// If memory `is_short`, values may be dropped too, and copies to and from the host are waited for.
    pub fn read(request: &'a Request, is_short: bool) -> Self {
        let mut movables = Movables::default();
        for tape in with_budgets(None) {
            add_movables(&mut movables, &tape, request.stream(), is_short);
        }
        Self { request, pieces: pieces_of(&request.blocks(), &movables, request.bytes), movables }
    }

    pub fn choose(&self, allowance: u64, preference: Preference) -> Option<Clearing> {
        clearing::choose(&self.pieces, self.request.bytes, allowance, preference)
    }

    /// Whether it lies in a segment that exists, which need not grow by more than `allowance`.
    pub fn is_within(&self, clearing: &Clearing, allowance: u64) -> bool {
        clearing.growth <= allowance && clearing.range.start != NEW_SEGMENT
    }

    /// The bytes of the block that lies just below it, if that cannot move.
    pub fn fixed_below(&self, clearing: &Clearing) -> u64 {
        let is_below = |it: &&Piece| it.bytes > 0 && it.address + it.bytes == clearing.range.start;
        self.pieces
            .iter()
            .find(is_below)
            .filter(|it| it.content == Content::Fixed)
            .map_or(0, |it| it.bytes)
    }

    /// The bytes between it and the end of its segment.
    pub fn above(&self, Clearing { range, .. }: &Clearing) -> u64 {
        let pieces = self.pieces.iter().skip_while(|it| it.address != range.end);
        pieces.take_while(|it| it.bytes > 0).map(|it| it.bytes).sum()
    }

    /// If it begins with a hole: what it has beyond the request, once it has grown by all of `allowance`.
    pub fn slack(&self, Clearing { range, .. }: &Clearing, allowance: u64) -> u64 {
        let bytes = match self.pieces.iter().rfind(|it| it.address == range.start) {
            Some(Piece { content: Content::End, bytes, .. }) => bytes + allowance,
            Some(Piece { content: Content::Hole, .. }) => range.end - range.start,
            _ => 0,
        };
        bytes.saturating_sub(self.request.bytes)
    }

    /// If another thread gets in the way, this stops, and the allocator does as it would have.
    pub fn clear(&self, Clearing { range, leavers, dropped, .. }: &Clearing) -> Option<()> {
        let mut in_range = Vec::new();
        for address in leavers {
            let Movable { tape, value, .. } = &self.movables[address];
            let bytes = tape.lock().places.resident(*value)?.bytes();
            let mut spare = self.search(bytes, &mut in_range, |at| !range.contains(&at))?;
            tape.lock().relocate(*value, *address, self.request, &mut spare).then_some(())?;
            in_range.push(spare);
        }
        for Movable { tape, value, .. } in dropped.iter().map(|it| &self.movables[it]) {
            let mut state = tape.lock();
            let is_busy = busy_values(&state).contains(value);
            let (_, graph, evictor) = state.budgeted().filter(|_| !is_busy)?;
            evictor.drop_value(graph, *value);
            settle_evictions(&mut state);
        }
        Some(())
    }

    /// A block at an address that `is_right`.
    pub fn take(&self, bytes: u64, is_right: impl Fn(u64) -> bool) -> Option<Spare> {
        self.search(bytes, &mut Vec::new(), is_right)
    }

    /// The allocator offers another hole only while those that have been `refused` are filled.
    fn search(
        &self,
        bytes: u64,
        refused: &mut Vec<Spare>,
        is_right: impl Fn(u64) -> bool,
    ) -> Option<Spare> {
        let Self { request, pieces, .. } = self;
        // Each offer but the last must come from the cache.
        let offers = request.stream().device.cached_bytes() / bytes + 1;
        for _ in 0..offers.min(MOST_OFFERS) {
            let spare = request.take(bytes, true)?;
            if is_right(spare.address()) {
                return Some(spare);
            }
            let is_there =
                |it: &&Piece| it.content == Content::Hole && it.address == spare.address();
            // A hole that moves have changed is filled bit by bit.
            refused.push(match pieces.iter().find(is_there) {
                Some(hole) => {
                    drop(spare);
                    request.take(hole.bytes, false)?
                }
                None => spare,
            });
        }
        None
    }
}

fn add_movables(movables: &mut Movables, tape: &Arc<Tape>, stream: Stream, is_short: bool) {
    let mut locked = tape.lock();
    if locked.streams.of(stream.device) != Some(stream) {
        return;
    }
    // A value that is on its way out or back cannot move.
    if locked.turn.owner.is_none()
        && let Some((_, graph, evictor)) = locked.budgeted()
    {
        evictor.finish_transfers(graph, is_short);
        settle_evictions(&mut locked);
    }
    let State { graph, notes, places, planner, .. } = &*locked;
    let busy = if is_short { busy_values(&locked) } else { FxHashSet::default() };
    // No other stream is writing to these, and no code counts on their addresses.
    let may_move = |&it: &ValueId| {
        graph[it].bytes > LARGEST_SMALL_BYTES
            && (graph[it].producer.is_some() || notes[it].may_move)
    };
    movables.extend(graph.values().filter(may_move).filter_map(|value| {
        let address = places.resident(value)?.movable_block()?;
        let may_drop = is_short && !busy.contains(&value);
        let price = may_drop.then(|| planner.evictor.price(graph, value)).flatten();
        Some((address, Movable { tape: tape.clone(), value, price }))
    }));
}

/// Those that a replay in progress counts on.
fn busy_values(state: &State) -> FxHashSet<ValueId> {
    state.turn.schedule.iter().flat_map(|action| action.values(&state.graph)).collect()
}

fn pieces_of(blocks: &[Block], movables: &Movables, wanted: u64) -> Vec<Piece> {
    let (expandable, fixed): (Vec<&Block>, Vec<_>) = blocks.iter().partition(|it| it.is_expandable);
    // The allocator grows into the lowest unmapped range that is large enough.
    let has_room = |pair: &&[&Block]| {
        let used = if pair[0].is_free { 0 } else { pair[0].bytes };
        let free = if pair[1].is_free { pair[1].bytes } else { 0 };
        pair[1].begins_segment && pair[1].address + free - (pair[0].address + used) >= wanted
    };
    let growing = expandable.windows(2).find(has_room).map(|it| &it[0]).or(expandable.last());
    let empty = |address, content| Piece { address, bytes: 0, content };
    let mut pieces = Vec::new();
    for &&Block { address, bytes, is_free, begins_segment, .. } in fixed.iter().chain(&expandable) {
        let grows = growing.is_some_and(|it| it.address == address);
        pieces.extend(begins_segment.then(|| empty(address, Content::Fixed)));
        let content = match is_free {
            true if grows => Content::End,
            true => Content::Hole,
            false => movables.get(&address).map_or(Content::Fixed, |it| Content::Movable(it.price)),
        };
        pieces.push(Piece { address, bytes, content });
        pieces.extend((grows && !is_free).then(|| empty(address + bytes, Content::End)));
    }
    if growing.is_none() {
        pieces.extend([Content::Fixed, Content::End].map(|it| empty(NEW_SEGMENT, it)));
    }
    pieces
}
