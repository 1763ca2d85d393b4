//! Which values move out of a request's way in an allocator's memory.

use remat_plan::clearing::{Clearing, Content, Piece, Preference, choose};

/// Each word is a piece's kind and its bytes: `_` a hole, `m` movable, `F` fixed, `E` the end.
fn pieces(layout: &str) -> Vec<Piece> {
    let mut address = 0;
    Vec::from_iter(layout.split(' ').map(|word| {
        let kinds = [Content::Hole, Content::Movable, Content::Fixed, Content::End];
        let (content, bytes) =
            (kinds["_mFE".find(&word[..1]).unwrap()], word[1..].parse().unwrap());
        address += bytes;
        Piece { address: address - bytes, bytes, content }
    }))
}

fn leavers(layout: &str, bytes: u64, allowance: u64) -> Option<Vec<u64>> {
    choose(&pieces(layout), bytes, allowance, Preference::FewestBytesMoved).map(|it| it.leavers)
}

#[test]
fn the_fewest_bytes_move_that_spare_the_device() {
    assert_eq!(leavers("_4 m3 _4 F1 _4 m1 _4 F1 _3 F1 E0", 9, 0), Some(vec![16]));
}

#[test]
fn nothing_moves_while_the_segment_may_grow() {
    assert_eq!(leavers("_4 m1 _4 F1 _1 F1 E2", 9, 7), Some(vec![]));
    assert_eq!(leavers("_4 m1 _4 F1 _1 F1 E2", 9, 6), Some(vec![4]));
}

#[test]
fn no_range_reaches_over_what_is_fixed() {
    let chosen = choose(&pieces("_4 F1 _4 F0 _4 F1 E0"), 8, 0, Preference::Lowest);
    assert_eq!(chosen, Some(Clearing { range: 14..22, leavers: vec![], growth: 8 }));
}

#[test]
fn a_lasting_block_goes_lowest() {
    let chosen = choose(&pieces("F1 m2 m2 F1 _4 F1 E0"), 4, 0, Preference::Lowest);
    assert_eq!(chosen, Some(Clearing { range: 1..5, leavers: vec![1, 3], growth: 0 }));
}
