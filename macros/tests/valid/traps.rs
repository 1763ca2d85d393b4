//! Valid Rust in many shapes, all of which the check reads.

use std::fmt;
use std::rc::Rc;

use remat::tch::Tensor;
use remat::tch::nn::{self, Module};
use remat::{check_overlap, checkpoint, take_log};

#[derive(Default)]
struct Plain {
    count: u32,
}

#[check_overlap]
impl Module for Plain {
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

/// An inherent method and three traits' methods share names, and macros use `self`.
#[check_overlap]
impl Plain {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> String {
        let _ = xs.apply(self);
        format!("{self} {self:?} {}", self.count).trim().to_owned()
    }
}

#[check_overlap]
impl fmt::Display for Plain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.count.fmt(f)
    }
}

#[check_overlap]
impl fmt::Debug for Plain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("plain")
    }
}

mod own {
    pub trait Module {
        fn forward(&self) -> u32;
    }

    /// Its name and its method's are those of tch's trait.
    #[remat::check_overlap]
    impl self::Module for super::Plain {
        fn forward(&self) -> u32 {
            self.count.pow(2)
        }
    }
}

trait Convert<T> {
    fn convert(&self) -> T;
}

#[check_overlap]
impl Convert<u32> for Plain {
    fn convert(&self) -> u32 {
        self.count.pow(1)
    }
}

#[check_overlap]
impl Convert<u64> for Plain {
    #[checkpoint]
    fn convert(&self) -> u64 {
        let narrow: u32 = self.convert();
        narrow.into()
    }
}

/// Only the trait names the parameter.
#[check_overlap]
impl<T> Convert<Option<T>> for Plain {
    fn convert(&self) -> Option<T> {
        None
    }
}

mod recurrent {
    pub trait Stateful {
        type State;
    }

    pub trait Cell: Stateful {
        type Output;
        fn zero(&self) -> Self::State;
        fn width(&self) -> u32;
        fn double_width(&self) -> u32;
        fn step(&self, state: Self::State) -> Self::Output;
    }
}

impl recurrent::Stateful for Plain {
    type State = u32;
}

/// The trait is not in scope, and the associated types are unqualified.
#[check_overlap]
impl recurrent::Cell for Plain {
    type Output = Vec<u32>;

    fn zero(&self) -> Self::State {
        Self::State::default().pow(1)
    }

    fn width(&self) -> u32 {
        self.count
    }

    fn double_width(&self) -> u32 {
        self.width() * 2
    }

    #[checkpoint]
    fn step(&self, state: Self::State) -> Self::Output {
        let first: Self::State = self.zero();
        vec![first, state]
    }
}

#[check_overlap]
impl std::ops::Add for Plain {
    type Output = u32;

    fn add(self, other: Self) -> Self::Output {
        self.count.saturating_add(other.count)
    }
}

#[check_overlap]
impl std::ops::Add<&Tensor> for Plain {
    type Output = Tensor;

    fn add(self, xs: &Tensor) -> Self::Output {
        xs.apply(&self)
    }
}

trait Twice {
    fn twice(&self) -> Tensor;
}

#[check_overlap]
impl Twice for Tensor {
    #[checkpoint]
    fn twice(&self) -> Tensor {
        self.relu().relu()
    }
}

#[check_overlap]
impl<M: nn::Module> Twice for [M] {
    #[checkpoint]
    fn twice(&self) -> Tensor {
        self[..1].iter().fold(Tensor, |xs, layer| layer.forward(&xs))
    }
}

trait Anything {
    fn size(&self) -> usize;
}

#[check_overlap]
impl<T> Anything for T {
    fn size(&self) -> usize {
        size_of::<T>().pow(1)
    }
}

struct Borrowing<'a, T, const N: usize> {
    plain: &'a Plain,
    items: [T; N],
}

#[check_overlap]
impl<'a, T, const N: usize> Borrowing<'a, T, N>
where
    T: Clone,
{
    #[checkpoint]
    fn first<'b>(&'b mut self, _: &'b str) -> Option<&'b mut T> {
        const FIRST: usize = 0;
        self.plain().size();
        self.items.get_mut(FIRST)
    }

    #[checkpoint]
    fn last(&mut self) -> Option<&mut T> {
        const BACK: usize = 1;
        self.plain().size();
        self.items.get_mut(N - BACK)
    }

    fn plain(&self) -> &'a Plain {
        self.items.len().size();
        self.plain
    }
}

#[check_overlap]
impl Borrowing<'_, u8, 1> {
    #[checkpoint]
    fn anonymous(&self) -> Tensor {
        Tensor.apply(self.plain())
    }
}

#[repr(C, packed)]
struct Packed(u8, u32);

#[check_overlap]
impl Packed {
    fn square(&self) -> u32 {
        self.1.pow(2)
    }
}

struct Pixel;

impl Pixel {
    fn map(self, function: fn(&Tensor) -> Tensor) -> Self {
        function(&Tensor);
        self
    }

    fn apply_opt(self, _: &Plain) -> Self {
        self
    }
}

#[check_overlap]
impl Plain {
    #[cfg(any(unix, not(unix)))]
    fn configured(&self) -> u32 {
        #[cfg(all(unix, not(unix)))]
        self.missing();
        #[cfg(all(unix, not(unix)))]
        let _ = self.missing();
        match self.count.pow(1) {
            #[cfg(all(unix, not(unix)))]
            0 => self.missing(),
            0 => 1,
            1 => 2,
            other => other.pow(2),
        }
    }

    #[cfg(all(unix, not(unix)))]
    fn configured(&self) -> Missing {
        self.missing()
    }

    fn borrowed_names(&self) -> Tensor {
        Pixel.map(|xs| xs.relu().relu()).apply_opt(self);
        Tensor
    }

    fn coercions(&self, values: &[i32]) -> Option<Box<dyn fmt::Debug>> {
        let cell = std::cell::RefCell::new(self.count);
        let first = values.get(1..)?.first();
        let negated: i32 = -first.unwrap_or(&0);
        let width = str::len(&self.count.to_string()) + u32::size(&cell.borrow());
        Some(Box::new((negated, width)))
    }

    fn constants(&self) -> usize {
        let bytes: [u8; "ab".len()] = [0; "ab".len()];
        bytes.len() + const { "a".len() } + self.size()
    }

    fn local_impl(&self) -> usize {
        struct Local;
        impl Local {
            fn get(self) -> Self {
                self
            }
        }
        Local.get().size() + self.size()
    }

    fn consumed(mut self, (step, _): (u32, u32), text: &str) -> Result<Self, Box<dyn fmt::Debug>> {
        self.count += step + text.parse::<u32>().map_err(|error| Box::new(error) as _)?;
        Ok(self)
    }

    fn shared(self: &Rc<Self>) -> Box<dyn Fn() -> u32> {
        let this = Rc::clone(self);
        this.constants();
        Box::new(move || this.configured())
    }

    fn generic<M: Module>(&self, module: &M) -> impl Iterator<Item = Tensor> {
        let xs = module.forward(&self.borrowed_names());
        std::iter::once(xs)
    }

    #[expect(clippy::unused_self)]
    fn expected(&self, xs: &Tensor) -> Tensor {
        #[expect(unused_variables)]
        let unused = xs.relu();
        xs.relu()
    }
}

pub fn run() {
    let plain = Plain::default().consumed((1, 0), "1").unwrap();
    assert_eq!(plain.forward(&Tensor), "2 plain 2");
    assert_eq!(take_log(), "Checkpoint Plain::forward, leave");

    assert_eq!(own::Module::forward(&plain), 4);
    assert_eq!(Convert::<u64>::convert(&plain), 2);
    assert_eq!(recurrent::Cell::step(&plain, 1), [0, 1]);
    assert_eq!(recurrent::Cell::double_width(&plain), 4);
    assert!(plain.coercions(&[1]).is_some());
    assert_eq!(Packed(0, 3).square(), 9);
    assert_eq!(plain.generic(&plain).count() + plain.local_impl(), 5);
    plain.expected(&[Plain::default()].twice().twice());

    let mut borrowing = Borrowing { plain: &plain, items: [1_u8] };
    assert_eq!(borrowing.first(""), Some(&mut 1));
    assert_eq!(borrowing.last(), Some(&mut 1));
    borrowing.anonymous();
    assert_eq!(Rc::new(plain).shared()(), 4);
    take_log();
}
