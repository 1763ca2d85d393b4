//! Lint attributes at every level mean what they meant, and every expectation is still met.

#![deny(warnings, unfulfilled_lint_expectations)]

use remat::{check_overlap, checkpoint, take_log};

struct Model(u32);

macro_rules! same {
    ($value:expr) => {
        $value
    };
}

#[check_overlap]
#[expect(unused_parens)]
impl Model {
    #[checkpoint]
    fn statements(&self, #[expect(unused_mut)] mut first: u32) -> u32 {
        #[expect(unused_mut)]
        let mut second = self.0.pow(1);
        #[cfg_attr(any(unix, not(unix)), expect(unused_assignments, reason = "it is a test"))]
        let mut third = first.pow(1);
        third = (second.pow(1));
        #[expect(unused_variables)]
        let unused = same!({
            #[expect(unused_mut)]
            let mut inner = third;
            inner
        });
        match third.pow(1) {
            #[expect(unused_mut)]
            mut last @ 0 => last,
            _ => (0..third).map(|#[expect(unused_mut)] mut n| n.pow(1)).sum(),
        }
    }

    fn inner_attributes(&self) -> u32 {
        #![expect(unused_variables)]
        let unused = self.0.pow(1);
        {
            #![expect(unused_mut)]
            let mut count = self.0.pow(1);
            count + 1
        }
    }

    #[deny(unused_variables, unused_mut, unreachable_code)]
    #[expect(clippy::items_after_statements)]
    fn stricter(&self, step: u32) -> u32 {
        #[forbid(unused)]
        let mut total = (0..self.0).fold(0, |mut sum: u32, n| {
            sum += n.pow(1);
            sum
        });
        #[expect(dead_code)]
        fn inner() {}
        total += step;
        total
    }

    #[expect(dead_code)]
    fn never_called(&self) -> u32 {
        self.0.pow(1)
    }

    #[deprecated]
    fn old(&self, depth: u32) -> u32 {
        depth.checked_sub(1).map_or(self.0, |rest| self.old(rest))
    }
}

pub fn run() {
    let model = Model(2);
    assert_eq!(model.statements(0) + model.inner_attributes() + model.stricter(1), 6);
    #[expect(deprecated)]
    let old = model.old(1);
    assert_eq!(old, 2);
    take_log();
}
