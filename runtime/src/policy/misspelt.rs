//! Finds names in a policy that the program does not use, but nearly does.

use super::Rules;
use crate::error::nearest;

impl Rules {
    /// One remark for each such name. The arguments are the names that the program has used.
    pub fn misspellings(&self, regions: &[&str], groups: &[&str]) -> Vec<String> {
        let source = &self.source;
        let of_rules = self.rules.iter().filter_map(|rule| {
            let (name, line) = (rule.pattern.stranger(regions)?, rule.line);
            let is_its_method = |region: &&str| region.rsplit("::").next() == Some(name);
            let near =
                regions.iter().copied().find(is_its_method).or_else(|| nearest(name, regions))?;
            Some(format!("{source}:{line}: no region was called `{name}`; did you mean `{near}`?"))
        });
        let unset: Vec<&str> =
            groups.iter().copied().filter(|&name| !self.groups.contains_key(name)).collect();
        let of_groups = self.unused_groups(groups).filter_map(|name| {
            let near = nearest(name, &unset)?;
            Some(format!(
                "{source}: regions use the group `{near}`, but the table is [group.{name}]"
            ))
        });
        of_rules.chain(of_groups).collect()
    }

    /// The groups that rules send values to.
    pub fn groups_of_rules(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().filter_map(|rule| rule.options.group.as_deref())
    }

    /// The `[group.NAME]` tables that are for none of these groups.
    pub fn unused_groups(&self, groups: &[&str]) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str).filter(|name| !groups.contains(name))
    }
}
