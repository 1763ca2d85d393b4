//! Which values move out of a request's way in an allocator's memory.

use remat_plan::clearing::{Clearing, Content, Piece, Preference, choose};

/// Each word is a piece's kind and its bytes: `_` a hole, `m` movable, `d` and `D` cheap and dear to
/// drop, `F` fixed, `E` the end.
fn pieces(layout: &str) -> Vec<Piece> {
    let mut address = 0;
    Vec::from_iter(layout.split(' ').map(|word| {
        let kinds = [None, Some(1.0), Some(9.0)].map(Content::Movable);
        let kinds = [kinds, [Content::Hole, Content::Fixed, Content::End]].concat();
        let (content, bytes) =
            (kinds["mdD_FE".find(&word[..1]).unwrap()], word[1..].parse().unwrap());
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
    assert_eq!(
        chosen,
        Some(Clearing { range: 14..22, leavers: vec![], dropped: vec![], growth: 8 })
    );
}

#[test]
fn a_lasting_block_goes_lowest() {
    let chosen = choose(&pieces("F1 m2 m2 F1 _4 F1 E0"), 4, 0, Preference::Lowest);
    assert_eq!(
        chosen,
        Some(Clearing { range: 1..5, leavers: vec![1, 3], dropped: vec![], growth: 0 })
    );
}

#[test]
fn the_next_huge_block_can_go_highest() {
    let chosen = choose(&pieces("F1 _4 F1 _5 F1 E0"), 4, 0, Preference::Highest);
    assert_eq!(chosen.unwrap().range, 6..11);
}

#[test]
fn the_cheapest_values_are_dropped_that_find_no_hole() {
    let outcome = |layout, allowance| {
        let chosen = choose(&pieces(layout), 8, allowance, Preference::FewestBytesMoved).unwrap();
        (chosen.leavers, chosen.dropped, chosen.growth)
    };
    assert_eq!(outcome("D5 _3 F1 d5 _3 F1 E0", 0), (vec![], vec![9], 0));
    assert_eq!(outcome("d4 D4 F1 _4 F1 E0", 0), (vec![4], vec![0], 0));
    assert_eq!(outcome("d4 _4 F1 E0", 4), (vec![0], vec![], 4));
}
