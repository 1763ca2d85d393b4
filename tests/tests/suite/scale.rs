//! Profiles and policies that are as large as the limits allow.

use remat::{Policy, Region};
use remat_tests::target::{FLOAT, take_turn};
use tch::{Kind, Tensor};

use crate::reports::json;
use crate::{child, heap};

const MIB: i64 = 1 << 20;

fn rules(count: usize, pattern: impl Fn(usize) -> String) -> String {
    (0..count).map(|i| format!("[[rule]]\nmatch = '{}'\nmode = 'off'\n", pattern(i))).collect()
}

fn name(index: usize) -> String {
    format!("Block{index}::forward")
}

fn enter_each(count: usize) {
    (0..count).for_each(|index| Region::named(name(index)).run(|| ()));
}

/// A step in which each region keeps an input of 64 bytes.
fn chain(count: usize, region: impl Fn(usize) -> Region) {
    let x = Tensor::ones([16], FLOAT).requires_grad_(true);
    let y = (0..count).fold(x.sin(), |x, index| region(index).run(|| x.sin().cos()));
    y.sum(Kind::Float).backward();
}

#[test]
fn a_report_grows_in_step_with_its_regions() {
    take_turn();
    let count = 3000;
    let ((), report) = remat::profile(|| chain(count, |index| Region::checkpoint(name(index))));
    let size = report.to_json().len();
    assert!(size < 3000 * count, "{size}");

    // The peak is still a sample, and a sample still has every region that holds anything.
    let json = json(&report);
    let samples = json["timeline"].as_array().unwrap();
    let fullest = samples.iter().max_by_key(|sample| sample["measured_bytes"].as_u64()).unwrap();
    assert_eq!(fullest["measured_bytes"], report.peak_bytes());
    assert!(fullest["regions"].as_array().unwrap().len() >= count - 1);

    // The picture loses no detail.
    let svg = report.to_svg();
    let others = svg.lines().find(|line| line.starts_with("<path fill=\"#8c6d31\"")).unwrap();
    assert!(svg.contains("other regions") && others.matches('H').count() > 100, "{others}");
    assert!(svg.len() < 500_000, "{}", svg.len());
}

#[test]
fn the_picture_has_only_the_budgets_that_can_be_read() {
    take_turn();
    let region = |index| Region::checkpoint(name(index)).budget(1000 + 400 * index as u64);
    let svg = remat::profile(|| chain(1000, region)).1.to_svg();
    let labels = svg.matches(">budget ").count();
    assert!((10..30).contains(&labels), "{labels}");
}

#[test]
fn groups_overlaps_and_policies_are_each_listed_once() {
    if !child::is_child() {
        return drop(child::text(child::command().output(), true));
    }
    let count = 300;
    let policy = |index| rules(1, |_| format!("absent{index}")).parse::<Policy>().unwrap();
    let policies = Vec::from_iter((0..count).map(policy));
    let ((), report) = remat::profile(|| {
        for index in (0..count).chain(0..count) {
            let inner = Region::swap(name(index)).group(name(index));
            policies[index].scope(|| Region::swap("outer").run(|| inner.run(|| ())));
        }
    });
    let json = json(&report);
    let lengths = ["groups", "overlaps", "unmatched_rules"].map(|key| json[key].as_array());
    assert_eq!(lengths.map(|list| list.unwrap().len()), [count + 1, count, count]);
}

/// Each close comparison of two names allocates, so a million of them would show.
const FEW_ALLOCATIONS: u64 = 500_000;
const HINT: &str = "no region was called `Block617::froward`; did you mean `Block617::forward`?";

/// Matches nothing. Only the last is near a name.
fn stranger(index: usize) -> String {
    if index < 999 { format!("unused_{index}*") } else { "Block617::froward".into() }
}

#[test]
fn rules_that_match_nothing_are_not_compared_with_every_region() {
    take_turn();
    let one = vec![rules(1000, stranger)];
    let many = Vec::from_iter((0..1000).map(|index| rules(1, |_| stranger(index))));
    for texts in [one, many] {
        let policies = Vec::from_iter(texts.iter().map(|text| text.parse::<Policy>().unwrap()));
        let step = || {
            policies.iter().for_each(|policy| policy.scope(|| ()));
            policies[0].scope(|| enter_each(1000));
        };
        let (((), report), usage) = heap::measure(|| remat::profile(step));
        assert!(usage.allocations < FEW_ALLOCATIONS, "{usage:?}");
        assert_eq!(json(&report)["unmatched_rules"].as_array().unwrap().len(), 1000);
        assert!(report.to_string().contains(HINT));
    }
}

#[test]
fn unused_group_tables_are_not_compared_with_every_group() {
    take_turn();
    let tables = String::from_iter((0..1000).map(|index| format!("[group.unused_{index}]\n")));
    let policy: Policy = format!("{tables}[group.layres617]").parse().unwrap();
    let enter = |index| Region::swap("block").group(format!("layers{index}")).run(|| ());
    let step = || policy.scope(|| (0..1000).for_each(enter));
    let (((), report), usage) = heap::measure(|| remat::profile(step));
    assert!(usage.allocations < FEW_ALLOCATIONS, "{usage:?}");
    assert!(report.to_string().contains("`layers617`, but the table is [group.layres617]"));
}

#[test]
fn the_first_step_does_not_compare_every_rule_with_every_region() {
    if !child::is_child() {
        return assert!(child::text(child::command().output(), true).contains(HINT));
    }
    rules(1000, stranger).parse::<Policy>().unwrap().install();
    chain(1000, |index| Region::named(name(index)));
    let ((), usage) = heap::measure(|| enter_each(1));
    assert!(usage.allocations < FEW_ALLOCATIONS, "{usage:?}");
}

#[test]
fn the_largest_policies_load_and_match_in_little_memory() {
    take_turn();
    let filled = |unit: &str| rules(990, |_| unit.repeat(1020 / unit.len()) + "z");
    let ordinary = rules(10_000, |index| format!("*{{Block,Layer}}{index}::[a-f]*_?"));
    let texts = ["?/", "[a]", "[a]/", "*a", "{a,b}", "a/**/"].map(filled);
    for text in [ordinary].iter().chain(&texts) {
        let load_and_match = || text.parse::<Policy>().unwrap().scope(|| enter_each(20));
        let ((), usage) = heap::measure(load_and_match);
        assert!(usage.peak < 40 * MIB, "{usage:?} for {}", &text[..40]);
    }
}

#[test]
fn every_rule_of_the_largest_policy_may_have_a_path_and_a_wildcard() {
    rules(10_000, |index| format!("model/layers.{index}.*")).parse::<Policy>().unwrap();
}

#[test]
fn more_wildcards_than_the_limit_are_refused_in_little_memory() {
    let text = rules(990, |index| format!("{}{index}", "*a".repeat(500)));
    let (policy, usage) = heap::measure(|| text.parse::<Policy>());
    assert!(policy.unwrap_err().to_string().contains("the limit of 500 KB"));
    assert!(usage.peak < 15 * MIB, "{usage:?}");
}

#[test]
fn each_of_many_globs_takes_its_own_regions() {
    take_turn();
    let policy: Policy = rules(250, |index| format!("Block{index}::*/*{index}:*")).parse().unwrap();
    for index in [0, 149, 249] {
        let step = || Region::named(name(index)).run(|| enter_each(250));
        let ((), report) = policy.scope(|| remat::profile(step));
        assert_eq!(json(&report)["unmatched_rules"].as_array().unwrap().len(), 249);
        let mut rules = report.regions().iter().filter_map(|row| row.rule.as_deref());
        assert!(rules.all(|rule| rule.starts_with(&format!("rule {} ", index + 1))));
    }
}

#[test]
fn names_that_fit_every_rule_are_not_all_remembered() {
    take_turn();
    let policy: Policy = rules(5000, |_| "absent/*".into()).parse().unwrap();
    let ((), usage) = heap::measure(|| policy.scope(|| enter_each(300)));
    assert!(usage.peak < 5 * MIB, "{usage:?}");
}
