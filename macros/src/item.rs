//! Parsing and validating the function under a region attribute.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, ReturnType, Signature, Visibility};

use crate::errors::{Errors, error};
use crate::kind::Kind;
use crate::tokens::find_word;

/// A function, as the user's own tokens. The body is never printed from a syntax tree, so a syntax
/// error in it, or syntax newer than this crate, is left to the compiler.
pub struct Function {
    /// Attributes, visibility and signature.
    pub head: TokenStream,
    pub name: Ident,
    pub output: ReturnType,
    pub body: Group,
}

impl Function {
    /// Gives `None`, and at least one error, if `kind` cannot go on `item`.
    pub fn parse(kind: Kind, item: TokenStream, errors: &mut Errors) -> Option<Self> {
        let (signature, body) =
            errors.take((|input: ParseStream| split(kind, input)).parse2(item.clone()))?;
        let mut mistakes = Vec::new();
        if let Some(token) = signature.constness {
            let help = "remove `const`: a region is entered at run time";
            mistakes.push(error(token, format!("{kind} cannot go on a const function"), help));
        }
        if let Some(token) = signature.asyncness {
            let help = "a region belongs to one thread and cannot span an `.await`; \
                        move the tensor code into a function that is not async";
            mistakes.push(error(token, format!("{kind} cannot go on an async function"), help));
        }
        match body.as_ref().map(|body| earlier_attribute(body.stream())) {
            None => {
                let help = "put it on the method in each impl, or give this one a default body";
                let problem = format!("{kind} needs a function with a body");
                mistakes.push(error(&signature.ident, problem, help));
            }
            Some(Some(earlier)) => {
                let name = &signature.ident;
                let problem =
                    format!("overlapping regions: `{name}` has both {earlier} and {kind}");
                // Empty tokens put the error on this attribute.
                mistakes.push(error(TokenStream::new(), problem, stacking_help(earlier, kind)));
            }
            Some(None) => {}
        }
        if !mistakes.is_empty() {
            errors.extend(mistakes);
            return None;
        }
        let mut head: Vec<_> = item.into_iter().collect();
        head.pop();
        let Signature { ident: name, output, .. } = signature;
        Some(Self { head: head.into_iter().collect(), name, output, body: body? })
    }
}

fn split(kind: Kind, input: ParseStream) -> syn::Result<(Signature, Option<Group>)> {
    input.call(Attribute::parse_outer)?;
    input.parse::<Visibility>()?;
    let first: Option<TokenTree> = input.fork().parse()?;
    let signature = input.parse().map_err(|_| {
        let help = match &first {
            Some(TokenTree::Ident(word)) if word == "impl" || word == "trait" => {
                "put it on a method inside this block"
            }
            _ => "put it on the function that does the work, such as `forward`",
        };
        error(&first, format!("{kind} goes on a function"), help)
    })?;
    Ok((signature, braces(input.parse()?)))
}

/// A `$body:block` from `macro_rules` arrives inside invisible brackets.
fn braces(token: TokenTree) -> Option<Group> {
    let TokenTree::Group(group) = token else { return None };
    match group.delimiter() {
        Delimiter::None => braces(group.stream().into_iter().next()?),
        _ => Some(group),
    }
}

/// Searches at any depth, because an attribute between the two may have wrapped the body. Those on
/// nested functions are not found: they expand later.
fn earlier_attribute(body: TokenStream) -> Option<Kind> {
    find_word(body, &mut |word| {
        let word = word.starts_with("__REMAT_").then_some(word)?;
        Kind::ALL.into_iter().find(|kind| word == kind.site_name())
    })
}

fn stacking_help(first: Kind, second: Kind) -> &'static str {
    match (first, second) {
        (Kind::Checkpoint, Kind::Swap) | (Kind::Swap, Kind::Checkpoint) => {
            "to swap what a checkpoint keeps, write #[checkpoint(swap = \"default\")]"
        }
        _ if first == second => "merge their keys into one attribute",
        (Kind::Region, _) | (_, Kind::Region) => {
            "remove #[region]: the other attribute takes a `name` too, and policies match it"
        }
        _ => "remove one, or move part of the body into a function of its own",
    }
}
