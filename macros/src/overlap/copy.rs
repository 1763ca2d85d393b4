//! The copy of a method that is type-checked and never run.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{FnArg, GenericParam, ImplItemFn, PathArguments, ReceiverKind, ReturnType, Signature};

use super::block::{Block, is_pointer_to_self};
use super::copyable::is_copyable;
use super::lifetimes::signature_for_copy;
use super::lints::{as_ours, quieten};
use super::probes::{self, Probed};
use super::rewrite::never;
use crate::tokens::mentions;

/// The length of the tuples that implement the runtime's `Calls`.
const TUPLE_LEN: usize = 8;

/// Gives a function body whose type lists the calls in `method`, or `None` if none can be followed.
///
/// The copy is a method of a local trait. It has to be a method, since macros in the body may use
/// `self`, and it cannot be inherent, since the type may be foreign.
pub fn of(block: &Block, method: &ImplItemFn) -> Option<TokenStream> {
    if !is_copyable(block, method) {
        return None;
    }
    let signature = &signature_for_copy(block, method)?;
    let receiver = receiver(block, signature)?;
    let Probed { body, slots, gates, callees } = probes::insert(block, &method.block);
    if callees.is_empty() {
        return None;
    }

    let Block { runtime, self_ty, trait_path, associated, .. } = block;
    let associated_types = &associated.types;
    let (generics, _, where_clause) = block.generics.split_for_impl();
    let captured = block.generics.params.iter().map(|param| match param {
        GenericParam::Lifetime(param) => param.lifetime.to_token_stream(),
        GenericParam::Type(param) => param.ident.to_token_stream(),
        GenericParam::Const(param) => param.ident.to_token_stream(),
    });
    let lifetimes: Vec<_> =
        signature.generics.lifetimes().map(|it| as_ours(&it.lifetime)).collect();
    let head = |binding: Option<TokenStream>| {
        let inputs = quote!(#binding #receiver _: &'__remat Self);
        quote!(fn __remat_calls<'__remat, #(#lifetimes),*>(#inputs) -> impl #runtime::Calls)
    };
    // A closure that is not followed is borrow-checked, and may change `self`.
    let binding = signature.receiver().and_then(|it| it.mutability).map(|_| quote!(mut));
    let (declaration, head) = (head(None), head(binding));
    let sized = signature.receiver().filter(|it| is_by_value(&it.kind));
    let sized = sized.map(|_| quote!(where Self: ::core::marker::Sized));

    let type_names = associated_types.iter().map(|item| &item.ident);
    // Inside a trait's impl, its methods are in scope. If they are not needed, the import that is
    // unused is the second, which is all ours and so is not reported.
    let import = trait_path.clone().map(|mut path| {
        path.segments.iter_mut().for_each(|segment| segment.arguments = PathArguments::None);
        quote!(use #path as __RematTrait; use __RematTrait as _;)
    });
    let arguments = signature.inputs.iter().filter_map(|input| {
        let FnArg::Typed(argument) = input else { return None };
        let syn::PatType { attrs, pat, ty, .. } = argument;
        Some(quote!(#(#attrs)* let #pat: #ty = *#runtime::any();))
    });
    let output = match &signature.output {
        ReturnType::Default => quote!(-> ()),
        declared => declared.to_token_stream(),
    };
    let any_receiver = signature.receiver().map(|_| quote!(*#runtime::any(),));
    let calls = tuples(runtime, &callees);

    let body = quieten(quote!(#(#arguments)* (#body)));
    let never = never();

    // `stop()` makes the rest unreachable, and the borrow checker ignores unreachable code. So what
    // the probes move and borrow cannot upset it. In a derived impl, no variable counts as unused.
    Some(quote! {
        trait __RematCopy {
            #(type #type_names: ?::core::marker::Sized;)*
            #declaration + use<'__remat, Self> #sized;
        }

        #[automatically_derived]
        impl #generics __RematCopy for #self_ty #where_clause {
            #(#associated_types)*

            #[inline]
            #head + use<'__remat, #(#captured),*> {
                #import
                let #never = #runtime::Slot::OPEN;
                #(let #slots = #runtime::Slot::OPEN;)*
                #runtime::never_run(|| #output {
                    #never.stop();
                    #body
                });
                #never.returned_by(#runtime::diverge);
                use #runtime::{Ask as _, Resolve as _};
                #gates
                #calls
            }
        }

        <Self as __RematCopy>::__remat_calls(#any_receiver __remat_this)
    })
}

fn is_by_value(receiver: &ReceiverKind) -> bool {
    match receiver {
        ReceiverKind::Typed(_, ty) => ty.to_token_stream().to_string() == "Self",
        other => matches!(other, ReceiverKind::Value),
    }
}

/// The receiver as a trait can declare it: with no `mut` binding and no named lifetime.
fn receiver(block: &Block, signature: &Signature) -> Option<TokenStream> {
    let Some(receiver) = signature.receiver() else { return Some(TokenStream::new()) };
    let name = receiver.self_token;
    match &receiver.kind {
        ReceiverKind::Value => Some(quote!(#name,)),
        ReceiverKind::Reference(_, _, mutability) => Some(quote!(& #mutability #name,)),
        ReceiverKind::Typed(_, ty) => {
            let is_pointer = mentions(ty, &["Box", "Rc", "Arc", "Pin"]) && mentions(ty, &["Self"]);
            (is_pointer_to_self(ty) || is_pointer && !block.mentions_parameter(ty))
                .then(|| quote!(#name: #ty,))
        }
        _ => None,
    }
}

/// Nests the callees into tuples of [`TUPLE_LEN`], keeping their order.
fn tuples(runtime: &TokenStream, callees: &[TokenStream]) -> TokenStream {
    match callees {
        [] => quote!(#runtime::NoCall),
        [callee] => callee.clone(),
        _ => {
            let mut chunks = callees.chunks(callees.len().div_ceil(TUPLE_LEN));
            let parts = (0..TUPLE_LEN).map(|_| tuples(runtime, chunks.next().unwrap_or_default()));
            quote!((#(#parts),*))
        }
    }
}
