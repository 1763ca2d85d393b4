//! Finds names in a policy that the program does not use, but nearly does.

use rustc_hash::{FxHashMap, FxHashSet};

use super::rules::Rules;

/// Among more names than this, only those with the same first letter are compared with a word.
const FEW_NAMES: usize = 100;
/// A comparison takes about a microsecond. Once these are spent, words get no hint.
const MAX_COMPARISONS: usize = 100_000;

/// One remark for each such name. `regions` and `groups` are the names that the program has used.
pub(crate) fn misspellings(policies: &[&Rules], regions: &[&str], groups: &[&str]) -> Vec<String> {
    let mut remarks = of_regions(policies, regions);
    remarks.extend(of_groups(policies, groups));
    remarks
}

fn of_regions(policies: &[&Rules], regions: &[&str]) -> Vec<String> {
    let names: FxHashSet<&str> = regions.iter().copied().collect();
    // In reverse, so that the first region with each method stays.
    let by_method: FxHashMap<&str, &str> =
        regions.iter().rev().filter_map(|&name| Some((name.rsplit("::").next()?, name))).collect();
    let (mut remarks, mut allowance) = (Vec::new(), MAX_COMPARISONS);
    for Rules { rules, globs, source, .. } in policies {
        let matched = FxHashSet::from_iter(regions.iter().flat_map(|name| globs.matching(name)));
        let is_unknown = |glob: &str| !names.contains(glob) && !matched.contains(glob);
        for rule in rules.iter().filter(|rule| is_unknown(&rule.pattern.text)) {
            let mut parts = rule.pattern.parts();
            if let Some(name) = parts.find(|part| is_unknown(part))
                && let Some(near) =
                    by_method.get(name).copied().or_else(|| nearest(name, regions, &mut allowance))
            {
                let hint = format!("no region was called `{name}`; did you mean `{near}`?");
                remarks.push(format!("{source}:{}: {hint}", rule.line));
            }
        }
    }
    remarks
}

fn of_groups(policies: &[&Rules], groups: &[&str]) -> Vec<String> {
    let used = groups.iter().copied().collect();
    let (mut remarks, mut allowance) = (Vec::new(), MAX_COMPARISONS);
    for rules in policies {
        let mut without_table = groups.to_vec();
        without_table.retain(|group| !rules.groups.contains_key(*group));
        for name in rules.unused_groups(&used) {
            if let Some(near) = nearest(name, &without_table, &mut allowance) {
                let hint =
                    format!("regions use the group `{near}`, but the table is [group.{name}]");
                remarks.push(format!("{}: {hint}", rules.source));
            }
        }
    }
    remarks
}

/// Takes its comparisons from `allowance`.
fn nearest<'a>(word: &str, names: &[&'a str], allowance: &mut usize) -> Option<&'a str> {
    let initial = |name: &str| name.bytes().next().map(|byte| byte.to_ascii_lowercase());
    let mut shortlist = names.to_vec();
    if names.len() > FEW_NAMES {
        shortlist.retain(|name| initial(name) == initial(word));
    }
    *allowance = allowance.checked_sub(shortlist.len())?;
    remat_syntax::nearest(word, &shortlist)
}
