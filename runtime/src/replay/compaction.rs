//! Keeps what CUDA's allocator reserves near the budgets that are on its device.
//!
//! Held values lie scattered, so what is freed between them is of no use to a larger request. Before the
//! allocator takes more memory for one, values that only a tape has are moved out of its way.

use std::cell::Cell;
use std::ops::Range;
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
/// The search for a block in the right place ends after so many.
const MOST_OFFERS: u64 = 256;
/// So often, values are evicted to spare the allocator a flush, or this share more than it should reserve.
const EXCESS_SHARE: u64 = 20;
const MOST_EVICTIONS: usize = 3;
/// An expandable segment grows by pages of this size.
const PAGE_BYTES: u64 = 20 << 20;
/// Stands for the address of a fixed segment that is yet to be made.
const NEW_SEGMENT: u64 = 0;

/// By the address of its block.
type Movables = FxHashMap<u64, (Arc<Tape>, ValueId)>;

thread_local!(static IS_NEXT_LASTING: Cell<bool> = const { Cell::new(false) });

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
pub(crate) fn before_growth(request: &Request) -> Option<Range<u64>> {
    let (stream, device) = (request.stream(), request.stream().device);
    let Reservation { allowance, most, .. } = reservation(device)?;
    if allowance >= request.bytes {
        return None;
    }
    let free = device.room()?.saturating_sub(device.cached_bytes()).saturating_sub(PAGE_BYTES);
    let free = free.min(allowance + most / EXCESS_SHARE);
    let choose = || choose(request, allowance.min(free), Preference::FewestBytesMoved);
    let mut chosen = choose()?;
    // Evicting costs less than a flush, which waits for the device and leaves gaps that no block can span.
    for round in 0..=MOST_EVICTIONS {
        let Some(missing @ 1..) = chosen.0.growth.checked_sub(free) else { break };
        with_evictors(stream, |graph, evictor| match round {
            0 => evictor.finish_departures(graph, true),
            _ => evictor.evict(graph, missing),
        });
        chosen = choose()?;
    }
    clear(request, chosen)
}

/// A block that the program has cannot be moved, and splits any range that it lies in. So those that it
/// keeps for long, and huge ones, are put together at the low end.
pub(crate) fn place(request: &Request) -> Option<Spare> {
    let (bytes, is_lasting) = (request.bytes, IS_NEXT_LASTING.take());
    let Reservation { allowance, most, will_fill } =
        (is_lasting || bytes >= LEAST_HUGE_BYTES)
            .then(|| reservation(request.stream().device))??;
    if !will_fill || !(is_lasting || bytes >= (most / HUGE_SHARE).min(ALWAYS_HUGE_BYTES)) {
        return None;
    }
    let chosen = choose(request, allowance, Preference::Lowest)?;
    if chosen.0.growth > allowance || chosen.0.range.start == NEW_SEGMENT {
        return None;
    }
    let range = clear(request, chosen)?;
    take_where(request, bytes, &mut Vec::new(), |address| range.contains(&address))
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

fn choose(
    request: &Request,
    allowance: u64,
    preference: Preference,
) -> Option<(Clearing, Movables)> {
    // A value that has been sent off cannot move, but it can go.
    with_evictors(request.stream(), |graph, evictor| evictor.finish_departures(graph, false));
    let movables = movables_on(request.stream());
    let pieces = pieces_of(&request.blocks(), &movables);
    let chosen = clearing::choose(&pieces, request.bytes, allowance, preference);
    if std::env::var_os("DBG").is_some() {
        let text: Vec<String> = pieces
            .iter()
            .map(|p| {
                format!(
                    "{}{}{}",
                    if chosen.as_ref().is_some_and(|c| c.range.contains(&p.address)) {
                        "*"
                    } else {
                        ""
                    },
                    match p.content {
                        Content::Hole => "_",
                        Content::Movable => "m",
                        Content::Fixed => "F",
                        Content::End => "E",
                    },
                    p.bytes >> 20
                )
            })
            .collect();
        eprintln!(
            "MISS {} allow {} growth {:?} : {}",
            request.bytes >> 20,
            allowance >> 20,
            chosen.as_ref().map(|c| c.growth >> 20),
            text.join(" ")
        );
    }
    Some((chosen?, movables))
}

fn movables_on(stream: Stream) -> Movables {
    let mut movables = Movables::default();
    for tape in with_budgets(None) {
        let state = tape.lock();
        if state.streams.of(stream.device) != Some(stream) {
            continue;
        }
        // No other stream is writing to these, and no code counts on their addresses.
        let may_move =
            |&it: &ValueId| state.graph[it].producer.is_some() || state.notes[it].may_move;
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

/// Returns the range that is now free. If another thread gets in the way, the allocator does as it would have.
fn clear(request: &Request, (clearing, movables): (Clearing, Movables)) -> Option<Range<u64>> {
    let (Clearing { range, leavers, .. }, mut in_range) = (clearing, Vec::new());
    for address in leavers {
        let (tape, value) = &movables[&address];
        let bytes = tape.lock().places.resident(*value)?.bytes();
        let mut spare = take_where(request, bytes, &mut in_range, |at| !range.contains(&at))?;
        if !tape.lock().relocate(*value, address, request, &mut spare) {
            return None;
        }
        in_range.push(spare);
    }
    Some(range)
}

/// The allocator offers another block only while those that have been `refused` are kept.
fn take_where(
    request: &Request,
    bytes: u64,
    refused: &mut Vec<Spare>,
    is_right: impl Fn(u64) -> bool,
) -> Option<Spare> {
    // Each offer but the last must come from the cache.
    let offers = request.stream().device.cached_bytes() / bytes + 1;
    for _ in 0..offers.min(MOST_OFFERS) {
        let spare = request.take(bytes)?;
        if is_right(spare.address()) {
            return Some(spare);
        }
        refused.push(spare);
    }
    None
}
