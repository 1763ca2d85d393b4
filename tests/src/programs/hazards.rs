//! The steps of a random program that go behind autograd's back.

use rand::Rng;
use rand::seq::SliceRandom;
use tch::{Kind, TchError, Tensor};

use super::Program;
use crate::hazards::{self, Pointer, Setting};
use crate::target::Target;

impl Program<'_> {
    pub(super) fn hazard(&mut self, x: &Tensor) -> Result<Option<Tensor>, TchError> {
        // On an accelerator, values that autograd has saved are checked only by chance.
        let is_on_cpu = self.case.target == Target::Cpu;
        let unsaved = self.offset.shallow_clone();
        let exposed = if is_on_cpu && self.rng.gen_bool(0.8) { x } else { &unsaved };
        match self.rng.gen_range(0..14) {
            12 | 13 => return x.f_add(&unsaved).map(Some),
            0 | 1 => self.pointers.push(Pointer::to(exposed)),
            2..5 => {
                if let Some(pointer) = self.pointers.choose(&mut self.rng) {
                    self.ending.may_fail = true;
                    // One element is the hardest to notice.
                    let target = pointer.target();
                    let mut part =
                        if self.rng.gen_bool(0.5) { target.f_get(4)?.f_get(1)? } else { target };
                    drop(part.f_add_scalar_(0.75)?);
                }
            }
            5 | 6 => {
                self.ending.may_fail = true;
                let is_same = self.rng.gen_bool(0.8);
                let contents = hazards::free(exposed);
                // The allocator may well give the old block back, or this may take it.
                let other = self.rng.gen_bool(0.5).then(|| contents.copy());
                hazards::refill(exposed, &if is_same { contents } else { contents.zeros_like() });
                drop(other);
            }
            7..10 => return Ok(Some(hazards::cube(x, self.rng.gen_bool(0.2)))),
            // The simulated device's kernels run later, under whatever is set then.
            _ if !is_on_cpu => {}
            _ => {
                let setting = *Setting::ALL.choose(&mut self.rng).unwrap();
                let tiny = setting.around(|| {
                    self.step();
                    x.f_to_kind(Kind::Float)?.f_gelu("none")?.f_mul_scalar(1e-38)
                })?;
                return tiny.f_mul_scalar(1e38).map(Some);
            }
        }
        Ok(None)
    }
}
