//! Reading the attributes on a method, before any of them has expanded.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{Attribute, Meta, Token};

use crate::args::Args;
use crate::errors::Errors;
use crate::kind::Kind;

/// Attributes that change neither a method's signature nor what it calls.
const HARMLESS: [&str; 10] = [
    "automatically_derived",
    "cold",
    "deny",
    "doc",
    "forbid",
    "inline",
    "instrument",
    "must_use",
    "skip",
    "track_caller",
];

#[derive(Default)]
pub struct Attributes {
    /// `#[cfg]`s, which whatever is generated for the method must repeat.
    pub cfgs: Vec<TokenStream>,
    /// Lints that are relaxed, which the copy of the body needs as much as the original.
    pub lints: Vec<TokenStream>,
    /// A deprecated item may use itself without a warning, which its copy may not.
    pub is_deprecated: bool,
    /// One attribute is some other macro, or one of ours under another name.
    pub has_unknown: bool,
    regions: Vec<Region>,
}

struct Region {
    kind: Kind,
    args: Args,
    /// The `cfg` predicate under which the attribute applies.
    condition: TokenStream,
    span: Span,
}

impl Attributes {
    pub fn read(attributes: &[Attribute]) -> Self {
        let mut found = Self::default();
        for attribute in attributes {
            found.add(&attribute.meta, &quote!(all()));
        }
        found
    }

    fn add(&mut self, meta: &Meta, condition: &TokenStream) {
        let Some(last) = meta.path().segments.last() else { return };
        let name = last.ident.to_string();
        let tokens = meta.require_list().map(|list| list.tokens.clone()).unwrap_or_default();
        if let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.name() == name) {
            // The attribute reports its own mistakes when it expands.
            let args = Args::of_region(kind, tokens, &mut Errors::default());
            let span = last.ident.span();
            self.regions.push(Region { kind, args, condition: condition.clone(), span });
            return;
        }
        match name.as_str() {
            "cfg" => self.cfgs.push(quote!(#[cfg_attr(#condition, #meta)])),
            "allow" | "expect" | "warn" => {
                self.lints.push(quote!(#[cfg_attr(#condition, allow(#tokens))]));
            }
            "deprecated" => self.is_deprecated = true,
            "cfg_attr" => self.add_conditional(meta, condition),
            _ => self.has_unknown |= !HARMLESS.contains(&name.as_str()),
        }
    }

    fn add_conditional(&mut self, meta: &Meta, outer: &TokenStream) {
        let parser = Punctuated::<Meta, Token![,]>::parse_terminated;
        let Ok(parts) = meta.require_list().and_then(|list| list.parse_args_with(parser)) else {
            self.has_unknown = true;
            return;
        };
        let predicate = parts.first().to_token_stream();
        for meta in parts.iter().skip(1) {
            self.add(meta, &quote!(all(#outer, #predicate)));
        }
    }

    pub fn span(&self) -> Option<Span> {
        self.regions.first().map(|region| region.span)
    }

    /// The `Role` that the method has for a region that calls it.
    pub fn role_as_callee(&self, runtime: &TokenStream) -> TokenStream {
        let otherwise = if self.has_unknown { quote!(Barrier) } else { quote!(Plain) };
        self.choose(runtime, &otherwise, |region| match region.kind {
            // It may be off wherever the outer region is on.
            _ if region.args.when.is_some() => quote!(Barrier),
            Kind::Checkpoint => quote!(Checkpoint),
            Kind::Swap => quote!(Swap),
            Kind::Exclude => quote!(Barrier),
            Kind::Region => quote!(Plain),
        })
    }

    /// The `Role` that the method's calls are checked against, if they need checking.
    pub fn role_as_outer(&self, runtime: &TokenStream) -> Option<TokenStream> {
        let outer = |region: &Region| match region.kind {
            // A budget decides for the checkpoints inside it.
            Kind::Checkpoint if region.args.budget.is_some() => None,
            Kind::Checkpoint if !region.args.allow_nested => Some(quote!(Checkpoint)),
            Kind::Swap if !region.args.allow_nested => Some(quote!(Swap)),
            _ => None,
        };
        self.regions.iter().find_map(outer)?;
        Some(self.choose(runtime, &quote!(Plain), |region| outer(region).unwrap_or(quote!(Plain))))
    }

    /// Only the compiler knows which `cfg_attr`s apply, so the choice is a constant expression.
    fn choose(
        &self,
        runtime: &TokenStream,
        otherwise: &TokenStream,
        role: impl Fn(&Region) -> TokenStream,
    ) -> TokenStream {
        let conditions = self.regions.iter().map(|region| &region.condition);
        let roles = self.regions.iter().map(role);
        quote! {
            #(if ::core::cfg!(#conditions) { #runtime::Role::#roles } else)*
            { #runtime::Role::#otherwise }
        }
    }
}
