//! The report in Chrome's trace format.

use serde_json::{Map, Value, json};

use super::peak::Peak;
use super::roles::{Role, RoleSample};
use super::tracks::{Span, Track};
use crate::error::printable;
use remat_syntax::size::show;

/// A viewer rounds to nanoseconds, and rejects a span that then ends after the one around it.
fn micros(seconds: f64) -> f64 {
    (seconds * 1e6 * 8.0).round() / 8.0
}

fn metadata(name: &str, track: usize, args: Value) -> Value {
    json!({"ph": "M", "pid": 1, "tid": track, "name": name, "args": args})
}

fn slice(track: usize, span: &Span, start: f64) -> Value {
    let details = [
        ("layer", json!(span.layer)),
        ("bytes", json!(span.bytes)),
        ("operators", json!(span.operators)),
    ];
    let details = details.into_iter().filter(|(_, value)| !value.is_null());
    let args = Map::from_iter(details.map(|(key, value)| (key.to_owned(), value)));
    let duration = (micros(span.seconds.end) - start).max(0.0);
    json!({"ph": "X", "pid": 1, "tid": track, "name": span.name, "ts": start, "dur": duration, "args": args})
}

/// A viewer shows each text as it is.
fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}

pub(super) fn write(
    samples: &[RoleSample],
    tracks: &[Track],
    peak: Option<(&Peak, u64)>,
) -> String {
    let mut events = vec![metadata("process_name", 0, json!({"name": "remat"}))];
    for sample in samples {
        let roles = Role::ALL.map(|role| (role.words(), sample.roles.of(role) as i64));
        for (name, bytes) in [("all tensors", sample.measured_bytes)].into_iter().chain(roles) {
            let (at, args) = (micros(sample.seconds), json!({"bytes": bytes}));
            events.push(json!({"ph": "C", "pid": 1, "name": name, "ts": at, "args": args}));
        }
    }
    for (track, number) in tracks.iter().zip(2..) {
        let name = match track.left_out {
            0 => track.name.clone(),
            count => format!("{} (without the {count} shortest)", track.name),
        };
        events.push(metadata("thread_name", number, json!({"name": name})));
        events.push(metadata("thread_sort_index", number, json!({"sort_index": number})));
        // Only regions nest. Other spans overlap if two devices are at work, which a track cannot show.
        let mut free_from = 0.0;
        for span in &track.spans {
            let start = micros(span.seconds.start).max(if track.nests { 0.0 } else { free_from });
            free_from = start.max(micros(span.seconds.end));
            events.push(slice(number, span, start));
        }
    }
    if let Some((peak, bytes)) = peak {
        let name = format!("peak: {}", show(bytes));
        let args = json!({"phase": peak.phase, "operator": peak.operator, "region": peak.region, "layer": peak.layer});
        let at = micros(peak.seconds);
        events.push(metadata("thread_name", 1, json!({"name": "peak"})));
        events.push(
            json!({"ph": "i", "s": "t", "pid": 1, "tid": 1, "name": name, "ts": at, "args": args}),
        );
    }
    events.iter_mut().for_each(make_printable);
    json!({"displayTimeUnit": "ms", "traceEvents": events}).to_string()
}
