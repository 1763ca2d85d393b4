//! Why a value is held rather than recomputed.

/// Each variant's comment is what a report says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, displaydoc::Display)]
pub enum Reason {
    // The program asked for it, or it is the region's own input.
    /// it comes from outside the region
    Input,
    /// autograd saved it
    Saved,
    /// `keep` selects it
    Selected,
    /// `decide` chose so
    Decided,
    /// it was made in an exclude
    Excluded,

    // The planner found it cheapest.
    /// it is a random mask, held as bits
    Bits,
    /// the budget's plan chose so
    #[default]
    Planned,
    /// it is a small choice, which is slow to make again
    SmallChoice,

    // A write forced it.
    /// something took a mutable pointer to it or its input
    Pointer,
    /// it is a copy, made before the original changed
    Overwritten,
    /// it is smaller than a copy of an input that changed
    InputChanged,
    /// the program has freed the memory of an input, as FSDP does
    InputFreed,
    /// its operator writes to a value that is kept
    Writes,

    // Its operator must not run again.
    /// its operator is not one of libtorch's
    Foreign,
    /// its operator makes a choice that later ones rely on
    Steers,
    /// its operator has state of its own
    Stateful,
    /// its operator takes no random generator
    SharedGenerator,
    /// its kernel may give other bits a second time
    Varies,
    /// a replay of its operator has differed from forward
    FailedCheck,
    /// a replay of its operator could not be checked
    Unchecked,
    /// its operator handles a sparse or other unusual tensor
    Unusual,
    /// it was copied from an accelerator to another device
    OtherDevice,
    /// it was made or saved on another stream
    OtherStream,
    /// there was no memory to hold it as bits
    NoRoomForBits,
}

impl Reason {
    /// Whether a value is held although nobody chose so: the last two groups.
    pub fn is_forced(self) -> bool {
        self >= Self::Pointer
    }
}
