//! `#[check_overlap]`: describing each method of an impl block to the runtime's `overlap` module,
//! which explains the mechanism.
//!
//! One rule decides every doubt here: valid code must compile. A block, a body or a call that might
//! not survive the treatment is left out, and the check at run time covers it.

mod adaptors;
mod associated;
mod attributes;
mod block;
mod callees;
mod copy;
mod copyable;
mod key;
mod lifetimes;
mod lints;
mod macros;
mod probes;
mod rewrite;

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{ImplItem, ImplItemFn, ItemImpl};

use self::attributes::Attributes;
use self::block::Block;
use crate::args::Args;
use crate::errors::{Errors, error};
use crate::expand::prepend;
use crate::fragments::protect_impl;
use crate::tokens::mentions;

pub fn expand(args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let krate = Args::of_check_overlap(args, &mut errors).krate();
    let Ok(mut parsed) = syn::parse2::<ItemImpl>(item.clone()) else {
        // A syntax error inside an impl block is the compiler's to report.
        if syn::parse2::<syn::Item>(item.clone()).is_ok() || !mentions(&item, &["impl"]) {
            let help = "put it on the `impl` that holds the annotated methods";
            errors.push(error(TokenStream::new(), "#[check_overlap] goes on an impl block", help));
        }
        return quote!(#errors #item);
    };
    protect_impl(&mut parsed);
    let Some(block) = Block::new(&parsed, quote!(#krate::__private::overlap)) else {
        return quote!(#errors #item);
    };

    let (mut descriptions, mut has_region) = (TokenStream::new(), false);
    for item in &mut parsed.items {
        if let ImplItem::Fn(method) = item {
            let attributes = Attributes::read(&method.attrs);
            has_region |= attributes.span().is_some();
            descriptions.extend(describe(&block, method, &attributes));
        }
    }
    let item = if block.is_generic() && has_region { parsed.into_token_stream() } else { item };
    quote!(#errors #item #descriptions)
}

/// Implements the runtime's traits for one method, and checks it if it opens a region.
fn describe(block: &Block, method: &mut ImplItemFn, attributes: &Attributes) -> TokenStream {
    let Block { runtime, self_ty, lints, .. } = block;
    let (generics, _, where_clause) = block.generics.split_for_impl();
    let Attributes { cfgs, lints: own_lints, .. } = attributes;

    let name = block.name_of(&method.sig);
    let span = attributes.span().unwrap_or_else(|| method.sig.ident.span());
    let location = quote_spanned!(span=> ::core::concat!(::core::file!(), ":", ::core::line!()));
    let role = attributes.role_as_callee(runtime);
    let copy = if attributes.has_unknown { None } else { copy::of(block, method) };
    let outer = attributes.role_as_outer(runtime).filter(|_| copy.is_some());
    let lookups = lookups(block, method, outer.is_some());
    let check = outer.and_then(|outer| check(block, method, &outer, span));
    let calls = copy.unwrap_or_else(|| quote!(#runtime::NoCall));

    let parameter = subject_parameter();
    let uses_itself = mentions(&method.block, &[method.sig.ident.to_string()]);
    let deprecated =
        (attributes.is_deprecated && uses_itself).then(|| quote!(#[allow(deprecated)]));

    quote! {
        #(#cfgs)*
        #(#lints)*
        #(#own_lints)*
        #deprecated
        #[allow(clippy::all, clippy::pedantic, clippy::nursery)]
        const _: () = {
            pub struct __RematId;
            // Were it unused, the items that the copy declares would be reported as dead code.
            let _ = __RematId;

            // An impl that named the type could make it count as part of the crate's interface.
            trait __RematSubject {
                fn __remat_describe(_: &Self) -> impl #runtime::Calls;
            }

            impl #generics __RematSubject for #self_ty #where_clause {
                // An inline function that nothing calls is never compiled to machine code.
                #[inline]
                fn __remat_describe(__remat_this: &Self) -> impl #runtime::Calls {
                    #calls
                }
            }

            #lookups

            #[doc(hidden)]
            impl<#parameter> #runtime::Method<__RematType> for __RematId {
                const LABEL: #runtime::Label = #runtime::Label { name: #name, location: #location };
                const ROLE: #runtime::Role = #role;

                #[inline]
                fn calls(__remat_this: &__RematType) -> impl #runtime::Calls {
                    __RematSubject::__remat_describe(__remat_this)
                }
            }

            #check
        };
    }
}

/// The impls by which a call finds `method`.
fn lookups(block: &Block, method: &ImplItemFn, is_outer: bool) -> TokenStream {
    let Block { runtime, self_ty, .. } = block;
    let (generics, _, where_clause) = block.generics.split_for_impl();
    let parameter = subject_parameter();
    let key = block.key_of(&method.sig);
    let mut impls = Vec::new();
    let mut generic = |key: u64| {
        let header = quote!(#runtime::LookupGeneric<#key, __RematId> for *const __RematType);
        impls.push(quote!(impl<#parameter> #header));
    };
    if block.is_generic() && is_outer {
        generic(private_key(method));
    }
    // The compiler finds an impl on the type itself without trying the others under that key.
    if block.is_generic() && block.trait_path.is_some() {
        generic(key);
    } else {
        impls.push(
            quote!(impl #generics #runtime::Lookup<#key, __RematId> for #self_ty #where_clause),
        );
    }
    if let Some((key, receiver)) = block.path_to(&method.sig, &syn::parse_quote!(__RematType)) {
        let header =
            quote!(#runtime::LookupByPath<#key, __RematId, __RematType> for *const #receiver);
        impls.push(quote!(impl<#parameter> #header));
    }
    quote!(#(#[doc(hidden)] #impls {})*)
}

/// Declares a type parameter that only the impl block's own type can fill.
fn subject_parameter() -> TokenStream {
    quote!(__RematType: __RematSubject + ?::core::marker::Sized)
}

/// A key by which a method finds itself, and which one in another trait of the same name lacks.
fn private_key(method: &ImplItemFn) -> u64 {
    key::hash(&format!("{:?} {}", method.sig.ident.span(), method.sig.ident))
}

/// Gives statements that fail to compile on an overlap, with the error at `span`.
///
/// A generic impl has no type to check until it is used. Its check goes into the method instead,
/// where `cargo build` evaluates it for each instance.
fn check(
    block: &Block,
    method: &mut ImplItemFn,
    outer: &TokenStream,
    span: Span,
) -> Option<TokenStream> {
    let Block { runtime, self_ty, .. } = block;
    let runtime = respan(runtime, span);
    if !block.is_generic() {
        // Through an alias, the impl's lifetimes need no names in the constant.
        let lifetimes = block.generics.lifetimes().map(|param| &param.lifetime);
        let (ty, alias) = if block.generics.params.is_empty() {
            (self_ty.to_token_stream(), None)
        } else {
            (quote!(__RematSelf), Some(quote!(type __RematSelf<#(#lifetimes),*> = #self_ty;)))
        };
        return Some(quote_spanned!(span=> #alias #runtime::check::<#ty, __RematId>(#outer);));
    }
    let key = private_key(method);
    let check = quote_spanned!(span=> #runtime::check_key::<Self, #key, _>(#outer));
    let body: Group = syn::parse2(method.block.to_token_stream()).ok()?;
    let body = prepend(&quote!(let () = const { #check };), &body, &method.sig.output);
    method.block = syn::parse2(body.into_token_stream()).ok()?;
    None
}

/// Moves a path to `span`, so that an error points there. `$crate` needs its own span to resolve.
fn respan(path: &TokenStream, span: Span) -> TokenStream {
    let relocate = |mut token: TokenTree| {
        if token.to_string() != "$crate" {
            token.set_span(span);
        }
        token
    };
    path.clone().into_iter().map(relocate).collect()
}
