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
mod patterns;
mod search;
mod standard;

use proc_macro2::{Group, Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, ImplItem, ItemImpl};

use crate::args::Args;
use crate::errors::{Errors, error};
use crate::program::{Compilation, Item, Region, Scope};
use crate::tokens::mentions;

/// For a region attribute, on the function `name`.
pub fn check(region: Region, name: &Ident, body: &Group) -> Option<Error> {
    search::has_limits(region).then_some(())?;
    let function = locate(name)?;
    search::overlap(function, region, || syn::parse2(body.to_token_stream()).ok())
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
    match syn::parse2::<ItemImpl>(item.clone()) {
        Ok(block) => errors.extend(check_unseen(&block).unwrap_or_default()),
        // A syntax error inside an impl block is the compiler's to report.
        Err(_) if syn::parse2::<syn::Item>(item.clone()).is_err() && mentions(&item, &["impl"]) => {
        }
        Err(_) => {
            let help = "put it on the `impl` that holds the annotated methods";
            errors.push(error(TokenStream::new(), "#[check_overlap] goes on an impl block", help));
        }
    }
    quote!(#errors #item)
}

fn check_unseen(block: &ItemImpl) -> Option<Vec<Error>> {
    let methods = block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(method) => Some(method),
        _ => None,
    });
    let methods: Vec<_> = methods.collect();
    if locate(&methods.first()?.sig.ident).is_some() {
        return None;
    }
    let span = block.impl_token.span.unwrap();
    let around = Compilation::current()?.locate(span).map(|(scope, _)| scope);
    let text = format!(
        "#[::remat_macros::check_overlap] {}",
        crate::tokens::print(block.to_token_stream(), span)
    );
    let block = Scope::of_tokens(around, text, span)?.items().first()?;
    let functions = block.contents()?.items().iter().filter(|item| item.keyword == "fn");
    let check = |(function, method): (&'static Item, &syn::ImplItemFn)| {
        let (region, _) =
            function.attributes().region.filter(|_| function.exists() == Some(true))?;
        search::overlap(function, region, || Some(method.block.clone()))
    };
    Some(functions.zip(methods).filter_map(check).collect())
}
