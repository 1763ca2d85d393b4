//! Keeps what CUDA's allocator reserves near the budgets that are on its device.
//!
//! Held values lie scattered, so what is freed between them is of no use to a larger request. Before the
//! allocator takes more memory for one, values that only a tape has are moved out of its way.

use std::cell::Cell;
use std::sync::Arc;

use remat_plan::Evictor;
use remat_plan::clearing::{self, Clearing, Content, Piece, Preference};
use remat_plan::graph::{Graph, ValueId};
use rustc_hash::FxHashMap;

use super::execute::settle_evictions;
use crate::budget::Reservation;
use crate::lock;
use crate::sys::{self, Block, Device, Request, Spare, Stream};
use crate::tape::{Tape, with_budgets};

/// A block is huge from this share of a budget on, within these bounds.
const HUGE_SHARE: u64 = 8;
const LEAST_HUGE_BYTES: u64 = 32 << 20;
const ALWAYS_HUGE_BYTES: u64 = 2 << 30;
/// Beside a result of this size, any block may be in the way, and a step is so long that moves cost little.
const GIANT_BYTES: u64 = 4 << 30;
/// The search for a block in the right place ends after so many.
const MOST_OFFERS: u64 = 256;
/// So often, values are evicted to spare the allocator a flush, or this share more than it should reserve.
const MOST_EVICTIONS: usize = 3;
const EXCESS_SHARE: u64 = 20;
/// This share of a budget stays free on the device.
const SPARE_SHARE: u64 = 128;
/// The allocator keeps blocks up to this size in segments of their own.
const LARGEST_SMALL_BYTES: u64 = 1 << 20;
/// An expandable segment grows by pages of this size.
const PAGE_BYTES: u64 = 20 << 20;
/// Stands for the address of a fixed segment that is yet to be made.
const NEW_SEGMENT: u64 = 0;

/// By the address of its block.
type Movables = FxHashMap<u64, (Arc<Tape>, ValueId)>;

struct Chosen {
    clearing: Clearing,
    layout: Vec<Piece>,
    movables: Movables,
}

thread_local!(static IS_NEXT_LASTING: Cell<bool> = const { Cell::new(false) });

// Where this thread has last put a block that was neither huge nor lasting.
thread_local!(static LAST_COMMON: Cell<u64> = const { Cell::new(0) });

/// While it lives, this thread's next large block is one that the program is likely to keep for long.
pub(crate) struct Lasting(());

impl Lasting {
    pub fn expect() -> Self {
        IS_NEXT_LASTING.set(true);
        Self(())
    }
}

impl Drop for Lasting {
    fn drop(&mut self) {
        IS_NEXT_LASTING.set(false);
    }
}

/// The allocator has no free block for a request.
pub(crate) fn before_growth(request: &Request) -> Option<()> {
    let (stream, device) = (request.stream(), request.stream().device);
    let Reservation { allowance, excess, most, .. } = reservation(device)?;
    if allowance >= request.bytes {
        return None;
    }
    // Small blocks, and those that are allocated under a lock, need some of the device too.
    let spare = (most / SPARE_SHARE).max(PAGE_BYTES);
    let free = device.room()?.saturating_sub(device.cached_bytes()).saturating_sub(spare);
    let free = free.min((allowance + most / EXCESS_SHARE).saturating_sub(excess));
    let choose = || choose(request, allowance.min(free), Preference::FewestBytesMoved);
    let mut chosen = choose()?;
    // Evicting costs less than a flush, which waits for the device and leaves gaps that no block can span.
    for round in 0..=MOST_EVICTIONS {
        let Some(missing @ 1..) = chosen.clearing.growth.checked_sub(free) else { break };
        with_evictors(stream, |graph, evictor| match round {
            0 => evictor.finish_departures(graph, true),
            _ => evictor.evict(graph, missing),
        });
        chosen = choose()?;
    }
    clear(request, &chosen)
}

/// A block that the program has cannot be moved, and splits any range that it lies in. So those that it
/// keeps for long, and huge ones, are put together at the low end.
pub(crate) fn place(request: &Request) -> Option<Spare> {
    let (bytes, is_lasting) = (request.bytes, IS_NEXT_LASTING.take());
    let Reservation { allowance, most, will_fill, largest, .. } = (is_lasting
        || bytes >= LEAST_HUGE_BYTES)
        .then(|| reservation(request.stream().device))??;
    let is_huge = bytes >= (most / HUGE_SHARE).min(ALWAYS_HUGE_BYTES);
    if !will_fill || !(is_lasting || is_huge || largest >= GIANT_BYTES) {
        return None;
    }
    // Listing the blocks takes long, and most of these are temporaries that follow each other in one place.
    let is_common = !is_lasting && !is_huge;
    let is_near = |spare: &Spare| spare.address().abs_diff(LAST_COMMON.get()) < largest / 2;
    if let Some(spare) = is_common.then(|| request.take(bytes, false)).flatten().filter(is_near) {
        return Some(spare);
    }
    let chosen = choose(request, allowance, Preference::Lowest)?;
    if is_common {
        LAST_COMMON.set(chosen.clearing.range.start);
    }
    if chosen.clearing.growth > allowance || chosen.clearing.range.start == NEW_SEGMENT {
        return None;
    }
    clear(request, &chosen)?;
    take_where((request, &chosen.layout), bytes, &mut Vec::new(), |at| {
        chosen.clearing.range.contains(&at)
    })
}

/// That of the roomiest budget on a device. `None` if nothing is to be moved now.
fn reservation(device: Device) -> Option<Reservation> {
    if !lock::is_none_held() || sys::is_capturing() {
        return None;
    }
    let of_each = with_budgets(None).filter_map(|tape| {
        let state = tape.lock();
        state.budget.as_ref()?.reservation(device, &state.planner.evictor)
    });
    of_each.max_by_key(|it| it.allowance)
}

/// Has the budgets on a stream let go of values. A replay has been planned on those that are there.
fn with_evictors(stream: Stream, mut plan: impl FnMut(&Graph, &mut Evictor)) {
    for tape in with_budgets(None) {
        let mut state = tape.lock();
        let is_free = state.streams.of(stream.device) == Some(stream) && state.turn.owner.is_none();
        if let Some((_, graph, evictor)) = state.budgeted().filter(|_| is_free) {
            plan(graph, evictor);
            settle_evictions(&mut state);
        }
    }
}

fn choose(request: &Request, allowance: u64, preference: Preference) -> Option<Chosen> {
    // A value that has been sent off cannot move, but it can go.
    with_evictors(request.stream(), |graph, evictor| evictor.finish_departures(graph, false));
    let movables = movables_on(request.stream());
    let layout = pieces_of(&request.blocks(), &movables);
    let clearing = clearing::choose(&layout, request.bytes, allowance, preference)?;
    Some(Chosen { clearing, layout, movables })
}

fn movables_on(stream: Stream) -> Movables {
    let mut movables = Movables::default();
    for tape in with_budgets(None) {
        let state = tape.lock();
        if state.streams.of(stream.device) != Some(stream) {
            continue;
        }
        // No other stream is writing to these, and no code counts on their addresses.
        let may_move = |&it: &ValueId| {
            state.graph[it].bytes > LARGEST_SMALL_BYTES
                && (state.graph[it].producer.is_some() || state.notes[it].may_move)
        };
        movables.extend(state.graph.values().filter(may_move).filter_map(|value| {
            Some((state.places.resident(value)?.movable_block()?, (tape.clone(), value)))
        }));
    }
    movables
}

fn pieces_of(blocks: &[Block], movables: &Movables) -> Vec<Piece> {
    // The last of the expandable segments is the one that grows.
    let (expandable, fixed): (Vec<&Block>, Vec<_>) = blocks.iter().partition(|it| it.is_expandable);
    let empty = |address, content| Piece { address, bytes: 0, content };
    let mut pieces = Vec::new();
    for &&Block { address, bytes, is_free, begins_segment, .. } in fixed.iter().chain(&expandable) {
        pieces.extend(begins_segment.then(|| empty(address, Content::Fixed)));
        let content = match is_free {
            true => Content::Hole,
            false if movables.contains_key(&address) => Content::Movable,
            false => Content::Fixed,
        };
        pieces.push(Piece { address, bytes, content });
    }
    match (expandable.last(), pieces.last_mut()) {
        (Some(last), Some(piece)) if last.is_free => piece.content = Content::End,
        (Some(last), _) => pieces.push(empty(last.address + last.bytes, Content::End)),
        (None, _) => pieces.extend([Content::Fixed, Content::End].map(|it| empty(NEW_SEGMENT, it))),
    }
    pieces
}

/// If another thread gets in the way, this stops, and the allocator does as it would have.
fn clear(request: &Request, Chosen { clearing, layout, movables }: &Chosen) -> Option<()> {
    let mut in_range = Vec::new();
    for address in &clearing.leavers {
        let (tape, value) = &movables[address];
        let bytes = tape.lock().places.resident(*value)?.bytes();
        let is_outside = |at| !clearing.range.contains(&at);
        let mut spare = take_where((request, layout), bytes, &mut in_range, is_outside)?;
        tape.lock().relocate(*value, *address, request, &mut spare).then_some(())?;
        in_range.push(spare);
    }
    Some(())
}

/// The allocator offers another hole only while those that have been `refused` are filled.
fn take_where(
    (request, layout): (&Request, &[Piece]),
    bytes: u64,
    refused: &mut Vec<Spare>,
    is_right: impl Fn(u64) -> bool,
) -> Option<Spare> {
    // Each offer but the last must come from the cache.
    let offers = request.stream().device.cached_bytes() / bytes + 1;
    for _ in 0..offers.min(MOST_OFFERS) {
        let spare = request.take(bytes, true)?;
        if is_right(spare.address()) {
            return Some(spare);
        }
        let is_there = |it: &&Piece| it.content == Content::Hole && it.address == spare.address();
        // A hole that moves have changed is filled bit by bit.
        refused.push(match layout.iter().find(is_there) {
            Some(hole) => {
                drop(spare);
                request.take(hole.bytes, false)?
            }
            None => spare,
        });
    }
    None
}
