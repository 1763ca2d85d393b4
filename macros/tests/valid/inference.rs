//! Bodies whose types are inferred late, or only once: a probe must not get in the way.

use std::marker::PhantomData;

use remat::check_overlap;
use remat::tch::Tensor;
use remat::tch::nn::Module;

#[derive(Clone, Copy, Default)]
struct Unchecked;

impl Module for Unchecked {
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

/// Its `apply` is not a tensor's, and decides the type of its argument.
struct Settings;

impl Settings {
    fn apply(&self, _: Option<u8>) -> &Self {
        self
    }

    fn apply_t(&self, _: &str, _: bool) {}
}

#[derive(Default)]
struct Stack<T>(Vec<T>);

struct Lazy<'a, F>(F, PhantomData<&'a ()>);

#[check_overlap]
impl<F: Fn() -> usize> Lazy<'_, F> {
    fn get(&self) -> usize {
        self.0().pow(1)
    }
}

struct Owned<T>(T);

#[check_overlap]
impl<T: Copy + 'static> Owned<T> {
    fn get(&self) -> T {
        self.0
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Packed {
    _tag: u8,
    sizes: [u32; 1],
}

enum Only {
    One(usize),
}

#[check_overlap]
impl Only {
    fn destructured(self) -> usize {
        let inner;
        Self::One(inner) = self;
        inner.pow(1)
    }
}

type Squares = std::iter::Map<std::ops::Range<usize>, fn(usize) -> usize>;

macro_rules! implement_default {
    ($name:ident) => {
        #[allow(non_local_definitions)]
        impl Default for $name {
            fn default() -> Self {
                Self(2)
            }
        }
    };
}

/// The type of a product is not known until the factor's has fallen back to `i32`.
struct Scaled;

impl std::ops::Mul<i32> for Scaled {
    type Output = usize;

    fn mul(self, _: i32) -> usize {
        1
    }
}

impl std::ops::Mul<i64> for Scaled {
    type Output = Self;

    fn mul(self, _: i64) -> Self {
        self
    }
}

impl Scaled {
    fn apply<T>(&self, value: T) -> T {
        value
    }
}

struct Model(usize);

#[check_overlap]
impl Model {
    fn inferred_late(&self) -> Tensor {
        let (mut previous, mut seen) = (None, Vec::new());
        let mut xs = Tensor;
        for _ in 0..self.0 {
            xs = xs.apply_opt(&previous);
            for layer in &seen {
                xs = xs.apply(layer);
            }
            previous = Some(Unchecked);
            seen.push(Unchecked);
        }
        (0..self.0).fold(None, |previous, _| {
            xs = xs.apply_opt(&previous);
            Some(Unchecked)
        });
        xs
    }

    fn inferred_from_the_call(&self, text: &String) {
        Settings.apply(None).apply(text.parse().ok()).apply_t(text.as_ref(), true);
        Settings.apply_t(text, true);
        Stack::default().0.push(self.0);
        let _ = None.into_iter().chain([self.0]);
    }

    #[allow(clippy::semicolon_if_nothing_returned)]
    fn inferred_from_the_result(&self) {
        (0..self.0).map(drop).collect()
    }

    fn inferred_by_fallback(&self) -> usize {
        let product = Scaled * 2;
        let boxed = Box::new(Scaled.apply(product));
        size_of_val(&boxed) / size_of::<usize>() + self.0
    }

    fn callee_types(&self, text: &str) -> usize {
        let length = text.len();
        Lazy(|| length + self.0, PhantomData).get() + Owned("static").get().len()
    }

    fn function_pointer(&self) -> Squares {
        (0..self.0).map(|n| n.pow(2))
    }

    fn impl_from_a_macro(&self) -> usize {
        implement_default!(Model);
        self.function_pointer().sum()
    }

    fn packed(&self, other: Packed) -> u32 {
        other.sizes[0].pow(1) + Some(other).filter(|_| self.0 > 0).unwrap().sizes[0].pow(1)
    }
}

pub fn run() {
    let model = Model::default();
    assert_eq!(model.impl_from_a_macro(), 1);
    model.inferred_late();
    assert_eq!(model.inferred_by_fallback(), 3);
    model.inferred_from_the_call(&"1".to_owned());
    model.inferred_from_the_result();
    assert_eq!(model.callee_types("a"), 9);
    assert_eq!(model.packed(Packed { _tag: 0, sizes: [1] }), 2);
    assert_eq!(Only::One(1).destructured(), 1);
}
