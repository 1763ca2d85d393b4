//! What went on when: the step's phases, regions, operators, replays and copies, each on its track.

use super::tracks::{Span, Track, track};
use crate::profile::{Activity, Clock, Log, Run};

fn named(name: &str) -> Span {
    Span { name: name.to_owned(), ..Span::default() }
}

/// Also adds the waits to their groups' rows.
pub(super) fn tracks(log: &mut Log) -> Vec<Track> {
    let (timeline, regions) = (&log.timeline, &log.totals.regions);
    let runs = Vec::from_iter(&timeline.runs.all);
    let during =
        |runs: &[&Run]| timeline.seconds(runs[0].begin)..timeline.seconds(runs[runs.len() - 1].end);
    let phases = runs.chunk_by(|a, b| a.phase == b.phase);
    let replays = runs.chunk_by(|a, b| (a.is_replay, a.origin.row) == (b.is_replay, b.origin.row));
    let calls = log
        .calls
        .iter()
        .map(|(row, when)| (timeline.seconds(when.start)..timeline.seconds(when.end), *row));
    let mut tracks = vec![
        track("phases", phases.map(|runs| (during(runs), runs[0].phase)), |phase| {
            named(phase.word())
        }),
        Track { nests: true, ..track("regions", calls, |row| named(&regions[row].name)) },
        track(
            "replays",
            replays.filter(|runs| runs[0].is_replay).map(|runs| (during(runs), runs)),
            |runs| Span {
                operators: Some(runs.len()),
                ..named(runs[0].origin.row.map_or("replay", |row| &regions[row as usize].name))
            },
        ),
        track("operators", runs.iter().map(|&run| (during(&[run]), run)), |run| Span {
            layer: run.origin.layer.map(|layer| timeline.runs.layers[layer].to_string()),
            bytes: Some(run.results.iter().map(|&id| timeline.storages.entries[id].bytes).sum()),
            ..named(&run.operator.name)
        }),
    ];

    let mut clock = Clock::new(timeline.gauges.started);
    log.timers.sort_by_key(|&(group, activity, ..)| (group, activity));
    for timers in log.timers.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let (group, activity) = (&mut log.totals.groups[timers[0].0], timers[0].1);
        let timed =
            timers.iter().filter_map(|(.., bytes, timer)| Some((clock.read(timer)?, *bytes)));
        let timed = Vec::from_iter(timed.filter(|((_, length), _)| *length > 0.0));
        let (title, name) = match activity {
            Activity::CopyOut => ("copies out", "copy out"),
            Activity::CopyBack => ("copies back", "copy back"),
            Activity::Stall => {
                group.stalled_seconds =
                    timed.iter().fold(0.0, |sum, ((_, length), _)| sum + length);
                ("stalls", "stall")
            }
        };
        let spans =
            timed.into_iter().map(|((start, length), bytes)| (start..start + length, bytes));
        let describe = |bytes| Span { bytes: Some(bytes), ..named(name) };
        tracks.push(track(format!("{title}: {}", group.name), spans, describe));
    }
    tracks.retain(|track| !track.spans.is_empty());
    tracks
}
