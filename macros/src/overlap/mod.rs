//! The check for a region that calls one that it overlaps.
//!
//! It generates nothing but an error, so it cannot change what a program means, add a name to it or
//! raise a lint. `body` lists the calls in a function, asking `program` what the names in it mean,
//! and `search` follows them.
//!
//! One rule decides every doubt: valid code must compile. A call that might mean something else is
//! left out, and the check at run time covers it.

mod body;
mod calls;
mod expr;
mod patterns;
mod search;
mod standard;

use proc_macro2::{Group, Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, ImplItem, ItemImpl};

use crate::args::Args;
use crate::errors::{Errors, error};
use crate::program::{Compilation, Item, Scope};
use crate::tokens::mentions;

/// For a region attribute, on the function `name`.
pub fn check(name: &Ident, body: &Group) -> Option<Error> {
    search::overlap(locate(name)?, || syn::parse2(body.to_token_stream()).ok())
}

/// The function of this name, if its file shows it as it is.
fn locate(name: &Ident) -> Option<&'static Item> {
    let (_, function) = Compilation::current()?.locate(name.span().unwrap())?;
    function.filter(|function| function.name == name.to_string().trim_start_matches("r#"))
}

/// `#[check_overlap]`. Where a file shows the impl, `search` finds this attribute there, and the
/// regions check themselves. Elsewhere, only this sees the impl.
pub fn expand(args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    Args::of_check_overlap(args, &mut errors);
    if let Ok(block) = syn::parse2::<ItemImpl>(item.clone()) {
        errors.extend(check_unseen(&block).unwrap_or_default());
    // A syntax error inside an impl block is the compiler's to report.
    } else if syn::parse2::<syn::Item>(item.clone()).is_ok() || !mentions(&item, &["impl"]) {
        let help = "put it on the `impl` that holds the annotated methods";
        errors.push(error(TokenStream::new(), "#[check_overlap] goes on an impl block", help));
    }
    quote!(#errors #item)
}

fn check_unseen(block: &ItemImpl) -> Option<Vec<Error>> {
    let methods = block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(method) => Some(method),
        _ => None,
    });
    locate(&methods.clone().next()?.sig.ident).is_none().then_some(())?;
    let around = Compilation::current()?.locate(block.impl_token.span.unwrap());
    let scope =
        Scope::of_tokens(around.map(|it| it.0), quote!(#[::remat_macros::check_overlap] #block))?;
    let members = scope.items().first()?.contents()?.items();
    let pairs = members.iter().filter(|item| item.keyword == "fn").zip(methods);
    let pairs = pairs.filter(|(function, _)| function.exists() == Some(true));
    Some(
        pairs
            .filter_map(|(it, method)| search::overlap(it, || Some(method.block.clone())))
            .collect(),
    )
}
