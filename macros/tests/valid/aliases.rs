//! Impls on aliases, which may hide a pointer or a bare parameter.

use std::rc::Rc;

use remat::{check_overlap, checkpoint, exclude, take_log};

trait Layer {
    fn run(&self) -> usize;
}

struct Block;

#[check_overlap]
impl Layer for Block {
    #[checkpoint]
    fn run(&self) -> usize {
        1
    }
}

type Boxed<T> = Box<T>;

/// The pointer's method comes before its target's.
#[check_overlap]
impl<T: Layer + ?Sized> Layer for Boxed<T> {
    #[exclude]
    fn run(&self) -> usize {
        (**self).run()
    }
}

type Shared = Rc<Block>;

#[check_overlap]
impl Layer for Shared {
    fn run(&self) -> usize {
        Rc::strong_count(self)
    }
}

struct Model(Box<Block>, Shared, std::cell::RefCell<Box<Block>>);

#[check_overlap]
impl Layer for Model {
    #[checkpoint]
    fn run(&self) -> usize {
        let boxed = &self.0;
        self.0.run() + boxed.run() + self.1.run() + self.2.borrow().run() + Layer::run(boxed)
    }
}

trait Width {
    fn width(&self) -> usize;
}

type Same<T> = T;

#[check_overlap]
impl<T: Layer> Width for Same<T> {
    #[checkpoint(when = size_of::<T>() > 0)]
    fn width(&self) -> usize {
        size_of_val(self).min(1)
    }
}

type Borrowed<'a, T> = &'a [T];

#[check_overlap]
impl<T> Layer for Borrowed<'_, T> {
    #[checkpoint]
    fn run(&self) -> usize {
        self.len()
    }
}

struct Holder<T>(T);

/// One lifetime here is the impl's, and the other the function's.
#[check_overlap]
impl Holder<(&str, fn(&str) -> &str)> {
    #[checkpoint]
    fn call(&self) -> usize {
        (self.0).1(self.0.0).len()
    }
}

#[check_overlap]
impl<T: PartialEq<Self>> Holder<&T>
where
    Self: Sized,
{
    #[checkpoint]
    fn is_own(&self) -> bool {
        T::eq(self.0, self)
    }
}

impl PartialEq<Holder<&Self>> for Block {
    fn eq(&self, _: &Holder<&Self>) -> bool {
        true
    }
}

macro_rules! same_name {
    ($module:ident) => {
        mod $module {
            pub trait Size {
                fn size(&self) -> usize;
            }

            #[remat::check_overlap]
            impl<T> Size for super::Holder<T> {
                #[remat::checkpoint]
                fn size(&self) -> usize {
                    size_of::<T>().pow(1)
                }
            }
        }
    };
}
same_name!(first);
same_name!(second);

#[check_overlap]
impl<T> Holder<[T; 1]> {
    fn is_null(&self) -> bool {
        std::ptr::null::<Self>().is_null()
    }
}

pub fn run() {
    assert!(Holder([1]).is_null());
    let model = Model(Box::new(Block), Rc::new(Block), Box::new(Block).into());
    assert_eq!(model.run() + model.width() + [1, 2].as_slice().run(), 8);
    assert_eq!(Holder((" a", str::trim as fn(&str) -> &str)).call(), 1);
    assert!(Holder(&Block).is_own());
    assert_eq!(first::Size::size(&Holder(1_u8)), second::Size::size(&Holder(1_u8)));
    take_log();
}
