//! Selectors, which pick values by their operator or their tag.

use crate::{is_blank, nearest};

/// Every form of a selector, for messages.
pub const FORMS: [&str; 5] = ["matmul", "conv", "attention", "op:aten::NAME", "tag:NAME"];

/// What a selector's text says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector<'a> {
    /// `"matmul"`
    Matmul,
    /// `"conv"`
    Conv,
    /// `"attention"`
    Attention,
    /// `"op:NAMESPACE::NAME"`, or `"op:NAMESPACE::NAME.OVERLOAD"`
    Op(&'a str),
    /// `"tag:NAME"`
    Tag(&'a str),
}

/// Reads a selector. Case matters only in the name of an operator or a tag.
pub fn parse(text: &str) -> Option<Selector<'_>> {
    let (kind, name) = split(text);
    match (kind.as_str(), name) {
        ("matmul", None) => Some(Selector::Matmul),
        ("conv", None) => Some(Selector::Conv),
        ("attention", None) => Some(Selector::Attention),
        ("op", Some(name)) => {
            let (namespace, operator) = name.split_once("::")?;
            (is_word(namespace) && is_word(operator)).then_some(Selector::Op(name))
        }
        ("tag", Some(name)) if !name.is_empty() => Some(Selector::Tag(name)),
        _ => None,
    }
}

/// The selector that was probably meant by a text that does not parse.
pub fn correction(text: &str) -> Option<String> {
    let (kind, name) = split(text);
    let guess = match (kind.as_str(), name) {
        ("op" | "aten", Some(name)) => format!("op:aten::{}", name.trim_start_matches(':')),
        (kind, Some(name)) => format!("{}:{name}", nearest(kind, &["op", "tag"])?),
        (kind, None) => nearest(kind, &["matmul", "conv", "attention"])?.to_owned(),
    };
    parse(&guess).is_some().then_some(guess)
}

/// What comes before the first colon, in lower case, and what comes after it.
fn split(text: &str) -> (String, Option<&str>) {
    let mut parts = text.trim_matches(is_blank).splitn(2, ':').map(str::trim);
    (parts.next().unwrap_or_default().to_lowercase(), parts.next())
}

fn is_word(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_.".contains(c))
}
