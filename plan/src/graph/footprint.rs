//! Which bytes of a value will be read.

use smallvec::SmallVec;

/// More views than this count as the one range that they span.
const MOST_VIEWS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Stride {
    count: u64,
    pub bytes: u64,
}

/// Runs of bytes at regular distances.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub start: u64,
    pub run: u64,
    /// Widest first.
    pub strides: SmallVec<[Stride; 2]>,
}

impl View {
    /// What a tensor reads, whatever the order of its dimensions. `None` if it has no elements.
    pub fn new(offset: i64, sizes: &[i64], strides: &[i64], item_bytes: u64) -> Option<Self> {
        if sizes.contains(&0) {
            return None;
        }
        let stride = |(&count, &stride): (&i64, &i64)| Stride {
            count: count as u64,
            bytes: stride as u64 * item_bytes,
        };
        let all = sizes.iter().zip(strides).map(stride);
        let mut strides: SmallVec<[Stride; 2]> =
            all.filter(|s| s.count > 1 && s.bytes > 0).collect();
        strides.sort_unstable_by_key(|stride| std::cmp::Reverse(stride.bytes));
        let mut run = item_bytes;
        while let Some(inner) = strides.last().filter(|inner| inner.bytes <= run) {
            run += (inner.count - 1) * inner.bytes;
            strides.pop();
        }
        Some(Self { start: offset as u64 * item_bytes, run, strides })
    }

    pub fn bytes(&self) -> u64 {
        self.strides.iter().fold(self.run, |bytes, stride| bytes.saturating_mul(stride.count))
    }

    /// False only if they certainly share no byte.
    pub fn may_overlap(&self, other: &Self) -> bool {
        if self.end() <= other.start || other.end() <= self.start {
            return false;
        }
        // Each of their runs starts at its view's start, give or take a multiple of this.
        let period = self
            .strides
            .iter()
            .chain(&other.strides)
            .fold(0, |period, stride| gcd(period, stride.bytes));
        let Some(distance) = (other.start + period - self.start.checked_rem(period).unwrap_or(0))
            .checked_rem(period)
        else {
            return true;
        };
        distance < self.run || distance + other.run > period
    }

    pub fn end(&self) -> u64 {
        self.strides.iter().fold(self.start + self.run, |end, s| end + (s.count - 1) * s.bytes)
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Footprint {
    Views(Vec<View>),
    #[default]
    Whole,
}

impl Footprint {
    pub const NONE: Self = Self::Views(Vec::new());

    pub fn add(&mut self, view: View) {
        let Self::Views(views) = self else { return };
        let covers = |wide: &View| {
            wide.strides.is_empty() && wide.start <= view.start && view.end() <= wide.end()
        };
        if views.iter().any(|known| *known == view || covers(known)) {
            return;
        }
        // A loop often reads one slice after another.
        if let Some(last) = views
            .last_mut()
            .filter(|last| last.strides == view.strides && last.start + last.run == view.start)
        {
            last.run += view.run;
            return;
        }
        views.push(view);
        if views.len() > MOST_VIEWS {
            let start = views.iter().map(|view| view.start).min().unwrap_or(0);
            let run = views.iter().map(View::end).max().unwrap_or(0) - start;
            *views = vec![View { start, run, strides: SmallVec::new() }];
        }
    }

    pub fn may_overlap(&self, view: &View) -> bool {
        !matches!(self, Self::Views(views) if views.iter().all(|own| !own.may_overlap(view)))
    }

    pub fn merge(&mut self, other: &Self) {
        match other {
            Self::Views(views) => views.iter().for_each(|view| self.add(view.clone())),
            Self::Whole => *self = Self::Whole,
        }
    }

    /// Its views, if they cover so little of `storage_bytes` that they are worth holding apart.
    pub fn if_small(&self, storage_bytes: u64) -> Option<&[View]> {
        let Self::Views(views) = self else { return None };
        (!views.is_empty() && self.bytes(storage_bytes) <= storage_bytes / 3).then_some(views)
    }

    pub fn bytes(&self, storage_bytes: u64) -> u64 {
        match self {
            Self::Views(views) => {
                views.iter().map(View::bytes).fold(0, u64::saturating_add).min(storage_bytes)
            }
            Self::Whole => storage_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(offset: i64, sizes: &[i64], strides: &[i64]) -> (u64, u64, u64) {
        let view = View::new(offset, sizes, strides, 4).unwrap();
        (view.start, view.end(), view.bytes())
    }

    #[test]
    fn a_view_covers_each_byte_once() {
        assert_eq!(span(10, &[2, 5], &[1, 2]), (40, 80, 40));
        assert_eq!(span(2, &[3, 9, 2], &[10, 0, 1]), (8, 96, 24));
        assert_eq!(span(0, &[4, 3], &[1, 1]), (0, 24, 24));
        assert_eq!(View::new(0, &[3, 0], &[1, 1], 4), None);
    }

    #[test]
    fn views_that_share_a_byte_may_overlap() {
        let shapes = [([1, 5], [0, 1]), ([3, 2], [8, 1]), ([2, 3], [12, 2]), ([4, 1], [6, 1])];
        let all = Vec::from_iter((0..20).flat_map(|offset| shapes.map(|shape| (offset, shape))));
        let bytes = |(offset, ([rows, columns], strides)): (i64, ([i64; 2], [i64; 2]))| {
            Vec::from_iter(
                (0..rows * columns)
                    .map(|i| offset + i / columns * strides[0] + i % columns * strides[1]),
            )
        };
        let view = |(offset, (sizes, strides)): (i64, ([i64; 2], [i64; 2]))| {
            View::new(offset, &sizes, &strides, 1).unwrap()
        };
        for (&a, &b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            let overlap = bytes(a).iter().any(|byte| bytes(b).contains(byte));
            assert!(view(a).may_overlap(&view(b)) || !overlap, "{a:?} {b:?}");
        }
        assert!(!view((0, shapes[1])).may_overlap(&view((2, shapes[1]))));
    }

    #[test]
    fn many_views_become_their_span() {
        let mut footprint = Footprint::NONE;
        for row in (0..9).chain(0..9) {
            footprint.add(View::new(10 * row, &[2], &[1], 1).unwrap());
            assert_eq!(footprint.if_small(100).is_some(), footprint.bytes(100) <= 16);
        }
        assert_eq!(footprint.bytes(100), 82);
    }
}
