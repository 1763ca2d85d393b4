//! The report in Chrome's trace format.

use std::collections::BTreeMap;

use remat::{Region, Report};
use remat_tests::oracle::swap_everything;
use remat_tests::target::{FLOAT, Target, take_turn};
use remat_tests::workloads::{SDPA, Workload};
use serde_json::Value;
use tch::{Device, Tensor, nn};

fn events(report: &Report) -> Vec<Value> {
    let trace: Value = serde_json::from_str(&report.to_trace()).unwrap();
    trace["traceEvents"].as_array().unwrap().clone()
}

/// Each track's slices, after checking that any two are apart or nested.
fn tracks(events: &[Value]) -> BTreeMap<String, Vec<&Value>> {
    let track = |named: &Value| {
        let slices =
            events.iter().filter(|event| event["ph"] == "X" && event["tid"] == named["tid"]);
        let mut open = Vec::<f64>::new();
        for slice in slices.clone() {
            let [start, length] = ["ts", "dur"].map(|key| slice[key].as_f64().unwrap());
            open.retain(|&end| end > start);
            assert!(length >= 0.0 && open.iter().all(|&end| start + length <= end), "{slice}");
            open.push(start + length);
        }
        (named["args"]["name"].as_str().unwrap().to_owned(), slices.collect())
    };
    events.iter().filter(|event| event["name"] == "thread_name").map(track).collect()
}

#[test]
fn a_trace_has_roles_regions_replays_and_copies() {
    take_turn();
    for target in Target::all() {
        let model = Workload { depth: 6, input: &[2, 128, 64], ..SDPA }.build(target);
        let block = Region::checkpoint("block").group("default");
        let step = || Region::named("model").run(|| model.forward(|_| Some(&block))).backward();
        let ((), report) = swap_everything("in_flight = 0").scope(|| remat::profile(step));
        let events = events(&report);
        let tracks = tracks(&events);
        let names = |track: &str| {
            Vec::from_iter(tracks[track].iter().map(|it| it["name"].as_str().unwrap()))
        };
        assert_eq!(names("phases"), ["forward", "backward"]);
        assert_eq!(
            names("regions"),
            ["model", "block", "block", "block", "block", "block", "block"]
        );
        let sum = |track: &str, key| {
            tracks[track].iter().map(|it| it["args"][key].as_u64().unwrap()).sum::<u64>()
        };
        assert_eq!(sum("replays", "operators"), report.regions()[1].operators_rerun);
        assert_eq!(sum("copies out: default", "bytes"), report.groups()[0].bytes_moved);
        assert!(
            sum("copies back: default", "bytes") > 0 && names("operators").contains(&"aten::addmm")
        );

        let most = |name: &str| {
            let counts = events.iter().filter(|event| event["ph"] == "C" && event["name"] == name);
            counts.map(|event| event["args"]["bytes"].as_i64().unwrap()).max().unwrap()
        };
        assert_eq!(most("all tensors") as u64, report.peak_bytes());
        assert!(
            ["saved", "recomputed", "gradient", "held by the program"]
                .iter()
                .all(|role| most(role) > 0)
        );
        assert_eq!(events.iter().filter(|event| event["ph"] == "i").count(), 1);
    }
}

#[test]
fn names_stay_text_in_a_trace_and_in_the_picture_of_roles() {
    take_turn();
    let name = "<b>&\"'\\é]]>\u{1}\n";
    let store = nn::VarStore::new(Device::Cpu);
    let weight = (store.root() / name).ones("weight", &[64]);
    remat::name_weights(&store);
    let ((), report) = remat::profile(|| Region::named(name).run(|| drop(weight.exp())));
    let events = events(&report);
    let tracks = tracks(&events);
    assert_eq!(
        [&tracks["regions"][0]["name"], &tracks["operators"][0]["args"]["layer"]],
        [r#"<b>&"'\é]]>\u{1}\n"#; 2]
    );
    let svg = report.to_svg();
    let document = roxmltree::Document::parse(&svg).unwrap();
    let mut texts = document.descendants().filter_map(|node| node.text());
    assert!(
        texts
            .any(|text| text.starts_with("The peak is in forward") && text.contains("layer `<b>&"))
    );
    assert!(!report.to_string().contains('\u{1}'));
}

#[test]
fn the_files_of_a_long_step_stop_growing() {
    take_turn();
    let x = Tensor::ones([4], FLOAT).requires_grad_(true);
    let sizes = [6000, 26_000].map(|count| {
        let step = || (0..count).fold(x.sin(), |x, _| x.exp().detach() + &x).sum(None).backward();
        let ((), report) = remat::profile(step);
        assert!(
            tracks(&events(&report)).keys().any(|name| name.starts_with("operators (without the"))
        );
        [report.to_trace(), report.to_json(), report.to_svg()].map(|text| text.len())
    });
    assert!(sizes[1][0] < sizes[0][0] + sizes[0][0] / 2, "{sizes:?}");
    // How many samples there are depends on the clock, but never on the number of operators.
    for [trace, json, svg] in sizes {
        assert!(trace < 2 << 20 && json < 500_000 && svg < 200_000, "{sizes:?}");
    }
}
