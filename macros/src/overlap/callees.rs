//! The expressions that follow the copy of a body, whose types name the methods that it calls.
//!
//! The slots are probed there, not at the calls. By then every type has been inferred, even that of
//! a variable which starts as `None`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{ExprPath, Path, Type};

use super::adaptors::Adaptor;
use super::block::Block;
use super::key::{self, Owner};
use crate::tokens::mentions;

pub struct Callees<'a> {
    block: &'a Block,
    own_trait: Option<Owner>,
}

/// What a path that is called tells about the function.
pub enum Qualifier {
    /// `Self::f`, `<Block>::f` or `<Block as Module>::f`: a function of this type, under these keys.
    Type(Box<Type>, Vec<u64>),
    /// `Block::f` or `Module::f`. The name may be a type's, a trait's or a module's, and may lack its
    /// generic arguments, so the copy cannot write it. It asks the function's first parameter.
    Name { path: Path, method: String },
}

/// What `xs.apply(module)` or one of its kin calls, supposing that `xs` is a tensor.
pub struct Applied {
    method: &'static str,
    is_optional: bool,
}

impl Applied {
    pub fn recognize(name: &str) -> Option<Self> {
        let (method, is_optional) = match name {
            "apply" => ("forward", false),
            "apply_t" => ("forward_t", false),
            "apply_opt" => ("forward", true),
            "apply_opt_t" => ("forward_t", true),
            _ => return None,
        };
        Some(Self { method, is_optional })
    }
}

impl<'a> Callees<'a> {
    pub fn new(block: &'a Block) -> Self {
        Self { block, own_trait: block.own_trait() }
    }

    /// `receiver.method(..)`.
    pub fn method(&self, receiver: &Ident, method: &str) -> TokenStream {
        ask(receiver, self.methods(&key::of_method_call(method, self.own_trait.as_ref())))
    }

    /// `receiver.apply(module)`, where the receiver has no checked method of that name.
    pub fn applied(
        &self,
        applied: &Applied,
        receiver: impl ToTokens,
        module: impl ToTokens,
    ) -> TokenStream {
        let runtime = &self.block.runtime;
        // Another type's argument is not asked: its type may be left to the compiler's fallback.
        let is_tensor = ask(receiver, [quote!(#runtime::IsTensor)]);
        let mut module = quote!(#is_tensor.and(#module));
        if applied.is_optional {
            module = ask(module, [quote!(#runtime::InOption)]);
        }
        ask(module, self.methods(&key::of_module_call(applied.method)))
    }

    /// Gives `None` if `function` cannot be a method that is followed.
    pub fn qualifier(&self, function: &ExprPath) -> Option<Qualifier> {
        let mut path = function.path.clone();
        let method = path.segments.pop()?.ident.unraw().to_string();
        path.segments.pop_punct();
        if method.starts_with(char::is_uppercase) {
            return None;
        }
        let own_trait = self.own_trait.as_ref();
        let of_type = |ty| Qualifier::Type(Box::new(ty), key::of_type_call(&method, own_trait));
        match &function.qself {
            Some(qself) if qself.position < path.segments.len() => None,
            Some(qself) if qself.position == 0 => match &*qself.ty {
                ty if is_complete(ty) => Some(of_type(ty.clone())),
                Type::Path(ty) => Some(Qualifier::Name { path: ty.path.clone(), method }),
                _ => None,
            },
            Some(qself) if is_complete(&qself.ty) => {
                let owner = Owner::of_trait(&path);
                let mut keys = key::of_trait_call(&owner, &method, own_trait);
                keys.extend((Some(&owner) == own_trait).then(|| owner.associated_key(&method)));
                (!keys.is_empty()).then(|| Qualifier::Type(qself.ty.clone(), keys))
            }
            None if path.is_ident("Self") || self.block.is_named(&path) => {
                Some(of_type(syn::parse_quote!(#path)))
            }
            // Some functions in `std::arch` have to be called where they are named.
            _ => {
                let is_module =
                    path.segments.last()?.ident.to_string().starts_with(char::is_lowercase);
                (!is_module).then_some(Qualifier::Name { path, method })
            }
        }
    }

    /// A function of the type in `slot`, to which a path leads through no pointer.
    pub fn of_type(&self, slot: &Ident, keys: &[u64]) -> TokenStream {
        resolve(&quote!(#slot.exactly()), self.methods(keys))
    }

    /// `path::method`, whose type is in `function`, given `count` arguments.
    pub fn of_name(
        &self,
        function: &Ident,
        path: &Path,
        method: &str,
        count: usize,
    ) -> TokenStream {
        let runtime = &self.block.runtime;
        let parameter = |index: usize| {
            resolve(&quote!(#function.exactly()), [quote!(#runtime::Parameter<#index, #count>)])
        };
        let own_trait = self.own_trait.as_ref();
        let keys = key::of_trait_call(&Owner::of_trait(path), method, own_trait);
        if !keys.is_empty() {
            return ask(parameter(0), self.methods(&keys));
        }
        let name = path.segments.last().map(|last| last.ident.unraw().to_string());
        let name = name.unwrap_or_default();
        if let Some(applied) = Applied::recognize(method).filter(|_| name == "Tensor") {
            return self.applied(&applied, parameter(0), parameter(1));
        }
        let keys = key::of_method_call(method, own_trait).into_iter();
        let keys = keys.map(|key| key::by_path(&name, key));
        let receiver = parameter(0);
        resolve(&quote!(#receiver.exactly()), keys.map(|key| quote!(#runtime::IsReceiverOf<#key>)))
    }

    /// Declares [`gate`], whose `and` drops a call unless this adaptor runs its closure.
    pub fn declare_gate(&self, index: usize, adaptor: &Adaptor) -> TokenStream {
        let runtime = &self.block.runtime;
        let mut questions = self.methods(&[Owner::Inherent.key(&adaptor.method)]);
        questions.extend(adaptor.runs_on_wrapper().then(|| quote!(#runtime::IsWrapper)));
        questions.extend(adaptor.runs_on_iterator().then(|| quote!(#runtime::IsIterator)));
        let (name, answer) =
            (gate(index), gated(adaptor.parent, ask(&adaptor.receiver, questions)));
        quote!(let #name = #answer;)
    }

    fn methods(&self, keys: &[u64]) -> Vec<TokenStream> {
        let runtime = &self.block.runtime;
        keys.iter().map(|key| quote!(#runtime::HasMethod<#key>)).collect()
    }
}

/// `callee`, for a call in the closure of `adaptor`.
pub fn gated(adaptor: Option<usize>, callee: TokenStream) -> TokenStream {
    match adaptor.map(gate) {
        Some(gate) => quote!(#gate.and(#callee)),
        None => callee,
    }
}

fn gate(index: usize) -> Ident {
    format_ident!("__remat_gate{index}", span = Span::mixed_site())
}

/// Whether `ty` leaves nothing to inference, not even inside a macro.
fn is_complete(ty: &Type) -> bool {
    !mentions(ty, &["_"]) && !ty.to_token_stream().to_string().contains('!')
}

fn ask(slot: impl ToTokens, questions: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    resolve(&quote!(#slot.through_pointers()), questions)
}

fn resolve(layers: &TokenStream, questions: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    let questions: Vec<_> = questions.into_iter().collect();
    let list = questions.iter().rfold(quote!(()), |rest, question| quote!((#question, #rest)));
    quote!(#layers.remat_ask::<#list>().remat_resolve())
}
