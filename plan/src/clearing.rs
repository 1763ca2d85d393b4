//! Chooses a range of an allocator's memory to clear for a request, by moving values into its holes.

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
    Movable,
    /// Also stands between two segments, with no bytes.
    Fixed,
    /// The hole at the end of the segment that can grow. It is the last piece, and may have no bytes.
    End,
}

#[derive(Debug, PartialEq)]
pub struct Clearing {
    /// No value may move to these addresses.
    pub range: Range<u64>,
    /// The addresses of the values that leave it, largest first.
    pub leavers: Vec<u64>,
    /// What the allocator has to take from the device.
    pub growth: u64,
}

/// Which of the clearings that need the least new memory to take.
#[derive(Clone, Copy)]
pub enum Preference {
    FewestBytesMoved,
    /// The first in the order of the pieces.
    Lowest,
}

/// Makes way for `bytes`. New memory up to `allowance` counts as none.
pub fn choose(
    pieces: &[Piece],
    bytes: u64,
    allowance: u64,
    preference: Preference,
) -> Option<Clearing> {
    let end = pieces.last().filter(|it| it.content == Content::End)?;
    let mut holes = Vec::from_iter(pieces.iter().filter(|it| it.content == Content::Hole));
    holes.sort_by_key(|hole| hole.bytes);
    let mut runs = Vec::from_iter((0..pieces.len()).filter_map(|at| run_of(&pieces[at..], bytes)));
    if let Preference::FewestBytesMoved = preference {
        // While values move, all of a run counts as allocated. So what it has beyond the request counts too.
        runs.sort_by_cached_key(|run| {
            let moved: u64 = values_in(run).map(|it| it.bytes).sum();
            let beyond = run.iter().map(|it| it.bytes).sum::<u64>().saturating_sub(bytes);
            if moved == 0 { 0 } else { moved + 2 * beyond }
        });
    }

    let (mut best, mut least) = (None, u64::MAX);
    for run in runs {
        let (first, last) = (run[0], run[run.len() - 1]);
        let has_end = last.content == Content::End;
        let range = first.address..(last.address + last.bytes).max(first.address + bytes);
        let mut leavers = Vec::from_iter(values_in(run));
        leavers.sort_by_key(|it| Reverse(it.bytes));
        let outside = holes.iter().filter(|hole| !range.contains(&hole.address));
        let homeless = left_over(&leavers, outside.map(|hole| hole.bytes).collect());
        let growth = match has_end {
            true if homeless > 0 => continue,
            true => bytes.saturating_sub(end.address + end.bytes - first.address),
            false => homeless.saturating_sub(end.bytes),
        };
        if growth.saturating_sub(allowance) < least {
            least = growth.saturating_sub(allowance);
            let leavers = leavers.iter().map(|it| it.address).collect();
            best = Some(Clearing { range, leavers, growth });
        }
        if least == 0 {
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
    run.iter().filter(|it| it.content == Content::Movable)
}

/// The bytes that find no hole, if each value takes the smallest that fits. `holes` is sorted.
fn left_over(values: &[&Piece], mut holes: Vec<u64>) -> u64 {
    let mut homeless = 0;
    for value in values {
        let at = holes.partition_point(|&hole| hole < value.bytes);
        if at == holes.len() {
            homeless += value.bytes;
        } else {
            let rest = holes.remove(at) - value.bytes;
            holes.insert(holes.partition_point(|&hole| hole < rest), rest);
        }
    }
    homeless
}
