//! Checks the pages' policy files and links.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
struct Page {
    links: Vec<String>,
    anchors: Vec<String>,
    toml_blocks: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let markdown = fs::read_to_string(path).unwrap();
        let (mut page, mut text, mut is_toml) = (Self::default(), String::new(), false);
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    is_toml = kind == CodeBlockKind::Fenced("toml".into());
                    text.clear();
                }
                Event::Text(part) | Event::Code(part) => text.push_str(&part),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) if is_toml => page.toml_blocks.push(text.clone()),
                _ => {}
            }
        }
        page
    }
}

/// The id that mdBook gives a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn in_book(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path).canonicalize().unwrap()
}

fn pages() -> impl Iterator<Item = PathBuf> {
    crate::PAGES.iter().map(|path| in_book(path))
}

fn check_link(from: &Path, link: &str) -> Result<(), &'static str> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    let target = target.canonicalize().map_err(|_| "there is no such file")?;
    let guide = in_book("src");
    if from.starts_with(&guide) && !target.starts_with(&guide) {
        return Err("the built guide does not have that file");
    }
    if !anchor.is_empty() && !Page::read(&target).anchors.iter().any(|known| known == anchor) {
        return Err("there is no such heading");
    }
    Ok(())
}

#[test]
fn internal_links_resolve() {
    let mut broken = Vec::new();
    for path in pages() {
        for link in Page::read(&path).links.iter().filter(|link| !link.contains("://")) {
            if let Err(cause) = check_link(&path, link) {
                broken.push(format!("{}: {link}: {cause}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn policy_files_parse() {
    let mut count = 0;
    for path in pages() {
        let blocks = Page::read(&path).toml_blocks;
        for block in blocks.iter().filter(|block| !block.starts_with("[dependencies]")) {
            if let Err(error) = block.parse::<remat::Policy>() {
                panic!("{}: {error}\n{block}", path.display());
            }
            count += 1;
        }
    }
    assert!(count > 0, "no policy was found");
}

#[test]
fn every_chapter_is_tested_and_in_the_summary() {
    let summary = in_book("src/SUMMARY.md");
    let listed = Page::read(&summary).links;
    for entry in fs::read_dir(in_book("src")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") && path != summary {
            let name = path.display();
            assert!(pages().any(|page| page == path), "add {name} to book/lib.rs");
            assert!(listed.iter().any(|link| path.ends_with(link)), "add {name} to SUMMARY.md");
        }
    }
}
