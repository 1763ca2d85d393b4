//! Keeping `Self::State` meaningful in a copy that lies outside the original's trait impl.
//!
//! The copy's own trait repeats the impl's associated types. A supertrait's cannot be repeated,
//! since the macro never sees them, so a method that may name one is not copied. Constants, functions
//! and variants need nothing, and the syntax around a name mostly tells which it is.

use std::collections::HashSet;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{
    Expr, ExprLet, ExprMatch, ExprPath, ExprStruct, FieldPat, ImplItem, ImplItemFn, ImplItemType,
    Local, Macro, Pat, PatStruct, PatTupleStruct, Path, Token, Type, TypePath, UnOp,
};

use super::macros;
use super::rewrite::bare;

/// What an impl block reveals about the names that follow `Self::`.
pub struct Associated {
    /// The associated types that can be repeated.
    pub types: Vec<ImplItemType>,
    /// Names of constants, functions and variants.
    values: HashSet<String>,
    /// The trait is one of tch's, whose supertraits have no types.
    is_complete: bool,
}

impl Associated {
    pub fn read(items: &[ImplItem], is_tch_trait: bool) -> Self {
        let mut names = Names::default();
        let (mut types, mut is_complete) = (Vec::new(), is_tch_trait);
        for item in items {
            names.visit_impl_item(item);
            match item {
                ImplItem::Const(item) => names.values.extend([item.ident.to_string()]),
                ImplItem::Type(item) if is_repeatable(item) => types.push(item.clone()),
                ImplItem::Type(_) | ImplItem::Macro(_) => is_complete = false,
                _ => {}
            }
        }
        // A trait of the user's may share the name, and then shows it by using such a type.
        is_complete &= names.types.iter().all(|name| types.iter().any(|it| it.ident == name));
        let values = names.values.difference(&names.types).cloned().collect();
        Self { types, values, is_complete }
    }

    /// Whether the copy's trait has every associated type that a copy of `method` could need.
    pub fn suffice(&self, method: &ImplItemFn) -> bool {
        let mut names = Names::default();
        names.visit_impl_item_fn(method);
        self.types.iter().for_each(|item| names.visit_type(&item.ty));
        let is_known = |name: &String| self.types.iter().any(|item| item.ident == name);
        let is_harmless = |name| self.is_complete || self.values.contains(name) || is_known(name);
        names.types.iter().all(is_known) && names.doubtful.iter().all(is_harmless)
    }
}

fn is_repeatable(item: &ImplItemType) -> bool {
    item.generics.params.is_empty() && item.attrs.iter().all(|it| it.path().is_ident("doc"))
}

/// The names that follow `Self::`, by what they must be.
#[derive(Default)]
struct Names {
    types: HashSet<String>,
    values: HashSet<String>,
    /// `Self::Name { .. }` may be a variant or a type, and so may a name in a macro's arguments.
    doubtful: HashSet<String>,
}

/// The `Name` of `Self::Name` or of `Self::Name::more`.
fn after_self(path: &Path) -> Option<String> {
    let name = path.segments.iter().nth(1).filter(|_| path.segments[0].ident == "Self")?;
    Some(name.ident.to_string())
}

impl<'ast> Visit<'ast> for Names {
    // `Self` means something else in there.
    fn visit_item_impl(&mut self, _: &'ast syn::ItemImpl) {}
    fn visit_item_trait(&mut self, _: &'ast syn::ItemTrait) {}

    fn visit_path(&mut self, path: &'ast Path) {
        self.types.extend(after_self(path).filter(|_| path.segments.len() > 2));
        visit::visit_path(self, path);
    }

    fn visit_type_path(&mut self, ty: &'ast TypePath) {
        self.types.extend(after_self(&ty.path));
        // `<Self>::State`
        if ty.qself.as_ref().is_some_and(|it| it.position == 0 && is_self_type(&it.ty)) {
            self.types.extend(ty.path.segments.first().map(|name| name.ident.to_string()));
        }
        visit::visit_type_path(self, ty);
    }

    fn visit_expr_path(&mut self, expr: &'ast ExprPath) {
        self.values.extend(after_self(&expr.path));
        // `<Self>::State::new`
        if expr.qself.as_ref().is_some_and(|it| it.position == 0 && is_self_type(&it.ty)) {
            let owner = expr.path.segments.iter().rev().skip(1).next_back();
            self.types.extend(owner.map(|name| name.ident.to_string()));
        }
        visit::visit_expr_path(self, expr);
    }

    fn visit_pat_tuple_struct(&mut self, pattern: &'ast PatTupleStruct) {
        self.values.extend(after_self(&pattern.path));
        visit::visit_pat_tuple_struct(self, pattern);
    }

    fn visit_expr_struct(&mut self, expr: &'ast ExprStruct) {
        self.doubtful.extend(after_self(&expr.path));
        visit::visit_expr_struct(self, expr);
    }

    fn visit_pat_struct(&mut self, pattern: &'ast PatStruct) {
        self.doubtful.extend(after_self(&pattern.path));
        visit::visit_pat_struct(self, pattern);
    }

    fn visit_expr_match(&mut self, expr: &'ast ExprMatch) {
        self.matched(&expr.expr, expr.arms.iter().map(|arm| &arm.pat).collect());
        expr.arms.iter().rev().skip(1).for_each(|arm| self.refutable(&arm.pat));
        visit::visit_expr_match(self, expr);
    }

    fn visit_expr_let(&mut self, expr: &'ast ExprLet) {
        self.matched(&expr.expr, vec![&expr.pat]);
        self.refutable(&expr.pat);
        visit::visit_expr_let(self, expr);
    }

    fn visit_local(&mut self, local: &'ast Local) {
        if let Some(init) = &local.init {
            self.matched(&init.expr, vec![&local.pat]);
            init.diverge.iter().for_each(|_| self.refutable(&local.pat));
        }
        visit::visit_local(self, local);
    }

    fn visit_macro(&mut self, call: &'ast Macro) {
        let expressions = Punctuated::<Expr, Token![,]>::parse_terminated;
        if call.path.is_ident("matches") {
            if let Ok((value, pattern, rest)) = call.parse_body_with(arguments_of_matches) {
                self.matched(&value, vec![&pattern]);
                self.visit_expr(&value);
                self.visit_pat(&pattern);
                return self.unparsed(rest);
            }
        } else if let Ok(list) = call.parse_body_with(expressions)
            && macros::is_plain(call)
        {
            return list.iter().for_each(|argument| self.visit_expr(argument));
        }
        self.unparsed(call.tokens.clone());
    }
}

fn arguments_of_matches(input: ParseStream) -> syn::Result<(Expr, Pat, TokenStream)> {
    let value = input.parse()?;
    input.parse::<Token![,]>()?;
    Ok((value, Pat::parse_multi_with_leading_vert(input)?, input.parse()?))
}

impl Names {
    /// Notes the variants among `patterns`: those that match `self`, or that are alternatives.
    fn matched(&mut self, value: &Expr, patterns: Vec<&Pat>) {
        let mut leaves = Vec::new();
        patterns.into_iter().for_each(|pattern| alternatives(pattern, &mut leaves));
        if let Expr::Tuple(values) = bare(value) {
            for (index, value) in values.elems.iter().enumerate() {
                let parts = leaves.iter().filter_map(|leaf| match leaf {
                    Pat::Tuple(it) if it.elems.len() == values.elems.len() => {
                        Some(&it.elems[index])
                    }
                    _ => None,
                });
                self.matched(value, parts.collect());
            }
        }
        let name = |leaf: &&Pat| match leaf {
            Pat::Path(ExprPath { path, .. })
            | Pat::Struct(PatStruct { path, .. })
            | Pat::TupleStruct(PatTupleStruct { path, .. }) => after_self(path),
            _ => None,
        };
        let names: HashSet<_> = leaves.iter().filter_map(name).collect();
        if names.len() > 1 || is_self(value) {
            self.values.extend(names);
        }
    }

    /// Notes a variant where a pattern is expected to fail, and only its name could make it.
    fn refutable(&mut self, pattern: &Pat) {
        let always_matches = |field: &FieldPat| {
            field.colon_token.is_none()
                || matches!(*field.pat, Pat::Wild(_))
                || matches!(&*field.pat, Pat::Ident(it) if it.subpat.is_none()
                    && it.ident.to_string().starts_with(char::is_lowercase))
        };
        if let Pat::Struct(pattern) = pattern
            && pattern.fields.iter().all(always_matches)
        {
            self.values.extend(after_self(&pattern.path));
        }
    }

    fn unparsed(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        for start in 0..tokens.len() {
            match &tokens[start..] {
                [TokenTree::Group(group), ..] => self.unparsed(group.stream()),
                [TokenTree::Ident(owner), a, b, TokenTree::Ident(name), rest @ ..]
                    if owner == "Self" && is_pair(a, b, "::") =>
                {
                    let name = name.to_string();
                    self.doubtful.extend(may_be_type(&name, rest).then_some(name));
                }
                _ => {}
            }
        }
    }
}

fn alternatives<'a>(pattern: &'a Pat, leaves: &mut Vec<&'a Pat>) {
    match pattern {
        Pat::Or(either) => either.cases.iter().for_each(|case| alternatives(case, leaves)),
        Pat::Guard(syn::PatGuard { pat, .. })
        | Pat::Paren(syn::PatParen { pat, .. })
        | Pat::Reference(syn::PatReference { pat, .. })
        | Pat::Ident(syn::PatIdent { subpat: Some((_, pat)), .. }) => alternatives(pat, leaves),
        leaf => leaves.push(leaf),
    }
}

fn is_self(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Path(path) => path.path.is_ident("self"),
        Expr::Reference(reference) => is_self(&reference.expr),
        Expr::Unary(unary) => matches!(unary.op, UnOp::Deref(_)) && is_self(&unary.expr),
        _ => false,
    }
}

fn is_self_type(ty: &Type) -> bool {
    matches!(ty, Type::Path(ty) if ty.path.is_ident("Self"))
}

/// In a macro's arguments, tells a type from the rest by its case and by what follows it.
fn may_be_type(name: &str, rest: &[TokenTree]) -> bool {
    let is_variant = match rest {
        [a, b, ..] if is_pair(a, b, "::") && !is_punct(rest.get(2), '<') => return true,
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Parenthesis => true,
        [a, b, ..] if is_pair(a, b, "=>") => true,
        [TokenTree::Group(_), a, b, ..] => is_pair(a, b, "=>"),
        _ => false,
    };
    let is_constant = name.len() > 3 && !name.contains(char::is_lowercase);
    name.starts_with(char::is_uppercase) && !is_variant && !is_constant
}

fn is_punct(token: Option<&TokenTree>, wanted: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == wanted)
}

fn is_pair(a: &TokenTree, b: &TokenTree, operator: &str) -> bool {
    matches!((a, b), (TokenTree::Punct(a), TokenTree::Punct(b))
        if operator.chars().eq([a.as_char(), b.as_char()]))
}
