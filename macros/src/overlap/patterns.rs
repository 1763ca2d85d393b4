//! Giving the variables in a pattern their types.

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Member, Pat, Token};

use super::body::{Value, Walk};
use super::standard::item;
use crate::program::{Ty, words};

impl Walk {
    pub fn bind(&mut self, pattern: &Pat, value: Value) {
        let ty = &value.ty;
        let variant =
            |path: &syn::Path| path.segments.last().map(|it| it.ident.unraw().to_string());
        match pattern {
            Pat::Ident(binding) => {
                if let Some((_, inner)) = &binding.subpat {
                    self.bind(inner, value.clone());
                }
                self.variables.push((binding.ident.unraw().to_string(), value));
            }
            Pat::Type(typed) => {
                let ty = self.written(&typed.ty).filled_from(ty);
                self.bind(&typed.pat, Value { ty, ..value });
            }
            Pat::Guard(guarded) => {
                self.bind(&guarded.pat, value);
                self.expr(&guarded.guard);
            }
            Pat::Paren(syn::PatParen { pat, .. })
            | Pat::Reference(syn::PatReference { pat, .. }) => {
                self.bind(pat, value);
            }
            Pat::Or(either) => either.cases.iter().for_each(|case| self.bind(case, value.clone())),
            Pat::Tuple(tuple) => {
                self.bind_in_order(&tuple.elems, |index| ty.field(None, &index.to_string()))
            }
            Pat::TupleStruct(tuple) => {
                let variant = variant(&tuple.path);
                self.bind_in_order(&tuple.elems, |index| match (ty, variant.as_deref()) {
                    (Ty::Known("Option" | "Result", _), Some("Some" | "Ok")) => ty.argument(0),
                    (_, variant) => ty.field(variant, &index.to_string()),
                });
            }
            Pat::Struct(record) => {
                for field in &record.fields {
                    let ty = ty.field(variant(&record.path).as_deref(), &member(&field.member));
                    self.bind(&field.pat, ty.into());
                }
            }
            // A name for the rest is bound with `@`.
            Pat::Slice(slice) => slice.elems.iter().for_each(|part| match part {
                Pat::Ident(it) if it.subpat.is_some() => self.forget(part),
                _ => self.bind(part, item(ty).into()),
            }),
            Pat::Lit(_) | Pat::Path(_) | Pat::Range(_) | Pat::Rest(_) | Pat::Wild(_) => {}
            _ => self.forget(pattern),
        }
    }

    /// Makes each word in `pattern` a variable of which nothing is known.
    pub fn forget(&mut self, pattern: &Pat) {
        let text = pattern.to_token_stream().to_string();
        self.variables.extend(words(&text).map(|word| (word.to_owned(), Ty::Unknown.into())));
    }

    /// After a `..`, the places are not counted.
    fn bind_in_order(&mut self, parts: &Punctuated<Pat, Token![,]>, ty: impl Fn(usize) -> Ty) {
        let mut is_counted = true;
        for (index, part) in parts.into_iter().enumerate() {
            is_counted &= !matches!(part, Pat::Rest(_));
            self.bind(part, if is_counted { ty(index) } else { Ty::Unknown }.into());
        }
    }
}

pub fn member(member: &Member) -> String {
    member.to_token_stream().to_string().replace("r#", "")
}
