//! Generating the code for a region attribute.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ReturnType;

use crate::args::Args;
use crate::errors::Errors;
use crate::fragments::protect_token;
use crate::item::Function;
use crate::kind::Kind;
use crate::overlap;
use crate::tokens::mentions;

/// The item is emitted whatever the errors, so that editors and the rest of the crate still see it.
pub fn region(kind: Kind, args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let args = Args::of_region(kind, args, &mut errors);
    let Some(Function { head, name, output, body }) =
        Function::parse(kind, item.clone(), &mut errors)
    else {
        return quote!(#errors #item);
    };
    errors.extend(overlap::check(&name, &body));
    let body = prepend(&enter(kind, &args), &body, &output);
    quote!(#errors #head #body)
}

/// A guard rather than a closure, which would change what `?`, `return` and coercions mean.
fn enter(kind: Kind, args: &Args) -> TokenStream {
    let krate = args.krate();
    let guard = Ident::new("_guard", Span::mixed_site());
    let site = Ident::new(&kind.site_name(), Span::call_site());
    let mode = match kind {
        Kind::Checkpoint => quote!(Checkpoint),
        Kind::Swap => quote!(Swap),
        Kind::Exclude => quote!(Exclude),
        Kind::Region => quote!(Named),
    };
    let Args { keep, allow_nested, .. } = args;
    let name = option(args.name.as_ref());
    let only = option(args.only.as_ref().map(|only| quote!(&[#(#only),*])));
    let group = option(args.group.as_ref());
    let budget = option(args.budget);
    let when = args.when.as_ref().map_or_else(|| quote!(true), ToTokens::to_token_stream);
    let decide = option(args.decide.as_ref());
    quote! {
        let #guard = #krate::__private::Site::enter(
            {
                enum __RematItem {}
                static #site: #krate::__private::Site =
                    #krate::__private::Site::new(#krate::__private::Keys {
                        mode: #krate::__private::Mode::#mode,
                        name: #name,
                        item_path: ::core::any::type_name::<__RematItem>,
                        module_path: ::core::module_path!(),
                        file: ::core::file!(),
                        line: ::core::line!(),
                        keep: &[#(#keep),*],
                        only: #only,
                        group: #group,
                        budget: #budget,
                        allow_nested: #allow_nested,
                    });
                &#site
            },
            #when,
            #decide,
        );
    }
}

fn option(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

/// Gives a function body that runs `statement` and then `body`, and drops the temporaries of `body`
/// before any guard that `statement` makes.
///
/// A match arm does that with no lint to allow. But it hides an `impl Trait` result from type
/// inference, which a returned closure needs, so such a body goes in a `return` statement.
fn prepend(statement: &TokenStream, body: &Group, output: &ReturnType) -> Group {
    let tokens: Vec<_> = body.stream().into_iter().collect();
    let (inner_attributes, statements) = tokens.split_at(inner_attributes_len(&tokens));
    let braces = |stream| {
        let mut group = Group::new(Delimiter::Brace, stream);
        group.set_span(body.span());
        group
    };
    let block = if inner_attributes.is_empty() {
        body.clone()
    } else {
        braces(statements.iter().map(protect_token).collect())
    };
    let rest = if mentions(output, &["impl"]) {
        quote!(#[allow(unreachable_code, unused_braces)] return #block;)
    } else {
        quote!(match () { () => #block })
    };
    braces(quote!(#(#inner_attributes)* #statement #rest))
}

/// Each inner attribute is three tokens: `#`, `!` and the brackets.
fn inner_attributes_len(tokens: &[TokenTree]) -> usize {
    let is_attribute = |tokens: &&[TokenTree]| {
        matches!(tokens, [TokenTree::Punct(pound), TokenTree::Punct(bang), TokenTree::Group(_)]
            if pound.as_char() == '#' && bang.as_char() == '!')
    };
    tokens.chunks(3).take_while(is_attribute).count() * 3
}
