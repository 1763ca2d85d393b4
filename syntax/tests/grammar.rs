//! What selectors and sizes mean.

use remat_syntax::selector::{self, Selector};
use remat_syntax::size::{self, round_up, show};

#[test]
fn only_the_names_of_operators_and_tags_keep_their_case() {
    let cases = [
        ("MatMul", Selector::Matmul),
        (" conv\u{200b}", Selector::Conv),
        ("ATTENTION", Selector::Attention),
        ("OP: aten::add.Tensor", Selector::Op("aten::add.Tensor")),
        ("op:my_library::Fused", Selector::Op("my_library::Fused")),
        ("Tag: Scores:0 ", Selector::Tag("Scores:0")),
    ];
    for (text, meaning) in cases {
        assert_eq!(selector::parse(text), Some(meaning));
    }
}

#[test]
fn a_near_miss_gets_a_correction_that_parses() {
    let cases = [
        ("matmull", Some("matmul")),
        ("op:mm", Some("op:aten::mm")),
        ("aten::add.Tensor", Some("op:aten::add.Tensor")),
        ("tags:scores", Some("tag:scores")),
        ("op:aten::", None),
        ("op:aten::a b", None),
        ("tag: ", None),
        ("linear", None),
        ("", None),
    ];
    for (text, correction) in cases {
        assert_eq!(selector::parse(text), None, "{text}");
        assert_eq!(selector::correction(text).as_deref(), correction, "{text}");
    }
}

#[test]
fn sizes_take_any_case_and_are_never_taken_for_auto() {
    assert_eq!(size::parse(" 512 mib\u{feff}"), Some(512 << 20));
    assert_eq!(size::parse("1.5G"), Some(1_500_000_000));
    assert_eq!(size::parse("99999999EiB"), Some(u64::MAX - 1));
    for text in ["", "-1GiB", "512 megs", "auto"] {
        assert_eq!(size::parse(text), None, "{text}");
    }
    assert!(size::is_auto(" AUTO") && !size::is_auto("automatic"));
}

#[test]
fn a_rounded_size_reads_back_as_itself() {
    for bytes in (0..4000).chain((1..40_000).map(|step| step * step * step)) {
        let rounded = round_up(bytes);
        assert!((bytes..=bytes + bytes / 10).contains(&rounded), "{bytes}: {rounded}");
        assert_eq!(size::parse(&show(rounded)), Some(rounded));
    }
}
