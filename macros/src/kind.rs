//! The four region attributes, and the keys that each one takes.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Checkpoint,
    Swap,
    Exclude,
    Region,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Checkpoint, Self::Swap, Self::Exclude, Self::Region];

    pub fn name(self) -> &'static str {
        match self {
            Self::Checkpoint => "checkpoint",
            Self::Swap => "swap",
            Self::Exclude => "exclude",
            Self::Region => "region",
        }
    }

    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Checkpoint => {
                &["name", "when", "keep", "decide", "swap", "budget", "allow_nested", "crate"]
            }
            Self::Swap => &["group", "name", "when", "only", "decide", "allow_nested", "crate"],
            Self::Exclude => &["name", "when", "crate"],
            Self::Region => &["name", "crate"],
        }
    }

    /// The name of the static that this attribute leaves in a function. A second attribute finds it
    /// there, whatever names the two were imported under.
    pub fn site_name(self) -> String {
        format!("__REMAT_{}_SITE", self.name().to_uppercase())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#[{}]", self.name())
    }
}
