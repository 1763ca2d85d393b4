//! Types, as far as declarations spell them out.

use super::crates::only;
use super::items::{Item, Text, preamble};
use super::names::{Named, Namespace};
use super::scope::Scope;
use super::text::{angled, inside, is_in, is_word, list, split, tokens, words};

/// Types whose methods are those of their first argument. `&` is one too, and is left out of a
/// `Ty`.
const POINTERS: &str = "Arc Box MutexGuard Pin Rc Ref RefMut RwLockReadGuard RwLockWriteGuard";

/// The other types of the standard library and of tch that a call can be followed through.
const CONTAINERS: &str =
    "BTreeMap HashMap LinkedList Mutex Option RefCell Result RwLock Tensor Vec VecDeque";

#[derive(Clone, PartialEq)]
pub enum Ty {
    /// A struct or an enum, with its arguments. Or an impl, whose type is out of sight.
    Declared(&'static Item, Vec<Ty>),
    /// One of the [`POINTERS`] or [`CONTAINERS`], or a kind of type: `tuple`, `iterator` and so on.
    Known(&'static str, Vec<Ty>),
    /// A generic parameter, which may be anything.
    Parameter(Text),
    /// Left to inference, as `_` is, or what `None` holds.
    Open,
    Unknown,
}

impl Ty {
    pub fn of(name: &'static str, argument: Self) -> Self {
        Self::Known(name, vec![argument])
    }

    pub const TENSOR: Self = Self::Known("Tensor", Vec::new());
    pub const CLOSURE: Self = Self::Known("closure", Vec::new());

    pub fn argument(&self, index: usize) -> Self {
        match self {
            Self::Known(_, arguments) => arguments.get(index).cloned().unwrap_or(Self::Unknown),
            _ => Self::Unknown,
        }
    }

    pub fn pointee(&self) -> Option<&Self> {
        match self {
            Self::Known(name, arguments) if is_in(POINTERS, name) => arguments.first(),
            _ => None,
        }
    }

    pub fn without_pointers(&self) -> &Self {
        self.pointee().map_or(self, Self::without_pointers)
    }

    /// Takes what is open in it from `other`, which is the same type.
    pub fn filled_from(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Open, _) => other.clone(),
            (Self::Known(name, ours), Self::Known(same, theirs)) if name == same => {
                let fill =
                    |(index, ty): (usize, &Self)| ty.filled_from(theirs.get(index).unwrap_or(ty));
                Self::Known(name, ours.iter().enumerate().map(fill).collect())
            }
            _ => self.clone(),
        }
    }

    /// Whether an impl for this type may apply to `actual`. Notes what its parameters would be.
    pub fn covers(&self, actual: &Self, parameters: &mut Vec<(Text, Self)>) -> bool {
        let (ours, theirs) = match (self, actual) {
            (Self::Parameter(name), _) => {
                parameters.push((name, actual.clone()));
                return true;
            }
            (Self::Declared(a, ours), Self::Declared(b, theirs)) if a == b => (ours, theirs),
            (Self::Known(a, ours), Self::Known(b, theirs)) if a == b => (ours, theirs),
            (Self::Declared(..) | Self::Known(..), Self::Declared(..) | Self::Known(..)) => {
                return false;
            }
            _ => return true,
        };
        ours.iter().zip(theirs).all(|(ours, theirs)| ours.covers(theirs, parameters))
    }

    /// The type of a field, which for a tuple is a number. An enum needs the `variant`.
    pub fn field(&self, variant: Option<&str>, name: &str) -> Self {
        let index = name.parse().ok();
        let (item, arguments) = match self.without_pointers() {
            Self::Declared(item, arguments) => (item, arguments),
            tuple @ Self::Known("tuple", _) => return tuple.argument(index.unwrap_or(usize::MAX)),
            _ => return Self::Unknown,
        };
        let body = tokens(inside(item.body));
        let fields = match (item.keyword, item.declaration()) {
            ("enum", _) => {
                let variants = list(&body).into_iter().map(|it| preamble(it).2);
                let named = only(variants.filter(|it| it.first().copied() == variant));
                named.and_then(|it| it.get(1)).map(|fields| tokens(inside(fields)))
            }
            ("struct", [fields]) => Some(tokens(inside(fields))),
            ("struct", _) => Some(body),
            _ => None,
        };
        let fields = fields.unwrap_or_default();
        let fields: Vec<_> = list(&fields).into_iter().map(preamble).collect();
        let named = fields.iter().filter_map(|field| field.2.strip_prefix(&[name, ":"]));
        let ty = match index {
            // A `cfg` may remove a field, and so change the numbers, or choose between two of a
            // name.
            Some(_) if fields.iter().any(|it| it.0.concat().contains("cfg")) => None,
            Some(index) => fields.get(index).map(|field| field.2),
            None => only(named),
        };
        let mut context = Context::of_type(item, arguments);
        context.parameters.push(("Self", self.without_pointers().clone()));
        ty.map_or(Self::Unknown, |ty| context.parse(ty))
    }
}

/// Where a type is written.
#[derive(Clone)]
pub struct Context {
    pub scope: &'static Scope,
    /// `Self` and the generic parameters. The last of a name counts.
    pub parameters: Vec<(Text, Ty)>,
    /// How many aliases led here. In code that is wrong, one may lead to itself.
    depth: usize,
}

impl Context {
    /// Inside `item`, whatever its parameters are.
    pub fn of(item: &'static Item) -> Self {
        let outside = || Self { scope: item.scope, parameters: Vec::new(), depth: 0 };
        let mut context = item.owner().map_or_else(outside, Self::of);
        context.parameters.extend(item.generics().into_iter().map(|it| (it, Ty::Parameter(it))));
        if item.keyword == "impl" {
            let own = match context.parse(item.trait_and_type().1) {
                Ty::Unknown => Ty::Declared(item, Vec::new()),
                ty => ty,
            };
            context.parameters.push(("Self", own));
        }
        context
    }

    fn of_type(item: &'static Item, arguments: &[Ty]) -> Self {
        let mut context = Self::of(item);
        context.parameters.extend(item.generics().into_iter().zip(arguments.iter().cloned()));
        context
    }

    pub fn parameter(&self, name: &str) -> Option<&Ty> {
        self.parameters.iter().rfind(|(known, _)| *known == name).map(|(_, ty)| ty)
    }

    pub fn parse(&self, ty: &[&str]) -> Ty {
        match *ty {
            ["&" | "mut", ..] => self.parse(&ty[1..]),
            [lifetime, ..] if lifetime.starts_with('\'') => self.parse(&ty[1..]),
            ["_"] => Ty::Open,
            [group] if group.starts_with('[') => match split(&tokens(inside(group)), ";") {
                (element, []) => Ty::of("slice", self.parse(element)),
                (element, _) => Ty::of("array", self.parse(element)),
            },
            [group] if group.starts_with('(') => match &tokens(inside(group))[..] {
                inner if inner.is_empty() || split(inner, ",").0 != inner => {
                    Ty::Known("tuple", self.parse_list(inner))
                }
                inner => self.parse(inner),
            },
            ["impl", "Iterator" | "DoubleEndedIterator" | "ExactSizeIterator", ..] => {
                Ty::of("iterator", self.parse(split(angled(&ty[2..]).0, "=").1))
            }
            _ => {
                let length = ty.iter().position(|&token| !is_word(token) && token != "::");
                let (path, rest) = ty.split_at(length.unwrap_or(ty.len()));
                match (path, angled(rest)) {
                    ([] | ["dyn" | "impl", ..], _) | (_, (_, [_, ..])) => Ty::Unknown,
                    (_, (arguments, [])) => self.named(path, self.parse_list(arguments)),
                }
            }
        }
    }

    fn parse_list(&self, types: &[&str]) -> Vec<Ty> {
        let is_lifetime = |ty: &[&str]| matches!(ty, [only] if only.starts_with('\''));
        list(types).into_iter().filter(|ty| !is_lifetime(ty)).map(|ty| self.parse(ty)).collect()
    }

    /// The type at `path`.
    pub fn named(&self, path: &[&str], arguments: Vec<Ty>) -> Ty {
        if let Some(ty) = path.first().and_then(|first| self.parameter(first)) {
            return if path.len() == 1 { ty.clone() } else { Ty::Unknown };
        }
        let known = |name: &str| {
            let found = POINTERS.split(' ').chain(CONTAINERS.split(' ')).find(|&it| it == name);
            found.map_or(Ty::Unknown, |name| Ty::Known(name, arguments.clone()))
        };
        match self.scope.resolve(path, Namespace::Type) {
            Named::Item(item) if item.keyword == "type" && self.depth < 16 => {
                let context = Self { depth: self.depth + 1, ..Self::of_type(item, &arguments) };
                context.parse(split(item.declaration(), "=").1)
            }
            Named::Item(item) if is_in("enum struct", item.keyword) => {
                Ty::Declared(item, arguments)
            }
            Named::Foreign(_, name) => known(&name),
            Named::Nothing if path.len() == 1 => known(path[0]),
            _ => Ty::Unknown,
        }
    }

    /// The names that a function's parameters bind, with their types.
    pub fn variables(&self, function: &Item) -> Vec<(String, Ty)> {
        let mut variables = Vec::new();
        for parameter in list(&function.parameters()) {
            match split(parameter, ":") {
                // Behind two references, a blanket impl out of sight may come first.
                ([.., "self"], _) if function.owner().is_some_and(Item::is_for_reference) => {}
                ([.., "self"], []) => variables.push(("self".into(), self.parse(&["Self"]))),
                ([name] | ["mut", name], ty) if is_word(name) => {
                    variables.push((name.to_string(), self.parse(ty)))
                }
                (pattern, _) => {
                    let names = pattern.iter().flat_map(|token| words(token));
                    variables.extend(names.map(|name| (name.to_owned(), Ty::Unknown)));
                }
            }
        }
        variables
    }

    /// What a function gives, or what a constant or a static holds.
    pub fn value(&self, item: &Item) -> Ty {
        match item.declaration() {
            [_, "->", ty @ ..] => self.parse(ty),
            [":", rest @ ..] => self.parse(split(rest, "=").0),
            _ => Ty::Unknown,
        }
    }
}
