//! How users point at values: selectors, and the `decide` callback's question and answer.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use remat_syntax::selector::{self, FORMS, Selector as Parsed};
use smallvec::SmallVec;
use tch::Kind;

use crate::error::Error;
use remat_plan::graph::{Family, Operator};

/// Picks values by the operator that made them, or by their [`tag`](crate::tag).
///
/// ```
/// use remat::Selector;
///
/// assert_eq!("op:aten::gelu".parse(), Ok(Selector::Op("aten::gelu".into())));
/// assert_eq!(Selector::Tag("scores".into()).to_string(), "tag:scores");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Selector {
    /// `"matmul"`: matrix products, linear layers included.
    Matmul,
    /// `"conv"`: convolutions.
    Conv,
    /// `"attention"`: fused attention kernels.
    Attention,
    /// `"op:aten::NAME"`: one operator, named as the report names it.
    Op(String),
    /// `"tag:NAME"`: values given this name with [`tag`](crate::tag).
    Tag(String),
}

impl Selector {
    pub(crate) fn matches_operator(&self, operator: &Operator) -> bool {
        match self {
            Self::Matmul => operator.family == Family::Matmul,
            Self::Conv => operator.family == Family::Conv,
            Self::Attention => operator.family == Family::Attention,
            Self::Op(name) => operator.is_called(name),
            Self::Tag(_) => false,
        }
    }

    pub(crate) fn matches(&self, value: &ValueInfo) -> bool {
        match self {
            Self::Tag(name) => value.tags.iter().any(|tag| **tag == **name),
            _ => value.operator.is_some_and(|operator| self.matches_operator(operator)),
        }
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match selector::parse(text) {
            Some(Parsed::Matmul) => Ok(Self::Matmul),
            Some(Parsed::Conv) => Ok(Self::Conv),
            Some(Parsed::Attention) => Ok(Self::Attention),
            Some(Parsed::Op(name)) => Ok(Self::Op(name.into())),
            Some(Parsed::Tag(name)) => Ok(Self::Tag(name.into())),
            None => {
                let help = match selector::correction(text) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => format!("expected one of `{}`", FORMS.join("`, `")),
                };
                Err(Error::new(format!("`{text}` is not a selector; {help}")))
            }
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Matmul => f.write_str("matmul"),
            Self::Conv => f.write_str("conv"),
            Self::Attention => f.write_str("attention"),
            Self::Op(name) => write!(f, "op:{name}"),
            Self::Tag(name) => write!(f, "tag:{name}"),
        }
    }
}

/// The value that a `decide` callback is asked about.
///
/// ```
/// use remat::{Decision, ValueInfo};
///
/// fn decide(value: &ValueInfo) -> Option<Decision> {
///     let is_mask = value.kind() == remat::tch::Kind::Bool || value.tag() == Some("mask");
///     let is_wide = value.operator() == "aten::addmm" && value.shape()[1] >= 4096;
///     (is_mask || is_wide).then_some(Decision::Keep)
/// }
/// let region = remat::Region::checkpoint("block").decide(decide);
/// ```
#[derive(Clone, Debug)]
pub struct ValueInfo {
    pub(crate) operator: Option<&'static Operator>,
    pub(crate) shape: SmallVec<[i64; 4]>,
    pub(crate) kind: Kind,
    pub(crate) bytes: u64,
    pub(crate) tags: Vec<Arc<str>>,
}

impl ValueInfo {
    /// The operator that made it, such as `"aten::addmm"`, or `"input"` for a value from outside.
    ///
    /// ```
    /// let is_wanted = |value: &remat::ValueInfo| value.operator() == "aten::gelu";
    /// ```
    pub fn operator(&self) -> &str {
        self.operator.map_or("input", |operator| &operator.name)
    }

    /// Its shape as the operator returned it. A linear layer flattens the batch dimensions.
    ///
    /// ```
    /// let is_wanted = |value: &remat::ValueInfo| value.shape().len() == 1;
    /// ```
    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    /// The type of its elements.
    ///
    /// ```
    /// let is_wanted = |value: &remat::ValueInfo| value.kind() == remat::tch::Kind::Bool;
    /// ```
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The size of its storage, which is what keeping it costs.
    ///
    /// ```
    /// let is_wanted = |value: &remat::ValueInfo| value.bytes() < 4096;
    /// ```
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The name that [`tag`](crate::tag) last gave it.
    ///
    /// ```
    /// let is_wanted = |value: &remat::ValueInfo| value.tag() == Some("scores");
    /// ```
    pub fn tag(&self) -> Option<&str> {
        self.tags.last().map(|tag| &**tag)
    }
}
