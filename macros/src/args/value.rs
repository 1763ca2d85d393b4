//! Parsing and validating the value of each key.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use remat_syntax::{selector, size};
use syn::parse::ParseStream;
use syn::parse::discouraged::Speculative;
use syn::{Error, Expr, ExprLit, ExprPath, Lit, LitStr, Path, Token};

use crate::errors::{Errors, error};

pub fn name(key: &Ident, input: ParseStream) -> syn::Result<LitStr> {
    let name = string(key, input, "\"encoder\"")?;
    if name.value().trim().is_empty() {
        let help = "leave `name` out to name the region after its function";
        return Err(error(name, "the name is empty", help));
    }
    Ok(name)
}

pub fn group(key: &Ident, input: ParseStream) -> syn::Result<LitStr> {
    let group = string(key, input, "\"default\"")?;
    if group.value().trim().is_empty() {
        return Err(error(group, "the group is empty", format!("write `{key} = \"default\"`")));
    }
    Ok(group)
}

/// `u64::MAX` stands for `"auto"`.
pub fn budget(key: &Ident, input: ParseStream) -> syn::Result<u64> {
    let literal = string(key, input, "\"512MiB\"")?;
    let text = literal.value();
    if size::is_auto(&text) {
        return Ok(u64::MAX);
    }
    size::parse(&text).ok_or_else(|| {
        let help = match text.trim().to_lowercase().starts_with("au") {
            true => "write \"auto\", for whatever the device has left",
            false => "write a number and a unit, such as \"512MiB\" or \"1.5GB\"",
        };
        error(literal, format!("{text:?} is not a size"), help)
    })
}

pub fn condition(key: &Ident, input: ParseStream) -> syn::Result<Expr> {
    let expected = Expected { key, what: "a `bool` expression", example: "train" };
    match expected.parse(input)? {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Err(expected.unquote(&text)),
        condition => Ok(condition),
    }
}

pub fn function(key: &Ident, input: ParseStream) -> syn::Result<ExprPath> {
    Expected { key, what: "the path of a function", example: "my_rule" }.path(input)
}

pub fn crate_path(key: &Ident, input: ParseStream) -> syn::Result<Path> {
    let expected = Expected { key, what: "the path of the remat crate", example: "::remat" };
    let found = expected.path(input)?;
    if found.qself.is_some() || found.path.segments.iter().any(|part| !part.arguments.is_none()) {
        return Err(expected.mismatch(found));
    }
    Ok(found.path)
}

pub fn flag(key: &Ident, input: ParseStream) -> syn::Result<bool> {
    if input.peek(Token![=]) {
        let help = format!("write `{key}` alone, or leave it out");
        return Err(error(key, format!("`{key}` takes no value"), help));
    }
    Ok(true)
}

/// Reports each bad selector, and returns the others.
pub fn selectors(key: &Ident, input: ParseStream, errors: &mut Errors) -> syn::Result<Vec<LitStr>> {
    let expected = Expected { key, what: "a list of selectors", example: "[\"matmul\"]" };
    match expected.parse(input)? {
        Expr::Array(list) => {
            Ok(list.elems.into_iter().filter_map(|item| errors.take(selector(item))).collect())
        }
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => {
            Err(error(&text, expected.problem(), format!("write `{key} = [{:?}]`", text.value())))
        }
        other => Err(expected.mismatch(other)),
    }
}

fn selector(item: Expr) -> syn::Result<LitStr> {
    let selector = match ungroup(item) {
        Expr::Lit(ExprLit { lit: Lit::Str(selector), .. }) => selector,
        other => {
            let help = suggest_selector(&other.to_token_stream().to_string().replace(' ', ""));
            return Err(error(other, "a selector is a string", help));
        }
    };
    let text = selector.value();
    if selector::parse(&text).is_none() {
        return Err(error(selector, format!("unknown selector {text:?}"), suggest_selector(&text)));
    }
    Ok(selector)
}

/// `text` may be a selector that lacks only its quotes.
fn suggest_selector(text: &str) -> String {
    let [others @ .., last] = selector::FORMS;
    match selector::correction(text) {
        Some(meant) => format!("did you mean {meant:?}?"),
        None => format!("the selectors are \"{}\" and {last:?}", others.join("\", \"")),
    }
}

fn string(key: &Ident, input: ParseStream, example: &str) -> syn::Result<LitStr> {
    let expected = Expected { key, what: "a string", example };
    match expected.parse(input)? {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Ok(text),
        other => Err(expected.mismatch(other)),
    }
}

/// Removes the invisible brackets around a `macro_rules` argument.
fn ungroup(expr: Expr) -> Expr {
    match expr {
        Expr::Group(group) => ungroup(*group.expr),
        other => other,
    }
}

/// What a key takes, for its error messages.
struct Expected<'a> {
    key: &'a Ident,
    what: &'a str,
    example: &'a str,
}

impl Expected<'_> {
    /// Every value is an expression, so a wrong one is still consumed whole and blamed whole.
    fn parse(&self, input: ParseStream) -> syn::Result<Expr> {
        if input.parse::<Token![=]>().is_err() || input.is_empty() || input.peek(Token![,]) {
            return Err(self.mismatch(self.key));
        }
        let ahead = input.fork();
        if let Ok(expr) = ahead.parse() {
            input.advance_to(&ahead);
            return Ok(ungroup(expr));
        }
        let mut found = TokenStream::new();
        while !input.is_empty() && !input.peek(Token![,]) {
            found.extend([input.parse::<TokenTree>()?]);
        }
        Err(self.mismatch(found))
    }

    fn path(&self, input: ParseStream) -> syn::Result<ExprPath> {
        match self.parse(input)? {
            Expr::Path(path) => Ok(path),
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Err(self.unquote(&text)),
            other => Err(self.mismatch(other)),
        }
    }

    fn problem(&self) -> String {
        format!("`{}` takes {}", self.key, self.what)
    }

    fn mismatch(&self, found: impl ToTokens) -> Error {
        error(found, self.problem(), format!("for example, `{} = {}`", self.key, self.example))
    }

    fn unquote(&self, text: &LitStr) -> Error {
        error(text, self.problem(), format!("remove the quotes: `{} = {}`", self.key, text.value()))
    }
}
