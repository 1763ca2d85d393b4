//! Impl headers beside which another trait's impl would not compile, or would be ambiguous.

use remat::check_overlap;

trait Source<'de> {
    fn text(&self) -> &'de str;
}

impl<'de> Source<'de> for &'de str {
    fn text(&self) -> &'de str {
        self
    }
}

struct Reader<S>(S);

#[check_overlap]
impl<'de, S: Source<'de>> Reader<S> {
    fn width(&self) -> usize {
        self.0.text().len()
    }
}

macro_rules! extension {
    ($module:ident) => {
        mod $module {
            pub trait Width {
                fn width(&self) -> usize;
            }

            #[remat::check_overlap]
            impl Width for str {
                fn width(&self) -> usize {
                    self.len()
                }
            }

            #[remat::check_overlap]
            impl Width for String {
                fn width(&self) -> usize {
                    self[..].width()
                }
            }
        }
    };
}
extension!(first);
extension!(second);

trait Peek {
    fn peek(&self) -> usize;
}

#[check_overlap]
impl<T> Peek for std::cell::Ref<'_, T> {
    fn peek(&self) -> usize {
        size_of::<T>().pow(1)
    }
}

pub fn run() {
    assert_eq!(std::cell::RefCell::new(0_u8).borrow().peek(), 1);
    let text = String::from("ab");
    assert_eq!(Reader(text.as_str()).width(), 2);
    assert_eq!(first::Width::width(&text), second::Width::width(&text));
}
