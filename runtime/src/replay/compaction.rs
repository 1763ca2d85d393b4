//! Keeps what CUDA's allocator reserves near the budgets that are on its device.
//!
//! Held values lie scattered, so what is freed between them is of no use to a larger request. Before the
//! allocator takes more memory for one, values that only a tape has are moved out of its way.

use std::ops::Range;
use std::sync::Arc;

use remat_plan::clearing::{self, Clearing, Content, Piece, Preference};
use remat_plan::graph::ValueId;
use rustc_hash::FxHashMap;

use crate::lock;
use crate::sys::{self, Block, Request, Spare, Stream};
use crate::tape::{Tape, with_budgets};

/// The search for a block in the right place ends after so many.
const MOST_OFFERS: usize = 256;

/// By the address of its block.
type Movables = FxHashMap<u64, (Arc<Tape>, ValueId)>;

pub(crate) fn before_growth(request: &Request) {
    if let Some(allowance) = allowance(request.stream()).filter(|&it| it < request.bytes) {
        clear(request, allowance, Preference::FewestBytesMoved);
    }
}

/// A block that the program keeps cannot be moved, and would split any range that it lay in. So such
/// blocks are put together, at the low end.
pub(crate) fn place_lasting(request: &Request) -> Option<Spare> {
    let range = clear(request, allowance(request.stream())?, Preference::Lowest)?;
    take_where(request, request.bytes, &mut Vec::new(), |address| range.contains(&address))
}

/// How much more the allocator may reserve. `None` if nothing is to be moved now.
fn allowance(stream: Stream) -> Option<u64> {
    if !lock::is_none_held() || sys::is_capturing() {
        return None;
    }
    let unused =
        with_budgets(None).filter_map(|tape| tape.lock().budget_allowance(stream.device)).max()?;
    Some(unused.saturating_sub(stream.device.cached_bytes()))
}

fn movables_on(stream: Stream) -> Movables {
    let mut movables = Movables::default();
    for tape in with_budgets(None) {
        let state = tape.lock();
        if state.streams.of(stream.device) != Some(stream) {
            continue;
        }
        // Nothing on another stream is writing to a value with a producer, and no code counts on its address.
        let made_here = state.graph.values().filter(|&value| state.graph[value].producer.is_some());
        movables.extend(made_here.filter_map(|value| {
            Some((state.places.resident(value)?.movable_block()?, (tape.clone(), value)))
        }));
    }
    movables
}

fn pieces_of(blocks: &[Block], movables: &Movables) -> Vec<Piece> {
    // The last of the expandable segments is the one that grows.
    let (expandable, fixed): (Vec<_>, Vec<_>) = blocks.iter().partition(|it| it.is_expandable);
    let mut pieces = Vec::new();
    for &Block { address, bytes, is_free, begins_segment, .. } in
        fixed.iter().chain(&expandable).copied()
    {
        if begins_segment {
            pieces.push(Piece { address, bytes: 0, content: Content::Fixed });
        }
        let content = match is_free {
            true => Content::Hole,
            false if movables.contains_key(&address) => Content::Movable,
            false => Content::Fixed,
        };
        pieces.push(Piece { address, bytes, content });
    }
    match expandable.last() {
        Some(last) if last.is_free => pieces.last_mut().expect("a piece").content = Content::End,
        Some(last) => pieces.push(Piece {
            address: last.address + last.bytes,
            bytes: 0,
            content: Content::End,
        }),
        // A new segment is at an address of its own.
        None => pieces.extend([Content::Fixed, Content::End].map(|content| Piece {
            address: 0,
            bytes: 0,
            content,
        })),
    }
    pieces
}

/// Returns the range that is now free. If another thread gets in the way, the allocator does as it would have.
fn clear(request: &Request, allowance: u64, preference: Preference) -> Option<Range<u64>> {
    let movables = movables_on(request.stream());
    let pieces = pieces_of(&request.blocks(), &movables);
    let chosen = clearing::choose(&pieces, request.bytes, allowance, preference);
    if std::env::var_os("DBG").is_some() && matches!(preference, Preference::FewestBytesMoved) {
        let first = request.blocks().iter().find(|b| b.is_expandable).map(|b| b.address);
        let text: Vec<String> = pieces
            .iter()
            .skip_while(|p| Some(p.address) != first)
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
            "MISS {} allow {} cached {} : {}",
            request.bytes >> 20,
            allowance >> 20,
            request.stream().device.cached_bytes() >> 20,
            text.join(" ")
        );
    }
    let Clearing { range, leavers } = chosen?;
    let mut in_range = Vec::new();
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
    for _ in 0..MOST_OFFERS {
        let spare = request.take(bytes)?;
        if is_right(spare.address()) {
            return Some(spare);
        }
        refused.push(spare);
    }
    None
}
