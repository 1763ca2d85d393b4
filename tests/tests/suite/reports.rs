//! The report as text, JSON and SVG.

use remat::{Region, Report, Selector};
use remat_tests::target::{FLOAT, take_turn};
use serde_json::Value;
use tch::{Kind, Tensor};

use crate::attributes::{VALUE, profile};
use crate::policies::{model, version_1};
use crate::side_effects::layer;

pub fn json(report: &Report) -> Value {
    serde_json::from_str(&report.to_json()).unwrap()
}

/// Each field's path, with its type.
fn fields(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(map) => {
            map.iter().flat_map(|(k, v)| fields(v, &format!("{path}.{k}"))).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| fields(item, path)).collect(),
        other => vec![format!("{path}: {:?}", std::mem::discriminant(other))],
    }
}

#[test]
pub fn json_has_every_field_of_the_version_1_fixture() {
    take_turn();
    let policy = "[[rule]]\nmatch = 'nothing'\nmode = 'off'".parse::<remat::Policy>().unwrap();
    let overlap = || Region::checkpoint("outer").run(|| Region::swap("inner").run(|| ()));
    let ((), report) = remat::profile(|| {
        let weight = Tensor::randn([32, 32], FLOAT).requires_grad_(true);
        policy.scope(overlap);
        version_1().scope(|| model(&weight, &weight)).sum(Kind::Float).backward();
    });
    let stored: Value =
        serde_json::from_str(include_str!("../../fixtures/report-v1.json")).unwrap();
    let (stored_fields, fields) = (fields(&stored, ""), fields(&json(&report), ""));
    assert_eq!(
        Vec::from_iter(stored_fields.iter().filter(|field| !fields.contains(field))),
        [""; 0]
    );
    assert_eq!(json(&report)["version"], stored["version"]);
}

#[test]
fn the_text_says_what_is_held_and_why() {
    take_turn();
    let region = Region::checkpoint("block").keep([Selector::Matmul, Selector::Conv]);
    let text = profile(|x, w| region.run(|| layer(x, w))).to_string();
    let row = text.lines().find(|line| line.starts_with("aten::mm")).unwrap();
    assert!(row.contains("Float [32, 32]") && row.ends_with("kept: `keep` selects it"), "{text}");
    assert!(text.contains("`conv` matched nothing in checkpoint `block`"), "{text}");
    let idle = profile(|x, w| Region::checkpoint("idle").run(|| x.matmul(w)));
    assert!(idle.to_string().contains("saves nothing"), "{idle}");
    let (outer, inner) = (Region::checkpoint("outer").allow_nested(), Region::swap("inner"));
    let nested = profile(|x, w| outer.run(|| inner.run(|| layer(x, w)))).to_string();
    assert!(nested.contains("saves nothing: the checkpoint around it decides"), "{nested}");
}

#[test]
fn the_timeline_follows_a_budget() {
    take_turn();
    let region = Region::checkpoint("whole").budget(12 * VALUE);
    let report = profile(|x, w| region.run(|| model(x, w)));
    let json = json(&report);
    let samples = json["timeline"].as_array().unwrap();
    let most =
        |key: &str| samples.iter().filter_map(|s| s["regions"][0][key].as_u64()).max().unwrap();
    for key in ["kept_bytes", "recomputed_bytes"] {
        assert!((VALUE..=13 * VALUE).contains(&most(key)), "{key}: {}", most(key));
    }
    let measured = samples.iter().map(|sample| sample["measured_bytes"].as_u64().unwrap());
    assert_eq!(measured.max(), Some(report.peak_bytes()));
    assert!(report.to_svg().contains("budget"));
}

#[test]
fn names_stay_text() {
    take_turn();
    let name = "<b>&\"'\\é]]>";
    let report = profile(|x, w| Region::checkpoint(format!("{name}\u{1}")).run(|| layer(x, w)));
    assert_eq!(json(&report)["regions"][0]["name"], format!("{name}\u{1}"));
    let svg = report.to_svg();
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert!(document.descendants().filter_map(|node| node.text()).any(|text| text.contains(name)));
    assert!(!report.to_string().contains('\u{1}'));
}
