//! A control character or an invisible one in a name never reaches a reader.

use std::panic::{AssertUnwindSafe, catch_unwind};

use remat::{Policy, Region, Selector};
use remat_tests::target::{FLOAT, take_turn};
use tch::{Kind, Tensor};

use crate::child;

const RAW: &str = "a\u{1b}[2J\n\u{202e}\u{2066}\u{200b}\u{ad}\u{2028}\u{2029}\u{e0041}b";
const IN_TOML: &str = r"a\u001b[2J\n\u202e\u2066\u200b\u00ad\u2028\u2029\U000e0041b";
const SHOWN: &str = r"a\u{1b}[2J\n\u{202e}\u{2066}\u{200b}\u{ad}\u{2028}\u{2029}\u{e0041}b";

#[track_caller]
fn assert_nothing_hidden(text: &str) {
    let is_hidden = |c: char| !c.is_ascii_graphic() && c != '\n' && RAW.contains(c);
    assert!(!text.contains(is_hidden), "{text:?}");
}

#[track_caller]
fn assert_escaped(message: &str) {
    assert!(message.contains(SHOWN), "{message:?}");
    assert_nothing_hidden(message);
}

#[test]
fn names_in_any_script_stay_as_they_are() {
    let name = "e\u{301}'\"\\ 層 שכבה परत 🦀";
    let message = name.parse::<Selector>().unwrap_err().to_string();
    assert!(message.contains(name), "{message}");
}

#[test]
fn errors_are_escaped() {
    for line in ["\"@\" = 1", "on_overlap = \"@\"", "rule.match = \"@\"", "rule.keep = \"@\""] {
        assert_escaped(&line.replace('@', IN_TOML).parse::<Policy>().unwrap_err().to_string());
    }
    assert_escaped(&Policy::from_file(RAW).unwrap_err().to_string());
    assert_escaped(&RAW.parse::<Selector>().unwrap_err().to_string());
}

#[test]
fn panics_and_failures_of_backward_are_escaped() {
    take_turn();
    let policy: Policy = "on_overlap = 'panic'".parse().unwrap();
    let region = Region::checkpoint(RAW);
    let overlap = || policy.scope(|| region.run(|| region.run(|| ())));
    let panic = catch_unwind(AssertUnwindSafe(overlap)).unwrap_err();
    assert_escaped(panic.downcast_ref::<String>().unwrap());

    let mut x = Tensor::ones([8], FLOAT).requires_grad_(true) * 2;
    let loss = region.run(|| x.sin().sum(Kind::Float));
    x += 1;
    assert_escaped(&loss.f_backward().unwrap_err().to_string());
}

#[test]
fn warnings_are_escaped_once() {
    if !child::is_child() {
        let text = child::text(child::command().output(), true);
        let warnings = Vec::from_iter(text.lines().filter(|line| line.contains("remat: warning")));
        assert_eq!(warnings.len(), 2, "{text}");
        return warnings.into_iter().for_each(assert_escaped);
    }
    let policy = format!("[group.\"{IN_TOML}\"]\nmin_size = 0\ndir = \"/absent/{IN_TOML}\"");
    let swap = Region::swap(RAW).group(RAW).only([Selector::Tag(RAW.into())]);
    let step = || {
        Region::checkpoint(RAW).run(|| swap.run(|| ()));
        let x = Tensor::ones([8], FLOAT).requires_grad_(true);
        let y = (0..4).fold(x, |x, _| Region::swap(RAW).group(RAW).run(|| x.sin()));
        y.sum(Kind::Float).backward();
    };
    let ((), report) = policy.parse::<Policy>().unwrap().scope(|| remat::profile(step));
    assert!(!report.warnings().is_empty(), "{report}");
    report.warnings().iter().for_each(|warning| assert_escaped(warning));
    assert_escaped(&report.to_string());
    assert!(!report.to_string().contains(r"\\"), "{report}");
    assert_escaped(&report.to_svg());
    assert_escaped(&report.to_trace().replace(r"\\", r"\"));
    assert_nothing_hidden(&report.to_json());
    let json: serde_json::Value = serde_json::from_str(&report.to_json()).unwrap();
    assert!(json["overlaps"][0]["outer"].as_str().unwrap().contains(RAW));
}
