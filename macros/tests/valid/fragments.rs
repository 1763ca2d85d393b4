//! A fragment from `macro_rules` stays one expression or type, though nothing marks where it ends.

use std::fmt::Debug;

use remat::{check_overlap, checkpoint, take_log};

struct Plain;
struct Generic<T>(T);

macro_rules! methods {
    ($sum:expr, $negative:expr, $closure:expr, $erased:ty, $pattern:pat, $block:block) => {
        #[checkpoint]
        fn doubled() -> i32 {
            $sum * 2
        }

        #[checkpoint]
        fn with_attribute() -> i32 {
            #![allow(clippy::identity_op)]
            $sum * 2 + 0
        }

        #[check_overlap]
        impl Plain {
            fn borrowed(&self) -> i32 {
                let sum: &i32 = &$sum;
                let erased: &$erased = &1;
                assert_eq!(format!("{erased:?}").len(), $sum as usize - 2);
                assert!(matches!(&$sum, &$pattern));
                $block
                sum.pow(1) + $closure(1) + $negative.pow(2)
            }
        }

        #[check_overlap]
        impl<T> Generic<T> {
            #[checkpoint]
            fn doubled(&self) -> i32 {
                match size_of_val(&self.0).pow(0) + 2 {
                    found @ $pattern => found.checked_sub(3).map_or(0, |_| $sum * 2),
                    _ => 0,
                }
            }

            fn beside_it(&self) -> i32 {
                $sum * 2 + $negative.pow(2)
            }
        }
    };
}
methods!(1 + 2, -2_i32, |n: i32| n + 1, dyn Debug + Send, 2..=3, {
    assert_eq!(doubled(), 6);
});

pub fn run() {
    assert_eq!([doubled(), with_attribute(), Generic(0).doubled()], [6; 3]);
    assert_eq!(Generic(0).beside_it(), 10);
    assert_eq!(Plain.borrowed(), 9);
    take_log();
}
