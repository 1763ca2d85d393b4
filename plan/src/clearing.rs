//! Chooses a range of an allocator's memory to clear for a request, by moving values into its holes,
//! or else by dropping them.

use std::cmp::Reverse;
use std::ops::Range;

/// A block of the allocator.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub address: u64,
    pub bytes: u64,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Hole,
    /// With what it would cost to have again, if it may be dropped.
    Movable(Option<f64>),
    /// Also stands between two segments, with no bytes.
    Fixed,
    /// The hole where the allocator would grow. It may have no bytes.
    End,
}

#[derive(Debug, PartialEq)]
pub struct Clearing {
    /// No value may move to these addresses.
    pub range: Range<u64>,
    /// The addresses of the values that move out of it, in order, and of those that find no other place.
    pub leavers: Vec<u64>,
    pub dropped: Vec<u64>,
    /// What the allocator has to take from the device.
    pub growth: u64,
}

/// Which of the clearings that need the least new memory, and then drop the least, to take.
#[derive(Clone, Copy)]
pub enum Preference {
    FewestBytesMoved,
    /// The first in the order of the pieces.
    Lowest,
    Highest,
}

/// Makes way for `bytes`. New memory up to `allowance` counts as none.
pub fn choose(
    pieces: &[Piece],
    bytes: u64,
    allowance: u64,
    preference: Preference,
) -> Option<Clearing> {
    let end = pieces.iter().find(|it| it.content == Content::End)?;
    let mut holes = Vec::from_iter(pieces.iter().filter(|it| it.content == Content::Hole));
    holes.sort_by_key(|hole| hole.bytes);
    let mut runs = Vec::from_iter((0..pieces.len()).filter_map(|at| run_of(&pieces[at..], bytes)));
    match preference {
        Preference::Lowest => {}
        Preference::Highest => runs.reverse(),
        // While values move, all of a run counts as allocated. So what it has beyond the request counts too.
        Preference::FewestBytesMoved => runs.sort_by_cached_key(|run| {
            let moved: u64 = values_in(run).map(|it| it.bytes).sum();
            let beyond = run.iter().map(|it| it.bytes).sum::<u64>().saturating_sub(bytes);
            if moved == 0 { 0 } else { moved + 2 * beyond }
        }),
    }

    let (mut best, mut least) = (None, (u64::MAX, 0.0));
    for run in runs {
        let (first, last) = (run[0], run[run.len() - 1]);
        let has_end = last.content == Content::End;
        let range = first.address..(last.address + last.bytes).max(first.address + bytes);
        // The dearest have the first choice of holes, and among equals the largest.
        let mut values = Vec::from_iter(values_in(run));
        values.sort_by_key(|it| Reverse((price_of(it).unwrap_or(f64::MAX).to_bits(), it.bytes)));
        let outside = holes.iter().filter(|hole| !range.contains(&hole.address));
        let mut outside = Vec::from_iter(outside.map(|hole| hole.bytes));
        let room_at_end = if has_end { 0 } else { end.bytes.saturating_add(allowance) };
        let (mut leavers, mut dropped, mut at_end, mut cost) = (Vec::new(), Vec::new(), 0, 0.0);
        for value in values {
            let is_housed = fill(&mut outside, value.bytes);
            match price_of(value).filter(|_| !is_housed && at_end + value.bytes > room_at_end) {
                Some(price) => {
                    dropped.push(value.address);
                    cost += price;
                }
                None => {
                    leavers.push(value.address);
                    at_end += if is_housed { 0 } else { value.bytes };
                }
            }
        }
        let growth = match has_end {
            true if at_end > 0 => continue,
            true => bytes.saturating_sub(end.address + end.bytes - first.address),
            false => at_end.saturating_sub(end.bytes),
        };
        if (growth.saturating_sub(allowance), cost) < least {
            least = (growth.saturating_sub(allowance), cost);
            best = Some(Clearing { range, leavers, dropped, growth });
        }
        if least == (0, 0.0) {
            break;
        }
    }
    best
}

/// The first pieces, if they could be made into a hole of `bytes`.
fn run_of(pieces: &[Piece], bytes: u64) -> Option<&[Piece]> {
    let reaches = |it: &Piece| {
        it.content == Content::End || it.address + it.bytes - pieces[0].address >= bytes
    };
    let last = pieces.iter().take_while(|it| it.content != Content::Fixed).position(reaches)?;
    Some(&pieces[..=last])
}

fn values_in(run: &[Piece]) -> impl Iterator<Item = &Piece> {
    run.iter().filter(|it| matches!(it.content, Content::Movable(_)))
}

fn price_of(piece: &Piece) -> Option<f64> {
    if let Content::Movable(price) = piece.content { price } else { None }
}

/// Takes `bytes` from the smallest of the sorted `holes` that has them, if any has.
fn fill(holes: &mut Vec<u64>, bytes: u64) -> bool {
    let at = holes.partition_point(|&hole| hole < bytes);
    if at == holes.len() {
        return false;
    }
    let rest = holes.remove(at) - bytes;
    holes.insert(holes.partition_point(|&hole| hole < rest), rest);
    true
}
