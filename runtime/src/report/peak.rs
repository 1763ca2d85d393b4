//! Explains a step's peak: when it came, and what was alive then.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::roles::{Role, RoleBytes, Roles};
use crate::profile::{Entry, Origin, Phase, RegionReport, Timeline};
use crate::sys::Device;

const MOST_ROWS: usize = 1000;
const MOST_NAMES: usize = 2;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Peak {
    pub device: String,
    pub seconds: f64,
    pub phase: Phase,
    pub is_replay: bool,
    /// The operator that was running, or else the last one before.
    pub operator: Option<String>,
    pub is_running: bool,
    pub region: Option<String>,
    pub layer: Option<String>,
    #[serde(flatten)]
    pub roles: RoleBytes,
    /// Largest first.
    pub values: Vec<Alive>,
}

/// Values that are alike.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Values {
    pub operator: String,
    /// Neither is there for a workspace, or for a buffer with several values in it.
    pub shape: Option<Vec<i64>>,
    pub kind: Option<String>,
    /// Of each one.
    pub bytes: u64,
    pub count: u64,
    pub layer: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Alive {
    #[serde(flatten)]
    pub values: Values,
    pub role: Role,
    pub region: Option<String>,
}

impl Values {
    pub fn total(&self) -> u64 {
        self.bytes * self.count
    }
}

pub(super) fn describe(timeline: &Timeline, entry: &Entry) -> Values {
    let form = entry.form.map(|form| &timeline.storages.forms[form]);
    let unknown = if form.is_some() { "input" } else { "swapped values" };
    Values {
        operator: entry.operator.map_or(unknown, |operator| &operator.name).to_owned(),
        shape: form.map(|(shape, _)| shape.to_vec()),
        kind: form.map(|(_, kind)| format!("{kind:?}")),
        bytes: entry.bytes,
        count: 1,
        layer: entry.origin.layer.map(|layer| timeline.runs.layers[layer].to_string()),
    }
}

fn without_numbers(name: &str) -> String {
    let mut letters =
        Vec::from_iter(name.chars().map(|it| if it.is_ascii_digit() { '*' } else { it }));
    letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    letters.into_iter().collect()
}

/// One name for several layers, with `*` for the numbers in which they differ.
fn common_name(names: &[&str]) -> Option<String> {
    let mut patterns = Vec::<(String, Vec<String>)>::new();
    for name in names {
        let words = name.split_inclusive(['.', '_']);
        let key = without_numbers(name);
        match patterns.iter_mut().take(MOST_NAMES).find(|(known, _)| *known == key) {
            None => patterns.push((key, words.map(String::from).collect())),
            Some((_, pattern)) => {
                let differing = pattern.iter_mut().zip(words).filter(|(old, new)| old != new);
                differing.for_each(|(old, new)| *old = without_numbers(new));
            }
        }
    }
    let named = Vec::from_iter(patterns.iter().take(MOST_NAMES).map(|(_, words)| words.concat()));
    let more = if patterns.len() > MOST_NAMES { " and others" } else { "" };
    (!named.is_empty()).then(|| named.join(", ") + more)
}

impl Peak {
    pub(super) fn new(
        (timeline, roles): (&Timeline, &Roles<'_>),
        (device, moment): (Device, usize),
        regions: &[RegionReport],
    ) -> Self {
        let entries = &timeline.storages.entries;
        let region = |origin: Origin| origin.row.map(|row| regions[row as usize].name.as_str());
        let (mut alike, mut listed) = (BTreeMap::new(), [0; 4]);
        for id in entries.keys().filter(|&id| entries[id].device == device && entries[id].bytes > 0)
        {
            let (entry, Some(role)) = (&entries[id], roles.at(id, moment)) else { continue };
            listed[role as usize] += entry.bytes;
            let what = (entry.operator.map(|operator| &operator.name), entry.form, entry.bytes);
            let (_, count, layers) = alike.entry((what, role, region(entry.origin))).or_insert((
                entry,
                0,
                BTreeSet::new(),
            ));
            *count += 1;
            layers.extend(entry.origin.layer);
        }
        let row = |((_, role, region), (entry, count, layers)): (
            (_, _, Option<&str>),
            (_, _, BTreeSet<_>),
        )| {
            let names =
                Vec::from_iter(layers.into_iter().map(|layer| &*timeline.runs.layers[layer]));
            let values = Values { count, layer: common_name(&names), ..describe(timeline, entry) };
            Alive { values, role, region: region.map(String::from) }
        };
        let mut values = Vec::from_iter(alike.into_iter().map(row));

        let run = timeline.runs.latest_at(moment);
        let origin = run.map(|run| run.origin).unwrap_or_default();
        let mut peak = Self {
            device: device.to_string(),
            seconds: timeline.seconds(moment),
            phase: run.map(|run| run.phase).unwrap_or_default(),
            is_replay: run.is_some_and(|run| run.is_replay),
            operator: run.map(|run| run.operator.name.clone()),
            is_running: run.is_some_and(|run| moment <= run.end),
            region: region(origin).map(String::from),
            layer: origin.layer.map(|layer| timeline.runs.layers[layer].to_string()),
            roles: RoleBytes::new(timeline, (device, moment), listed),
            values: Vec::new(),
        };
        if let (Some(operator), bytes @ 1..) = (peak.operator.clone(), peak.roles.workspace_bytes) {
            let workspace = Values {
                operator,
                bytes,
                count: 1,
                layer: peak.layer.clone(),
                ..Values::default()
            };
            values.push(Alive {
                values: workspace,
                role: Role::Workspace,
                region: peak.region.clone(),
            });
        }
        values.sort_by_key(|alive| Reverse(alive.values.total()));
        values.truncate(MOST_ROWS);
        values.sort_by_key(|alive| Reverse(alive.values.bytes));
        peak.values = values;
        peak
    }
}

#[cfg(test)]
mod tests {
    use super::common_name;

    #[test]
    fn several_layers_get_one_name() {
        let name = |names: &[&str]| common_name(names).unwrap();
        assert_eq!(name(&["head"]), "head");
        assert_eq!(name(&["h.0.mlp.up", "h.11.mlp.up"]), "h.*.mlp.up");
        assert_eq!(name(&["h_0_ln1", "h_0_up", "h_1_ln1", "h_1_up"]), "h_*_ln1, h_*_up");
        assert_eq!(
            name(&["embed", "layer1.0.bn3", "layer2.0.bn3", "z"]),
            "embed, layer*.0.bn3 and others"
        );
    }
}
