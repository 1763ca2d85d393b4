//! Why a value is held rather than recomputed, in the report's words.

pub(crate) type Reason = &'static str;

// The program asked for it, or it is the region's own input.
pub const INPUT: Reason = "it comes from outside the region";
pub const SAVED: Reason = "autograd saved it";
pub const SELECTED: Reason = "`keep` selects it";
pub const DECIDED: Reason = "`decide` chose so";
pub const EXCLUDED: Reason = "it was made in an exclude";

// The planner found it cheapest.
pub const BITS: Reason = "it is a random mask, held as bits";
pub const PLANNED: Reason = "the budget's plan chose so";
pub const SMALL_CHOICE: Reason = "it is a small choice, which is slow to make again";

// A write forced it.
pub const POINTER: Reason = "something took a mutable pointer to it or its input";
pub const OVERWRITTEN: Reason = "it is a copy, made before the original changed";
pub const INPUT_CHANGED: Reason = "it is smaller than a copy of an input that changed";
pub const INPUT_FREED: Reason = "the program has freed the memory of an input, as FSDP does";
pub const WRITES: Reason = "its operator writes to a value that is kept";

// Its operator must not run again.
pub const FOREIGN: Reason = "its operator is not one of libtorch's";
pub const STEERS: Reason = "its operator makes a choice that later ones rely on";
pub const STATEFUL: Reason = "its operator has state of its own";
pub const SHARED_GENERATOR: Reason = "its operator takes no random generator";
pub const VARIES: Reason = "its kernel may give other bits a second time";
pub const FAILED_CHECK: Reason = "a replay of its operator has differed from forward";
pub const UNCHECKED: Reason = "a replay of its operator could not be checked";
pub const UNUSUAL: Reason = "its operator handles a sparse or other unusual tensor";
pub const OTHER_DEVICE: Reason = "it was copied from an accelerator to another device";
pub const OTHER_STREAM: Reason = "it was made or saved on another stream";
pub const NO_ROOM_FOR_BITS: Reason = "there was no memory to hold it as bits";

/// Whether a value is held although nobody chose so.
pub fn is_forced(reason: Reason) -> bool {
    ![INPUT, SAVED, SELECTED, DECIDED, EXCLUDED, BITS, PLANNED, SMALL_CHOICE, ""].contains(&reason)
}
