//! Turns the text of a policy into rules, or into an error with its line.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::file;
use super::pattern::Pattern;
use super::rules::{GroupSettings, Rule, Rules};
use super::values::{self, Read};
use crate::error::{Error, suggestion};
use crate::selector::Selector;
use crate::spec::{Mode, Options};

const VERSION: u64 = 1;
const MAX_RULES: usize = 10_000;
const TOP_KEYS: &[&str] = &["version", "on_overlap", "verify", "rule", "group"];
const RULE_KEYS: &[&str] = &["match", "calls", "every", "mode", "keep", "only", "group", "budget"];
const GROUP_KEYS: &[&str] = &["min_size", "in_flight", "prefetch", "host_limit", "dir"];
const PLACES: [(&[&str], &str); 3] = [
    (TOP_KEYS, "at the top of the file, before any table"),
    (RULE_KEYS, "in a [[rule]] table"),
    (GROUP_KEYS, "in a [group.NAME] table"),
];

type Value<'a> = Spanned<DeValue<'a>>;

struct Parser<'a> {
    source: &'a str,
    line_starts: Vec<usize>,
}

/// One key of a table, in lower case, with its value.
struct Entry<'a> {
    key: &'static str,
    value: &'a Value<'a>,
}

pub(super) fn parse(text: &str, source: &str) -> Result<Rules, Error> {
    if text.len() > file::MAX_BYTES {
        return Err(file::too_large(source));
    }
    let text = file::with_plain_line_ends(text.trim_start_matches('\u{feff}'));
    let line_starts = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    let parser = Parser { source, line_starts };
    let document = DeTable::parse(&text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let code = file::without_comments(&text);
        let line = code.lines().nth(parser.line(span.clone()) - 1);
        let cause = line.and_then(left_by_pasting).unwrap_or(error.message());
        parser.error(span, format!("this is not TOML: {cause}"))
    })?;
    parser.document(document.get_ref())
}

impl Parser<'_> {
    fn line(&self, span: Range<usize>) -> usize {
        self.line_starts.partition_point(|&start| start <= span.start) + 1
    }

    fn error(&self, span: Range<usize>, message: String) -> Error {
        Error::new(format!("{}:{}: {message}", self.source, self.line(span)))
    }

    fn read<'a, T>(
        &self,
        entry: &Entry<'a>,
        read: impl FnOnce(&str, &'a DeValue<'a>) -> Read<T>,
    ) -> Result<T, Error> {
        read(entry.key, entry.value.get_ref()).map_err(|text| self.error(entry.value.span(), text))
    }

    /// A table's entries in the file's order. Each key must be one of `known`, and come once.
    fn entries<'a>(
        &self,
        table: &'a DeTable<'a>,
        known: &[&'static str],
    ) -> Result<Vec<Entry<'a>>, Error> {
        let mut written: Vec<_> = table.iter().collect();
        written.sort_by_key(|(key, _)| key.span().start);
        let mut entries = Vec::<Entry>::new();
        for (key, value) in written {
            let word = key.get_ref().to_lowercase();
            let message = match known.iter().find(|known| **known == word) {
                Some(key) if entries.iter().all(|entry| entry.key != *key) => {
                    entries.push(Entry { key, value });
                    continue;
                }
                Some(_) => format!("`{word}` is given twice"),
                None => format!("unknown key `{}`; {}", key.get_ref(), help(&word, known)),
            };
            return Err(self.error(key.span(), message));
        }
        Ok(entries)
    }

    fn table<'a>(&self, entry: &Entry<'a>, expected: &str) -> Result<&'a DeTable<'a>, Error> {
        self.read(entry, |key, value| {
            value.as_table().map_or_else(|| values::wrong_type(key, expected, value), Ok)
        })
    }

    fn document(&self, table: &DeTable) -> Result<Rules, Error> {
        // A newer file may have keys that are unknown here, so its version is the better error.
        if let Some((_, value)) =
            table.iter().find(|(key, _)| key.get_ref().eq_ignore_ascii_case("version"))
        {
            self.read(&Entry { key: "version", value }, |key, value| {
                match values::number(key, value, 1)? {
                    VERSION => Ok(()),
                    newer => Err(format!(
                        "version {newer} is newer than this remat reads; update remat, or write `version = {VERSION}`"
                    )),
                }
            })?;
        }
        let mut rules = Rules { source: self.source.to_owned(), ..Rules::default() };
        for entry in self.entries(table, TOP_KEYS)? {
            match entry.key {
                "on_overlap" => {
                    let choices = [("warn", false), ("panic", true)];
                    rules.panics_on_overlap =
                        self.read(&entry, |k, v| values::choice(k, v, &choices))?;
                }
                "verify" => rules.verify = self.read(&entry, values::flag)?,
                "rule" => {
                    let items = items(&entry);
                    if let Some(extra) = items.get(MAX_RULES) {
                        let message = "the policy has more than the limit of 10,000 rules";
                        return Err(self.error(extra.value.span(), message.into()));
                    }
                    rules.rules =
                        items.iter().map(|item| self.rule(item)).collect::<Result<_, _>>()?;
                }
                "group" => {
                    for (name, value) in self.table(&entry, "a table, written [group.NAME]")? {
                        let (span, name) = (name.span(), name.get_ref().trim());
                        if name.is_empty() || !value.get_ref().is_table() {
                            let message =
                                "a group's settings go under its name, as in [group.default]";
                            return Err(self.error(span, message.into()));
                        }
                        rules
                            .groups
                            .insert(name.to_owned(), self.group(&Entry { key: "group", value })?);
                    }
                }
                _ => {}
            }
        }
        Ok(rules)
    }

    fn rule(&self, rule: &Entry) -> Result<Rule, Error> {
        let entries = self.entries(self.table(rule, "a table, written [[rule]]")?, RULE_KEYS)?;
        let (mut pattern, mut calls, mut every, mut mode) = (None, None, None, None);
        let mut options = Options::default();
        for entry in &entries {
            match entry.key {
                "match" => {
                    pattern = Some(self.read(entry, |k, v| Pattern::new(values::text(k, v)?))?)
                }
                "calls" => calls = Some(self.read(entry, values::calls)?),
                "every" => every = Some(self.read(entry, |k, v| values::number(k, v, 1))?),
                "mode" => {
                    let modes = [Mode::Named, Mode::Checkpoint, Mode::Swap, Mode::Exclude];
                    let choices = modes.map(|mode| (mode.word(), mode));
                    mode = Some(self.read(entry, |k, v| values::choice(k, v, &choices))?);
                }
                "keep" => options.keep = Some(self.selectors(entry)?),
                "only" => options.only = Some(self.selectors(entry)?),
                "group" => options.group = Some(self.read(entry, values::text)?.to_owned()),
                _ => options.budget = Some(self.read(entry, values::budget)?),
            }
        }
        let fail = |message: &str| self.error(rule.value.span(), message.into());
        let pattern = pattern.ok_or_else(|| {
            fail("this rule has no `match`; write `match = \"*\"` for every region")
        })?;
        // Every option is meaningless to a region that is off.
        if mode.is_none() && options.meaningless(Mode::Named).next().is_none() {
            return Err(fail(
                "this rule changes nothing; give it a `mode`, such as \"checkpoint\"",
            ));
        }
        if let Some(mode) = mode
            && let Some(key) = options.meaningless(mode).next()
            && let Some(entry) = entries.iter().find(|entry| entry.key == key)
        {
            let wanted = Mode::for_option(key).word();
            let message = format!(
                "`{key}` means nothing with `mode = \"{}\"`; remove it, or write `mode = \"{wanted}\"`",
                mode.word()
            );
            return Err(self.error(entry.value.span(), message));
        }
        Ok(Rule { line: self.line(rule.value.span()), pattern, calls, every, mode, options })
    }

    fn selectors(&self, entry: &Entry) -> Result<Vec<Selector>, Error> {
        items(entry).iter().map(|item| self.read(item, values::selector)).collect()
    }

    fn group(&self, group: &Entry) -> Result<GroupSettings, Error> {
        let mut settings = GroupSettings::default();
        for entry in self.entries(self.table(group, "a table")?, GROUP_KEYS)? {
            let size = match entry.key {
                "min_size" => &mut settings.min_size,
                "in_flight" => &mut settings.in_flight,
                "prefetch" => &mut settings.prefetch,
                "host_limit" => &mut settings.host_limit,
                _ => {
                    settings.dir = Some(self.read(&entry, values::directory)?);
                    continue;
                }
            };
            *size = Some(self.read(&entry, values::bytes)?);
        }
        Ok(settings)
    }
}

/// What a web page or a word processor has left in a line, which is hard to see.
fn left_by_pasting(code: &str) -> Option<&'static str> {
    if code.trim_start().starts_with("```") {
        Some("remove the Markdown fence")
    } else if code.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
        Some("it has curly quotes; write straight ones")
    } else if code
        .contains(|c: char| !c.is_ascii() && (c.is_whitespace() || values::ZERO_WIDTH.contains(&c)))
    {
        Some("it has a no-break or other unusual space; write a plain one")
    } else {
        None
    }
}

/// The items of a list. Anything else counts as a list of one.
fn items<'a>(entry: &Entry<'a>) -> Vec<Entry<'a>> {
    match entry.value.get_ref().as_array() {
        Some(items) => items.iter().map(|value| Entry { key: entry.key, value }).collect(),
        None => vec![Entry { key: entry.key, value: entry.value }],
    }
}

fn help(unknown: &str, known: &[&str]) -> String {
    // What the attributes call these two.
    let renamed = [("swap", "group"), ("name", "match")];
    if let Some((_, key)) = renamed.iter().find(|(word, _)| *word == unknown && known == RULE_KEYS)
    {
        return format!("did you mean `{key}`?");
    }
    match PLACES.iter().find(|(keys, _)| keys.contains(&unknown)) {
        Some((_, place)) => format!("it belongs {place}"),
        None => suggestion(unknown, known),
    }
}
