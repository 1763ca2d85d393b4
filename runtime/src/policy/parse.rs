//! Turns the text of a policy into rules, or into an error with its line.

use toml::Spanned;
use toml::de::DeTable;

use super::file;
use super::globs::Globs;
use super::pattern::Pattern;
use super::rules::{GroupSettings, Rule, Rules};
use super::values::{Entry, Read, hint};
use crate::error::Error;
use crate::spec::{Mode, Options};

const VERSION: u64 = 1;
const MAX_RULES: usize = 10_000;
const MODES: [Mode; 4] = [Mode::Named, Mode::Checkpoint, Mode::Swap, Mode::Exclude];
const TOP_KEYS: &[&str] = &["version", "on_overlap", "verify", "rule", "group"];
const RULE_KEYS: &[&str] = &["match", "calls", "every", "mode", "keep", "only", "group", "budget"];
const GROUP_KEYS: &[&str] = &["min_size", "in_flight", "prefetch", "host_limit", "dir"];

pub(super) fn parse(text: &str, source: &str) -> Result<Rules, Error> {
    file::check_size(text.len(), source)?;
    let text = file::with_plain_line_ends(text.trim_start_matches('\u{feff}'));
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_at = |offset| line_ends.partition_point(|&end| end < offset) + 1;
    let mut rules = document(&text, line_at).map_err(|mistake| {
        Error::new(format!("{source}:{}: {}", line_at(mistake.span().start), mistake.get_ref()))
    })?;
    rules.source = source.to_owned();
    rules.globs = Globs::new(rules.rules.iter().flat_map(|rule| rule.pattern.globs()))
        .map_err(|cause| Error::new(format!("{source}: {cause}")))?;
    Ok(rules)
}

fn document(text: &str, line_at: impl Fn(usize) -> usize) -> Read<Rules> {
    let document = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let code = file::without_comments(text);
        let line = code.lines().nth(line_at(span.start) - 1);
        let cause = line.and_then(left_by_pasting).unwrap_or(error.message());
        Spanned::new(span, format!("this is not TOML: {cause}"))
    })?;
    let top = Table(document.get_ref());
    // A newer file may have keys that are unknown here, so its version is the better error.
    top.read("version", version)?;
    top.check_keys(TOP_KEYS)?;
    let mut rules = Rules {
        panics_on_overlap: top.read("on_overlap", |it| it.choice(&["warn", "panic"]))? == Some(1),
        verify: top.read("verify", Entry::flag)? == Some(true),
        ..Rules::default()
    };
    for entry in top.get("rule").map(Entry::items).unwrap_or_default() {
        if rules.rules.len() == MAX_RULES {
            return entry.fail("the policy has more than the limit of 10,000 rules");
        }
        rules.rules.push(rule(entry, line_at(entry.value.span().start))?);
    }
    if let Some(groups) = top.get("group") {
        for (name, value) in Table::of(groups, "a table, written [group.NAME]")?.0 {
            let (name, entry) = (name.get_ref().trim(), Entry { value, ..groups });
            let Some(table) = value.get_ref().as_table().filter(|_| !name.is_empty()) else {
                return entry.fail("a group's settings go under its name, as in [group.default]");
            };
            rules.groups.insert(name.to_owned(), group(Table(table))?);
        }
    }
    Ok(rules)
}

fn version(entry: Entry) -> Read<()> {
    match entry.number(1)? {
        VERSION => Ok(()),
        newer => entry.fail(format!(
            "version {newer} is newer than this remat reads; update remat, or write `version = {VERSION}`"
        )),
    }
}

fn rule(entry: Entry, line: usize) -> Read<Rule> {
    let table = Table::of(entry, "a table, written [[rule]]")?;
    table.check_keys(RULE_KEYS)?;
    let options = Options {
        keep: table.read("keep", Entry::selectors)?,
        only: table.read("only", Entry::selectors)?,
        group: table.read("group", Entry::text)?.map(String::from),
        budget: table.read("budget", Entry::budget)?,
        decide: None,
    };
    let Some(glob) = table.get("match") else {
        return entry.fail("this rule has no `match`; write `match = \"*\"` for every region");
    };
    let rule = Rule {
        line,
        pattern: Pattern::new(glob.text()?).or_else(|cause| glob.fail(cause))?,
        calls: table.read("calls", Entry::calls)?,
        every: table.read("every", |it| it.number(1))?,
        mode: table.read("mode", |it| Ok(MODES[it.choice(&MODES.map(Mode::word))?]))?,
        options,
    };
    // Every option is meaningless to a region that is off, so without a mode this finds any.
    let meaningless = rule.options.meaningless(rule.mode.unwrap_or(Mode::Named)).next();
    match (rule.mode, meaningless) {
        (None, None) => {
            entry.fail("this rule changes nothing; give it a `mode`, such as \"checkpoint\"")
        }
        (Some(mode), Some(key)) => table.get(key).unwrap_or(entry).fail(format!(
            "`{key}` means nothing with `mode = \"{}\"`; remove it, or write `mode = \"{}\"`",
            mode.word(),
            Mode::for_option(key).word()
        )),
        _ => Ok(rule),
    }
}

fn group(table: Table) -> Read<GroupSettings> {
    table.check_keys(GROUP_KEYS)?;
    Ok(GroupSettings {
        min_size: table.read("min_size", Entry::bytes)?,
        in_flight: table.read("in_flight", Entry::bytes)?,
        prefetch: table.read("prefetch", Entry::bytes)?,
        host_limit: table.read("host_limit", Entry::bytes)?,
        dir: table.read("dir", Entry::directory)?,
    })
}

/// A table whose keys may be in any case.
struct Table<'a>(&'a DeTable<'a>);

impl<'a> Table<'a> {
    fn of(entry: Entry<'a>, expected: &str) -> Read<Self> {
        entry.value.get_ref().as_table().map(Self).map_or_else(|| entry.wrong_type(expected), Ok)
    }

    fn get(&self, key: &'static str) -> Option<Entry<'a>> {
        let (_, value) = self.0.iter().find(|(it, _)| it.get_ref().eq_ignore_ascii_case(key))?;
        Some(Entry { key, value })
    }

    fn read<T>(&self, key: &'static str, read: fn(Entry<'a>) -> Read<T>) -> Read<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Each key must be one of `known`, and come once. The error is for the first in the file.
    fn check_keys(&self, known: &[&str]) -> Read<()> {
        let (mut keys, mut seen) = (Vec::from_iter(self.0.keys()), Vec::new());
        keys.sort_by_key(|key| key.span().start);
        for key in keys {
            let word = key.get_ref().to_ascii_lowercase();
            if !known.contains(&word.as_str()) {
                let message = format!("unknown key `{}`; {}", key.get_ref(), help(&word, known));
                return Err(Spanned::new(key.span(), message));
            }
            if seen.contains(&word) {
                return Err(Spanned::new(key.span(), format!("`{word}` is given twice")));
            }
            seen.push(word);
        }
        Ok(())
    }
}

fn help(unknown: &str, known: &[&str]) -> String {
    match unknown {
        // What the attributes call these two.
        "swap" if known == RULE_KEYS => "did you mean `group`?".into(),
        "name" if known == RULE_KEYS => "did you mean `match`?".into(),
        key if TOP_KEYS.contains(&key) => {
            "it belongs at the top of the file, before any table".into()
        }
        key if RULE_KEYS.contains(&key) => "it belongs in a [[rule]] table".into(),
        key if GROUP_KEYS.contains(&key) => "it belongs in a [group.NAME] table".into(),
        key => hint(key, known),
    }
}

/// What a web page or a word processor has left in a line, which is hard to see.
fn left_by_pasting(code: &str) -> Option<&'static str> {
    if code.trim_start().starts_with("```") {
        Some("remove the Markdown fence")
    } else if code.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
        Some("it has curly quotes; write straight ones")
    } else if code.contains(|c: char| !c.is_ascii() && remat_syntax::is_blank(c)) {
        Some("it has a no-break or other unusual space; write a plain one")
    } else {
        None
    }
}
