use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::selector::Selector;
use remat_syntax::size;

const CLEAN: &str = "version = 1\nverify = true\n\n[[rule]]\nmatch = \"a/b*\"\ncalls = \"0..16\"\n\
                     mode = \"checkpoint\"\nkeep = [\"matmul\"]\nbudget = \"512MiB\"\n\n\
                     [group.blocks]\nmin_size = \"64KiB\"\n";

fn meaning(bytes: &[u8]) -> String {
    format!("{:?}", file::decode(bytes).unwrap().parse::<Policy>().unwrap())
}

fn error(text: &str) -> String {
    text.parse::<Policy>().unwrap_err().to_string()
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let marked = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let variants: [Vec<u8>; 11] = [
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        [CLEAN.as_bytes(), b"# caf\xe9\n"].concat(),
        CLEAN.replace("\"checkpoint\"", "\"Checkpoint\"").into(),
        CLEAN.replace("512MiB", "512 mib").into(),
        CLEAN.replace("\"\n", "\u{200b}\"\n").into(),
        CLEAN.replace("\"512MiB\"", "536_870_912").into(),
        CLEAN.replace("[\"matmul\"]", "\" MatMul\"").into(),
        CLEAN.replace("0..16", "..=15").into(),
        CLEAN.replace("true", "\"True\"").into(),
    ];
    for variant in variants {
        assert_eq!(meaning(&variant), meaning(CLEAN.as_bytes()));
    }
}

#[test]
fn damage_is_refused_everywhere_but_in_a_comment() {
    let cases: [(&[u8], Option<usize>); 7] = [
        (b"[[rule]]\nmatch = \"layer#\xe9\"", Some(2)),
        (b"[group.'#\xe9']", Some(1)),
        (b"rule = { match = '#', group = '\xe9' }", Some(1)),
        (b"[group.g]\ndir = '''\n# \xe9'''", Some(3)),
        (b"# a comment\r[group.g]\rdir = '\xe9'", Some(3)),
        (b"[group.g]\ndir = '#' # caf\xe9", None),
        (b"# l'\xe9t\xe9 \"\n[group.g]", None),
    ];
    for (bytes, line) in cases {
        assert_eq!(file::decode(bytes).err(), line, "{}", bytes.escape_ascii());
    }
    assert!(error("rule = { match = '#', mode = “off” }").contains("curly quotes"));
}

#[test]
fn mistakes_get_their_line_and_a_suggestion() {
    let mistakes = [
        ("version = 1", "version = 2\nnovelty = 1", "policy:1: version 2 is newer"),
        ("verify", "verfy", "policy:2: unknown key `verfy`; did you mean `verify`?"),
        ("a/b*", "a/[b", "policy:5: `[b` is not a glob"),
        ("0..16", "16..0", "policy:6: `16..0` holds no call"),
        (
            "calls = \"0..16\"",
            "every = 0",
            "policy:6: `every` must be a whole number of at least 1",
        ),
        (
            "\"checkpoint\"",
            "\"chekpoint\"",
            "policy:7: `chekpoint` is not a value of `mode`; did you",
        ),
        ("\"checkpoint\"", "checkpoint", "policy:7: this is not TOML"),
        ("\"checkpoint\"", "\"swap\"", "policy:8: `keep` means nothing with `mode = \"swap\"`"),
        ("matmul", "matmuls", "policy:8: `matmuls` is not a selector; did you mean `matmul`?"),
        ("512MiB", "512 MiBs", "policy:9: `512 MiBs` is not a size"),
        ("512MiB", "-1GiB", "policy:9: `-1GiB` is not a size"),
        ("min_size", "budget", "policy:12: unknown key `budget`; it belongs in a [[rule]] table"),
        ("version", "```toml\nversion", "policy:1: this is not TOML: remove the Markdown fence"),
        ("\"a/b*\"", "“a/b*”", "policy:5: this is not TOML: it has curly quotes"),
        ("mode = ", "mode\u{a0}= ", "policy:7: this is not TOML: it has a no-break"),
        ("match = \"a/b*\"", "", "policy:4: this rule has no `match`"),
    ];
    for (right, wrong, expected) in mistakes {
        let message = error(&CLEAN.replace(right, wrong));
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn a_tilde_is_the_home_directory() {
    let dir = |text: &str| {
        let policy: Policy = format!("[group.g]\ndir = '{text}'").parse().unwrap();
        policy.0.groups["g"].dir.clone().unwrap()
    };
    assert_eq!(dir("~/scratch"), std::env::home_dir().unwrap().join("scratch"));
    assert_eq!(dir("~scratch/~"), Path::new("~scratch/~"));
}

#[test]
fn huge_policies_are_refused() {
    let rule = "[[rule]]\nmatch = 'a'\nmode = 'off'\n";
    assert!(rule.repeat(10_000).parse::<Policy>().is_ok());
    assert!(error(&rule.repeat(10_001)).contains("10,000 rules"));
    assert!(error(&"#".repeat((1 << 20) + 1)).contains("1 MiB"));
    assert!(Policy::from_file("/dev/zero").unwrap_err().to_string().contains("1 MiB"));
    assert!(error(&format!("rule = {}", "[".repeat(100_000))).starts_with("policy:1: "));
}

#[test]
fn no_input_makes_a_parser_panic() {
    let pieces = [
        "\"",
        "[",
        "]",
        "{",
        "}",
        "*",
        "/",
        "\\",
        "..",
        "=",
        "\n",
        "\r",
        "\0",
        "é",
        "\u{feff}",
        ":",
        "::",
        "-",
        "1e999",
        "99999999999999999999",
        "0x",
        ".",
        "op:",
        "tag:",
        "EiB",
        "nan",
    ];
    let (mut rng, mut accepted) = (StdRng::seed_from_u64(0), 0);
    for _ in 0..20_000 {
        let mut bytes = CLEAN.as_bytes().to_vec();
        for _ in 0..rng.gen_range(1..4) {
            let start = rng.gen_range(0..bytes.len());
            let end = bytes.len().min(start + rng.gen_range(0..4));
            bytes.splice(start..end, pieces.choose(&mut rng).unwrap().bytes());
        }
        match file::decode(&bytes).map(|text| text.parse::<Policy>()) {
            Ok(Ok(_)) => accepted += 1,
            Ok(Err(error)) => assert!(error.to_string().starts_with("policy:"), "{error}"),
            Err(line) => assert!(line >= 1),
        }
        let word: String = pieces.choose_multiple(&mut rng, 3).copied().collect();
        if let Ok(selector) = word.parse::<Selector>() {
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
        assert!(
            size::parse(&word).is_none() || word.contains(|c: char| c.is_ascii_digit()),
            "{word}"
        );
    }
    assert!(accepted > 20);
}

#[test]
fn patterns_match_names_and_paths() {
    let matches = |pattern: &str, path: &[&str]| {
        let policy = format!("[[rule]]\nmatch = '{pattern}'\nmode = 'off'").parse().unwrap();
        let (name, around) = path.split_last().unwrap();
        Matcher::new(policy).first_rule(name, around.iter().copied(), 0).is_some()
    };
    assert!(matches("Block::*", &["Model::forward", "Block::forward"]));
    assert!(!matches("Block", &["Block::forward"]));
    assert!(matches("encoder/block", &["model", "encoder", "stage", "block"]));
    assert!(!matches("encoder/block", &["model", "decoder", "block"]));
    assert!(!matches("encoder/block", &["block", "encoder"]));
    assert!(!matches("b/a/c", &["a", "b", "c"]));
    assert!(matches("layers/0", &["layers/0"]));
}
