//! What the methods of the standard library and of a tensor give, and which closures they run.

use crate::program::{Ty, is_in};

const LISTS: &str = "LinkedList Vec VecDeque array slice";
const MAPS: &str = "BTreeMap HashMap";

/// Methods of iterators that call their closure before they return.
const EAGER: &str = "all any find find_map fold for_each max_by max_by_key min_by min_by_key \
    partition position reduce rfind rfold rposition try_fold try_for_each try_rfold";

/// Methods of iterators that give another over the same items.
const IDLE: &str =
    "by_ref chain clone cloned copied cycle fuse into_iter peekable rev skip step_by take";

/// Methods of iterators that keep their closure for later.
const LAZY: &str = "filter filter_map flat_map inspect map map_while scan skip_while take_while";

/// Methods of `Option`, `Result` and arrays that call their closure before they return.
const OF_WRAPPERS: &str = "and_then filter get_or_insert_with inspect inspect_err is_err_and \
    is_none_or is_ok_and is_some_and map map_err map_or map_or_else ok_or_else or_else take_if \
    unwrap_or_else";

pub fn is_iterator(ty: &Ty) -> bool {
    matches!(ty, Ty::Known("iterator" | "range", _))
}

pub fn is_collection(ty: &Ty) -> bool {
    matches!(ty, Ty::Known(name, _) if is_in(LISTS, name) || is_in(MAPS, name))
}

/// Whether this method, which takes no closure, draws items from an iterator.
pub fn consumes(method: &str) -> bool {
    is_in("collect count extend last max min next next_back nth product sum unzip", method)
}

/// Whether a pointer answers this call itself, whatever its target has.
pub fn is_pointers_own(ty: &Ty, method: &str) -> bool {
    ty.pointee().is_some() && is_in("as_mut as_ref clone deref deref_mut", method)
}

/// What a `for` loop over `ty` gives.
pub fn item(ty: &Ty) -> Ty {
    match ty.without_pointers() {
        map @ Ty::Known(name, _) if is_in(MAPS, name) => pair(map.argument(0), map.argument(1)),
        Ty::Known("tuple", _) => Ty::Unknown,
        other => other.argument(0),
    }
}

/// What indexing `ty` gives.
pub fn element(ty: &Ty, index: &Ty) -> Ty {
    match ty.without_pointers() {
        map @ Ty::Known(name, _) if is_in(MAPS, name) => map.argument(1),
        _ if matches!(index, Ty::Known("range", _)) => Ty::of("slice", item(ty)),
        _ => item(ty),
    }
}

/// What `Container::function(first, ..)` gives.
pub fn constructed(container: &'static str, function: &str, first: Ty) -> Ty {
    let empty = Ty::of(container, Ty::Open);
    match function {
        "new" | "with_capacity" if is_collection(&empty) => empty,
        "new" => Ty::of(container, first),
        "clone" => first,
        _ => Ty::Unknown,
    }
}

fn pair(first: Ty, second: Ty) -> Ty {
    Ty::Known("tuple", vec![first, second])
}

/// What a method gives that takes no closure, and that the program does not declare.
pub fn output(receiver: &Ty, method: &str, first: &Ty) -> Ty {
    let is = |methods| is_in(methods, method);
    let (iterator, option) = (|ty| Ty::of("iterator", ty), |ty| Ty::of("Option", ty));
    let ty = receiver.without_pointers();
    let name = match ty {
        _ if method == "clone" && receiver.pointee().is_some() => return receiver.clone(),
        Ty::Declared(..) if is_pointers_own(receiver, method) => return ty.clone(),
        Ty::Declared(..) => return Ty::Unknown,
        Ty::Known(name, _) => *name,
        // Whatever the type, by convention.
        _ if is("into_iter iter iter_mut") => return iterator(Ty::Unknown),
        _ if is("forward forward_t") => return Ty::TENSOR,
        _ => return Ty::Unknown,
    };
    let held = || ty.argument(0);
    match name {
        "iterator" | "range" => match method {
            "enumerate" => iterator(pair(Ty::Unknown, held())),
            "zip" => iterator(pair(held(), item(first))),
            "collect" => Ty::of("Vec", held()),
            "flatten" => iterator(item(&held())),
            _ if is(IDLE) => iterator(held()),
            _ if is("last next next_back nth peek") => option(held()),
            _ => Ty::Unknown,
        },
        _ if is("drain into_iter iter iter_mut") => iterator(item(ty)),
        // Most of its methods give a tensor, and what the others give has no `apply`.
        "Tensor" => Ty::TENSOR,
        "RefCell" if is("borrow borrow_mut") => Ty::of("Ref", held()),
        "Mutex" | "RwLock" if is("lock read write") => {
            Ty::of("Result", Ty::of("MutexGuard", held()))
        }
        "Option" | "Result" => match method {
            _ if is("expect unwrap unwrap_or unwrap_or_default") => held(),
            _ if is("as_mut as_ref clone cloned copied or take") => ty.clone(),
            "as_deref" => held().pointee().map_or(Ty::Unknown, |it| Ty::of(name, it.clone())),
            "ok" => option(held()),
            "ok_or" => Ty::of("Result", held()),
            "zip" => option(pair(held(), first.argument(0))),
            _ => Ty::Unknown,
        },
        _ if !is_collection(ty) => Ty::Unknown,
        _ if is("get get_mut") => option(element(ty, first)),
        _ if is("as_mut_slice as_slice clone each_mut each_ref to_vec") => ty.clone(),
        _ if is_in(MAPS, name) && is("into_values values values_mut") => iterator(ty.argument(1)),
        _ if is_in(MAPS, name) => Ty::Unknown,
        _ if is("back first first_mut front last last_mut pop") => option(held()),
        _ if is("chunks chunks_exact chunks_mut windows") => iterator(Ty::of("slice", held())),
        _ if is("split_first split_last") => option(pair(held(), Ty::of("slice", held()))),
        _ if is("split_at split_at_mut") => pair(Ty::of("slice", held()), Ty::of("slice", held())),
        _ => Ty::Unknown,
    }
}

/// A call of a method that takes closures, and runs them on this thread.
pub struct Adaptor<'a> {
    container: &'static str,
    held: Ty,
    method: &'a str,
}

impl<'a> Adaptor<'a> {
    pub fn of(receiver: &Ty, method: &'a str) -> Option<Self> {
        let container = match receiver {
            _ if is_iterator(receiver) && (is_in(EAGER, method) || is_in(LAZY, method)) => {
                "iterator"
            }
            Ty::Known(name @ ("Option" | "Result" | "array"), _) if is_in(OF_WRAPPERS, method) => {
                name
            }
            _ => return None,
        };
        Some(Self { container, held: receiver.argument(0), method })
    }

    pub fn is_lazy(&self) -> bool {
        self.container == "iterator" && is_in(LAZY, self.method)
    }

    /// What the argument at `index` is called with, or `None` if it is no function.
    pub fn inputs(&self, index: usize, earlier: &[Ty]) -> Option<Vec<Ty>> {
        let (is, held) = (|methods| is_in(methods, self.method), self.held.clone());
        match index {
            0 if is("fold map_or rfold scan try_fold try_rfold") => None,
            _ if is("fold rfold scan try_fold try_rfold") => Some(vec![earlier[0].clone(), held]),
            _ if is("max_by min_by reduce") => Some(vec![held.clone(), held]),
            0 if is("inspect_err is_err_and map_err map_or_else or_else unwrap_or_else") => {
                Some(Vec::new())
            }
            _ => Some(vec![held]),
        }
    }

    /// `results` has each argument's type, or for a function the type that it gives.
    pub fn output(&self, results: &[Ty]) -> Ty {
        let (is, held) = (|methods| is_in(methods, self.method), self.held.clone());
        let (same, last) =
            (|ty| Ty::of(self.container, ty), results.last().cloned().unwrap_or(Ty::Unknown));
        match self.method {
            "map" => same(last),
            _ if is("and_then filter_map flat_map map_while scan") => same(item(&last)),
            _ if is("filter inspect map_err or_else skip_while take_while") => same(held),
            _ if is("find max_by max_by_key min_by min_by_key rfind") => Ty::of("Option", held),
            "get_or_insert_with" | "unwrap_or_else" => held,
            "ok_or_else" => Ty::of("Result", held),
            "fold" | "map_or" | "map_or_else" if results.contains(&Ty::TENSOR) => Ty::TENSOR,
            _ => Ty::Unknown,
        }
    }
}
