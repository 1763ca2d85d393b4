//! Points out what had no effect in a step: rules, group settings, selectors and regions.

use rustc_hash::FxHashSet;

use super::whole::Report;
use crate::policy::{Policy, misspellings};

use crate::profile::{Idleness, RegionReport};

/// `policies` has each policy that was in force, with its rules that decided a call.
pub(super) fn add(report: &mut Report, policies: &[(Policy, FxHashSet<usize>)], rows: &[Idleness]) {
    let regions: Vec<&str> = report.totals.regions.iter().map(|region| &*region.name).collect();
    let groups: Vec<&str> = report.totals.groups.iter().map(|group| &*group.name).collect();
    let used_groups = groups.iter().copied().collect();
    for (Policy(rules), used) in policies {
        let unused = (0..rules.rules.len()).filter(|rule| !used.contains(rule));
        report.unmatched_rules.extend(unused.map(|rule| rules.describe(rule)));
        let unused = |name| format!("no region used [group.{name}] ({})", rules.source);
        report.notes.extend(rules.unused_groups(&used_groups).map(unused));
    }
    let all_rules = Vec::from_iter(policies.iter().map(|(policy, _)| &*policy.0));
    report.notes.extend(misspellings(&all_rules, &regions, &groups));

    let has_refusals = report.totals.groups.iter().any(|group| group.bytes_refused > 0);
    for (region, idle) in report.totals.regions.iter().zip(rows) {
        let name = format!("{} `{}` ({})", region.mode, region.name, region.location);
        let selectors = idle.selectors.iter().filter(|_| !idle.is_overruled);
        report.notes.extend(selectors.map(|s| format!("`{s}` matched nothing in {name}")));
        // A refusal has its own warning, with the real cause.
        let why = why_idle(region, idle).filter(|_| region.mode != "swap" || !has_refusals);
        report.notes.extend(why.map(|why| format!("{name} saves nothing: {why}")));
    }
}

fn why_idle(region: &RegionReport, idle: &Idleness) -> Option<&'static str> {
    if region.recomputed_bytes > 0 || region.swapped_bytes > 0 {
        return None;
    }
    match region.mode {
        "checkpoint" if region.budget_bytes.is_some() => {
            Some("its budget gave it no cause to drop a value")
        }
        "checkpoint" => Some("backward needs only its inputs and what it keeps"),
        "swap" if idle.is_overruled => Some("the checkpoint around it decides"),
        "swap" => Some("the newest call's values, small ones and those still in use all stay"),
        _ => None,
    }
}
