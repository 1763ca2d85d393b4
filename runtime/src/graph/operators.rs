//! Everything that remat knows about particular operators.

use std::fmt;

/// What libtorch says about one overload of an operator.
#[derive(Default)]
pub(crate) struct Schema {
    pub name: String,
    pub overload: String,
    pub arguments: Vec<Argument>,
    /// Whether it returns a tensor that is not one of its arguments.
    pub makes_tensors: bool,
    /// Tagged core, pointwise or reduction: operators whose schemas PyTorch tests.
    pub is_standard: bool,
    pub is_pointwise: bool,
    pub is_seeded: bool,
    pub has_dynamic_shape: bool,
    pub changes_only_geometry: bool,
    pub may_write_undeclared: bool,
}

pub(crate) struct Argument {
    pub name: String,
    pub is_written: bool,
    pub is_generator: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Matmul,
    Conv,
    Attention,
    /// The CPU's fused LSTM layer.
    Recurrent,
    Other,
}

/// Where an operator's random numbers come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Draws {
    Nothing,
    /// From the generator at this argument.
    Argument(usize),
    /// From the default generator, but this sibling overload takes one.
    Sibling(&'static str),
    /// From the default generator, with no way to pass another.
    Shared,
}

/// Why an operator must not run again.
pub(crate) mod refusal {
    pub const FOREIGN: &str = "its operator is not one of libtorch's";
    pub const STEERS: &str = "its operator makes a choice that later ones rely on";
    pub const STATEFUL: &str = "its operator has state of its own";
    pub const SHARED_GENERATOR: &str = "its operator takes no random generator";
    pub const UNUSUAL: &str = "its operator handles a sparse or other unusual tensor";
    pub const OTHER_DEVICE: &str = "it was copied from another device";
    pub const OTHER_STREAM: &str = "it was made or saved on another stream";
    pub const WRITES: &str = "its operator writes to a value that is kept";
}

const MATMULS: &[&str] = &[
    "mm",
    "addmm",
    "bmm",
    "baddbmm",
    "addbmm",
    "mv",
    "addmv",
    "dot",
    "vdot",
    "matmul",
    "linear",
    "mkldnn_linear",
    "_addmm_activation",
    "_int_mm",
    "_scaled_mm",
    "_grouped_mm",
];
const ATTENTION_KERNELS: &[&str] =
    &["_flash_attention_forward", "_efficient_attention_forward", "_cudnn_attention_forward"];
/// Ties may break another way on a second run, and these results often steer later shapes.
const CHOICES: &[&str] = &["topk", "sort", "argsort", "kthvalue", "mode", "median", "nanmedian"];
const STATEFUL: &[&str] = &["_cudnn_rnn", "miopen_rnn", "_cudnn_init_dropout_state", "_lazy_clone"];
/// They return views, though their schemas do not say so.
const UNDECLARED_VIEWS: &[&str] = &["_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"];
/// They update `running_mean` and `running_var`, though most of their schemas do not say so.
const BATCH_NORMS: &[&str] = &[
    "native_batch_norm",
    "cudnn_batch_norm",
    "miopen_batch_norm",
    "batch_norm_update_stats",
    "batch_norm_gather_stats",
    "batch_norm_gather_stats_with_counts",
];
/// They read only their input's shape, strides and type.
const GEOMETRY_READERS: &[&str] = &[
    "empty_like",
    "zeros_like",
    "ones_like",
    "full_like",
    "rand_like",
    "randn_like",
    "randint_like",
    "new_empty",
    "new_empty_strided",
    "new_zeros",
    "new_ones",
    "new_full",
];
const UNINITIALISED: &[&str] =
    &["empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"];
/// They write only what their schemas declare, but may ask for mutable pointers to what they read.
const TRUSTED: &[&str] = &[
    "_thnn_fused_lstm_cell",
    "_thnn_fused_gru_cell",
    "_weight_norm_interface",
    "_fused_rms_norm",
    "nll_loss_forward",
    "nll_loss2d_forward",
    "_embedding_bag",
];
/// Only their first result is defined to the last byte. The others are workspaces or padded.
const SCRATCH_MAKERS: &[&str] =
    &["mkldnn_rnn_layer", "cudnn_batch_norm", "_embedding_bag", "_embedding_bag_forward_only"];
/// Their gradients take several operators, with temporaries as large as their inputs.
const LONG_FORMULAS: &[&str] = &[
    "div",
    "pow",
    "sqrt",
    "rsqrt",
    "reciprocal",
    "erf",
    "sin",
    "cos",
    "abs",
    "log1p",
    "var",
    "std",
    "linalg_vector_norm",
    "logsumexp",
    "maximum",
    "minimum",
    "clamp",
];
const RANDOM_FACTORIES: &[&str] =
    &["rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"];
const GENERATOR_OVERLOADS: &[(&str, &str)] = &[
    ("", "generator"),
    ("low", "low_generator"),
    ("Tensor", "Tensor_generator"),
    ("low_dtype", "low_generator_dtype"),
];

/// One overload of an operator, as the recorder treats it.
pub(crate) struct Operator {
    pub name: String,
    overload: String,
    pub family: Family,
    /// Why it never runs again, if it must not.
    pub refusal: Option<&'static str>,
    pub draws: Draws,
    pub makes_tensors: bool,
    pub reads_only_geometry: bool,
    /// It is known to write only to the arguments in `written`.
    pub is_trusted: bool,
    pub is_uninitialised: bool,
    /// It fills its first argument with random zeros and ones.
    pub draws_a_mask: bool,
    pub has_scratch_results: bool,
    /// It needs the one hook of its input's storage for itself.
    pub takes_the_watch: bool,
    pub is_pointwise: bool,
    pub backward_temporaries: u64,
    /// Its result is its inputs side by side, so their gradients are views of its own.
    pub joins_its_inputs: bool,
    /// One bit for each argument that it writes to.
    written: u64,
    /// A flag that switches the writes off when it is false.
    writes_if: Option<usize>,
    /// A probability that switches the randomness off when it is zero.
    draws_if: Option<usize>,
    transposed_if: Option<usize>,
}

impl Operator {
    pub fn new(schema: Schema) -> Self {
        let own_name = schema.name.strip_prefix("aten::");
        let base = own_name.unwrap_or_default();
        let is = |list: &[&str]| list.contains(&base);
        let position = |name: &str| schema.arguments.iter().position(|a| a.name == name);

        let family = if MATMULS.contains(&base.strip_suffix('_').unwrap_or(base)) {
            Family::Matmul
        } else if base == "mkldnn_rnn_layer" {
            Family::Recurrent
        } else if base.contains("backward") {
            Family::Other
        } else if base.contains("scaled_dot_product") || is(ATTENTION_KERNELS) {
            Family::Attention
        } else if base.contains("conv") && !base.contains("convert") {
            Family::Conv
        } else {
            Family::Other
        };
        let refusal = if own_name.is_none() {
            Some(refusal::FOREIGN)
        } else if is(CHOICES) || (schema.has_dynamic_shape && base != "index") {
            Some(refusal::STEERS)
        } else if is(STATEFUL) || schema.may_write_undeclared || schema.changes_only_geometry {
            Some(refusal::STATEFUL)
        } else {
            None
        };
        let is_written = |argument: &Argument| {
            argument.is_written || (is(BATCH_NORMS) && argument.name.starts_with("running_"))
        };
        let written = (schema.arguments.iter().take(64).enumerate())
            .filter(|(_, argument)| is_written(argument))
            .fold(0, |bits, (index, _)| bits | 1 << index);
        let is_known = schema.is_standard || family != Family::Other || is(TRUSTED);
        Self {
            family,
            refusal,
            draws: draws(&schema, base),
            makes_tensors: schema.makes_tensors && !is(UNDECLARED_VIEWS),
            reads_only_geometry: is(GEOMETRY_READERS) && !schema.overload.starts_with("Tensor"),
            is_trusted: own_name.is_some() && (is_known || is(BATCH_NORMS)),
            draws_a_mask: base == "bernoulli_",
            is_uninitialised: is(UNINITIALISED),
            has_scratch_results: is(SCRATCH_MAKERS) || family == Family::Attention,
            takes_the_watch: base == "_lazy_clone",
            is_pointwise: schema.is_pointwise,
            backward_temporaries: if is(LONG_FORMULAS) { 2 } else { 0 },
            joins_its_inputs: is(&["cat", "stack"]),
            written,
            writes_if: position("training").filter(|_| is(BATCH_NORMS)),
            draws_if: position("dropout_p"),
            transposed_if: position("transposed"),
            name: schema.name,
            overload: schema.overload,
        }
    }

    /// Whether a selector's `aten::NAME` or `aten::NAME.OVERLOAD` means this operator.
    pub fn is_called(&self, name: &str) -> bool {
        let (name, overload) = name.split_once('.').map_or((name, None), |(a, b)| (a, Some(b)));
        let own_overload = if self.overload.is_empty() { "default" } else { &self.overload };
        (self.name == name || self.name.strip_prefix("aten::") == Some(name))
            && overload.is_none_or(|overload| overload == own_overload)
    }

    /// One bit for each argument that this call writes to. `number` reads the call's arguments.
    pub fn written(&self, number: impl Fn(usize) -> f64) -> u64 {
        if self.writes_if.is_some_and(|flag| number(flag) == 0.0) { 0 } else { self.written }
    }

    pub fn is_random(&self, number: impl Fn(usize) -> f64) -> bool {
        self.draws != Draws::Nothing && self.draws_if.is_none_or(|p| number(p) != 0.0)
    }

    pub fn is_transposed(&self, number: impl Fn(usize) -> f64) -> bool {
        self.transposed_if.is_some_and(|flag| number(flag) == 1.0)
    }
}

fn draws(schema: &Schema, base: &str) -> Draws {
    let sibling = GENERATOR_OVERLOADS.iter().find(|(plain, _)| *plain == schema.overload);
    match (schema.arguments.iter().position(|argument| argument.is_generator), sibling) {
        (Some(index), _) => Draws::Argument(index),
        _ if !schema.is_seeded => Draws::Nothing,
        (None, Some((_, overload))) if RANDOM_FACTORIES.contains(&base) => Draws::Sibling(overload),
        (None, _) => Draws::Shared,
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
