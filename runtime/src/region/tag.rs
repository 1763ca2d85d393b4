//! Lets a program name a value.

use tch::Tensor;

use crate::capture;
use crate::frame::{self, Undecided, tags};
use crate::sys::{Storage, TensorFacts};
use crate::tape::describe;

/// Names a value, for the selector `"tag:NAME"` and for `decide`.
///
/// The name belongs to the tensor's storage, so its views share it. A value may have several.
/// Regions on this thread see it.
///
/// ```
/// use remat::tch::Tensor;
///
/// #[remat::checkpoint(keep = ["tag:scores"])]
/// fn attend(q: &Tensor, k: &Tensor, v: &Tensor) -> Tensor {
///     let scores = q.matmul(&k.transpose(-1, -2)).softmax(-1, None);
///     remat::tag(&scores, "scores");
///     scores.matmul(v)
/// }
/// ```
pub fn tag(tensor: &Tensor, name: &str) {
    TensorFacts::of(tensor, |facts| {
        if let Some(storage) = facts.storage() {
            tags::add(&storage, name);
            ask_again(facts, &storage);
        }
    });
}

fn ask_again(facts: &TensorFacts, storage: &Storage) {
    let Some(frame) = frame::current().filter(|frame| !frame.choosers.is_empty()) else { return };
    let Some(tape) = frame.tape() else { return };
    let mut state = tape.lock();
    let slot = capture::slot_of(&mut state, (facts, storage), frame.scope(), || false);
    let (value, mut undecided) = (state.slots[slot].current, frame.undecided.borrow_mut());
    if undecided.iter().all(|waiting| waiting.value != value) {
        let producer = state.graph[value].producer.map(|op| state.calls[op].operator);
        let known = state.notes[value].info.as_deref().cloned();
        let info = known.unwrap_or_else(|| describe(facts, producer));
        undecided.push(Undecided { value, storage: storage.clone(), info });
    }
}
