//! What a policy does to the regions of a running program.

use remat::{Policy, Region, Report};
use remat_tests::native;
use remat_tests::target::{FLOAT, take_turn};
use tch::{Kind, Tensor};

use crate::attributes::profile;
use crate::child;
use crate::side_effects::layer;

#[remat::region]
fn block(x: &Tensor, weight: &Tensor) -> Tensor {
    layer(x, weight)
}

#[remat::region]
pub fn model(x: &Tensor, weight: &Tensor) -> Tensor {
    (0..8).fold(x * 1, |x, _| block(&x, weight))
}

pub fn version_1() -> Policy {
    include_str!("../../fixtures/policy-v1.toml").parse().unwrap()
}

fn rule(lines: &str) -> Policy {
    format!("[[rule]]\n{lines}").parse().unwrap()
}

fn calls(report: &Report) -> Vec<(&str, u64)> {
    let blocks = report.regions().iter().filter(|row| row.name == "block");
    blocks.map(|row| (row.mode, row.calls)).collect()
}

#[test]
fn the_version_1_fixture_still_means_the_same() {
    take_turn();
    let report = version_1().scope(|| profile(model));
    let expected = [("checkpoint", 2), ("swap", 3), ("checkpoint", 1), ("exclude", 1), ("off", 1)];
    assert_eq!(calls(&report), expected);
    assert_eq!(report.regions()[1].rule.as_deref(), Some("rule 1 `model/block` (policy:6)"));
    assert_eq!(report.regions()[3].budget_bytes, Some(512 << 20));
    assert!(report.groups()[0].name == "blocks" && report.groups()[0].bytes_moved > 0);
}

#[test]
fn calls_are_counted_within_the_enclosing_call_or_the_step() {
    take_turn();
    let policy = rule("match = 'block'\ncalls = '0..3'\nmode = 'checkpoint'");
    let report = policy.scope(|| profile(|x, w| model(&model(x, w), w)));
    assert_eq!(calls(&report), [("checkpoint", 6), ("off", 10)]);
    policy.scope(|| {
        for _ in 0..3 {
            let report = profile(|x, w| (0..8).fold(x * 1, |x, _| block(&x, w)));
            assert_eq!(calls(&report), [("checkpoint", 3), ("off", 5)]);
        }
    });
}

#[test]
fn a_rule_overrides_an_attribute_and_idle_rules_are_reported() {
    take_turn();
    let policy = rule("match = 'nothing'\nmode = 'swap'\n[[rule]]\nmatch = 'own'\nmode = 'off'");
    let report = policy.scope(|| profile(|x, w| Region::checkpoint("own").run(|| layer(x, w))));
    assert_eq!((report.regions()[0].mode, report.regions()[0].recomputed_bytes), ("off", 0));
    assert!(report.to_string().contains("rule 1 `nothing` (policy:1) matched nothing"), "{report}");
}

#[test]
fn misspelt_names_and_a_missing_mode_get_their_cure() {
    take_turn();
    let text = |lines: &str| rule(lines).scope(|| profile(model)).to_string();
    let misspelt = text("match = 'Model/block'\nmode = 'swap'");
    assert!(
        misspelt.contains("policy:1: no region was called `Model`; did you mean `model`?"),
        "{misspelt}"
    );
    let too_late = text("match = 'block'\ncalls = 99\nmode = 'swap'");
    assert!(too_late.contains("matched nothing") && !too_late.contains("called"), "{too_late}");

    let swap = "match = 'block'\nmode = 'swap'\ngroup = 'blocks'\n[group.blocks]\nmin_size = 0";
    assert!(!text(swap).contains("no region used"));
    let unused = text(&swap.replace("group.blocks", "group.blokcs"));
    assert!(unused.contains("the group `blocks`, but the table is [group.blokcs]"), "{unused}");

    assert!(text(&swap.replace("group.blocks", "group.x")).contains("no region used [group.x]"));

    let modeless = text("match = 'block'\nkeep = 'matmul'");
    assert!(modeless.contains("; give the rule `mode = \"checkpoint\"`"), "{modeless}");
}

#[test]
fn a_scope_wins_over_install_and_that_over_the_environment() {
    let mode = || remat::profile(|| Region::checkpoint("r").run(|| ())).1.regions()[0].mode;
    if child::is_child() {
        println!("modes: {}", mode());
        rule("match = 'r'\nmode = 'exclude'").install();
        let elsewhere = || std::thread::spawn(mode).join().unwrap();
        return Policy::off().scope(|| println!("then: {} {}", mode(), elsewhere()));
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a policy.toml");
    std::fs::write(&file, "[[rule]]\nmatch = 'r'\nmode = 'swap'").unwrap();
    for (value, expected) in
        [(file.as_os_str(), "swap"), ("off".as_ref(), "off"), ("".as_ref(), "checkpoint")]
    {
        let text = child::text(child::command().env("REMAT_POLICY", value).output(), true);
        assert!(text.contains(&format!("modes: {expected}\nthen: off exclude")), "{text}");
    }
}

#[test]
fn misspelt_names_in_the_environment_s_policy_warn_without_a_profile() {
    if child::is_child() {
        let x = Tensor::randn([8], FLOAT).requires_grad_(true);
        for _ in 0..3 {
            let y = Region::named("Encoder::forward").run(|| x.sin());
            let y = Region::swap("Decoder::forward").group("cells").run(|| y.sin());
            y.sum(Kind::Float).backward();
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.toml");
    let warnings = |pattern: &str, group: &str| {
        let text = format!("[[rule]]\nmatch = '{pattern}'\nmode = 'swap'\n[group.{group}]");
        std::fs::write(&file, text).unwrap();
        let text = child::text(child::command().env("REMAT_POLICY", &file).output(), true);
        Vec::from_iter(text.lines().filter_map(|l| Some(l.split_once("p.toml")?.1.to_owned())))
    };
    assert_eq!(warnings("Decoder::forward", "cells"), [""; 0]);
    assert_eq!(warnings("something else", "unrelated"), [""; 0]);
    assert_eq!(
        warnings("Encoder::froward", "cell"),
        [
            ":1: no region was called `Encoder::froward`; did you mean `Encoder::forward`?",
            ": regions use the group `cells`, but the table is [group.cell]"
        ]
    );
    assert!(warnings("forward", "cells")[0].ends_with("did you mean `Decoder::forward`?"));
}

#[test]
fn a_bad_policy_in_the_environment_stops_every_step() {
    if child::is_child() {
        let enter = || std::panic::catch_unwind(|| Region::named("r").run(|| ()));
        return assert!(enter().is_err() && enter().is_err());
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("bad.toml");
    let run = || child::text(child::command().env("REMAT_POLICY", &file).output(), true);
    assert!(run().contains("bad.toml: cannot read the policy"));
    std::fs::write(&file, "\nverfy = true").unwrap();
    assert!(run().contains("bad.toml:2: unknown key `verfy`"));
}

#[test]
fn verify_finds_a_write_through_an_earlier_pointer() {
    take_turn();
    let step = |writes: bool| {
        let (x, offset) =
            (Tensor::randn([8], FLOAT).requires_grad_(true), Tensor::ones([8], FLOAT));
        // SAFETY: `offset` outlives the alias.
        let mut alias = unsafe { native::alias_through_pointer(&offset) };
        let loss = Region::checkpoint("unlucky").run(|| (&x + &offset).sin().sum(Kind::Float));
        if writes {
            alias += 1;
        }
        loss.f_backward()
    };
    "verify = true".parse::<Policy>().unwrap().scope(|| {
        let message = step(true).unwrap_err().to_string();
        assert!(message.contains("`unlucky` (tests/tests/suite/policies.rs:"), "{message}");
        assert!(message.contains("cannot recompute aten::add: `verify` found"), "{message}");
        step(false).unwrap();
    });
}

#[test]
fn selectors_and_sizes_mean_the_same_in_an_attribute_and_a_policy() {
    #[remat::checkpoint(name = "block", keep = ["MatMul", "OP:aten::add.Tensor"])]
    fn keeping(x: &Tensor, weight: &Tensor) -> Tensor {
        (layer(x, weight) + x).sin()
    }
    #[remat::checkpoint(name = "block", budget = "1.5 mib")]
    fn budgeted(x: &Tensor, weight: &Tensor) -> Tensor {
        (layer(x, weight) + x).sin()
    }
    let outcome = |report: Report| {
        assert!(!report.to_string().contains("matched nothing"), "{report}");
        let row = &report.regions()[0];
        (row.kept_bytes, row.recomputed_bytes, row.budget_bytes)
    };
    let by_policy = |options: &str| {
        let policy = rule(&format!("match = 'block'\nmode = 'checkpoint'\n{options}"));
        let forward = |x: &_, w: &_| Region::named("block").run(|| (layer(x, w) + x).sin());
        outcome(policy.scope(|| profile(forward)))
    };
    take_turn();
    assert_eq!(outcome(profile(keeping)), by_policy("keep = ['MatMul', 'OP:aten::add.Tensor']"));
    assert_ne!(outcome(profile(keeping)), by_policy("keep = ['MatMul']"));
    assert_eq!(outcome(profile(budgeted)), by_policy("budget = '1.5 mib'"));
    assert_eq!(outcome(profile(budgeted)).2, Some(3 << 19));
}

#[test]
fn globs_have_the_forms_that_the_guide_lists() {
    take_turn();
    let cases = [
        ("a*", "a/b::c", "ba"),
        ("caf?", "cafe", "café"),
        ("caf??", "café", "cafe"),
        ("é*", "été", "ete"),
        ("caf[é][é]", "café", "cafè"),
        ("caf[!e]?", "café", "cafes"),
        ("[ab][0-9]", "b7", "c7"),
        ("l[[:digit:]]", "l7", "lx"),
        ("{a,é*}", "été", "b"),
        ("x{,a}", "xa", "x"),
        (r"a\*", "a*", "ab"),
        ("layers[0]", "layers[0]", "layers[1]"),
        ("layers[0]", "layers0", "layers"),
        ("out[a-e]r/**/b?", "b1", "b"),
    ];
    for (glob, taken, left) in cases {
        let policy = rule(&format!("match = '{glob}'\nmode = 'exclude'"));
        let is_taken = |name: &str| {
            let step = || Region::named("outer").run(|| Region::named(name).run(|| ()));
            let ((), report) = policy.scope(|| remat::profile(step));
            report.regions().iter().any(|row| row.name == name && row.rule.is_some())
        };
        assert!(is_taken(taken) && !is_taken(left), "{glob}");
    }
}

#[test]
fn utf16_with_no_byte_order_mark_is_refused_with_the_cure() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = "# All in one comment, to a reader of UTF-8.";
        std::fs::write(&file, Vec::from_iter(text.encode_utf16().flat_map(order))).unwrap();
        let message = Policy::from_file(&file).unwrap_err().to_string();
        assert!(message.ends_with("with a byte-order mark; save it as UTF-8"), "{message}");
    }
}
