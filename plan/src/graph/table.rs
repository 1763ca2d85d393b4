//! All that remat knows about particular operators. No other file names one.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Matmul,
    Conv,
    Attention,
    /// The CPU's fused LSTM layer.
    Recurrent,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trait {
    /// Its first two tensors are its factors, unless one of the next six says otherwise.
    Matmul,
    /// A term to add comes before them.
    AddsTerm,
    /// A sparsity pattern comes between them.
    HasPattern,
    /// The right one has a row for each column of the result, or is packed.
    HasWeightRows,
    /// Offsets divide a factor that has only two dimensions into groups.
    Grouped,
    /// They are two lists of matrices.
    MultipliesLists,
    /// There are three, with a weight in the middle.
    Bilinear,
    /// It adds up the products of a batch.
    SumsBatch,
    Conv,
    Attention,
    Recurrent,
    /// A gradient's kernel, which belongs to no family.
    Backward,
    Transposed,
    /// It has state of its own.
    Stateful,
    /// It sorts or selects, which is slow, and gives the same bits again unless it races.
    Chooses,
    /// Its result's shape depends on the data, but it does not count as a choice.
    Indexes,
    /// It adds in any order, or lets any of several writes to one place win, on an accelerator.
    Races,
    /// It does so between the CPU's threads too.
    RacesOnCpu,
    /// Deterministic algorithms have another kernel for it.
    HasOrderlyKernel,
    /// It sums prefixes, for which not every libtorch has that kernel.
    Scans,
    /// Its tensors are a target, indices and values.
    PutsAtIndices,
    /// It returns a view, though its schema does not say so.
    UndeclaredView,
    /// It updates `running_mean` and `running_var`, though its schema may not say so.
    UpdatesStatistics,
    /// It fills `noise`, though its schema may not say so.
    WritesNoise,
    /// It may return or change an input, though its tags may not say so.
    MayAlias,
    /// Its result's shape depends on the data, though its tags may not say so.
    Counts,
    /// It reads only its input's shape, strides and type.
    ReadsGeometry,
    /// It reads its input's storage beyond the input's own elements.
    ReadsStorage,
    Uninitialised,
    /// It may leave some elements of its first result as the allocator had them.
    LeavesGaps,
    /// It writes all of its target without reading it, so a second try does no harm.
    Overwrites,
    /// It writes only what its schema declares, but may ask for mutable pointers to what it reads.
    Trusted,
    /// It needs the one hook of its inputs' storages for itself, or another thread will write to them.
    TakesTheWatch,
    /// Only its first result is defined to the last byte. The others are workspaces or padded.
    HasScratchResults,
    /// Its gradient takes several operators, with temporaries as large as its inputs.
    LongFormula,
    /// It gathers statistics or windows, which takes several slow passes over its input.
    Gathers,
    /// Its result is its inputs side by side, so their gradients are views of its own.
    Joins,
    /// It takes a table and indices, and returns a row for each.
    LooksUp,
    Upsamples,
    Converts,
    /// It is the last operator of a cross entropy with labels.
    Classifies,
    /// It fills its first argument with random zeros and ones.
    DrawsMask,
    /// It has an overload that takes a generator, named in `GENERATOR_OVERLOADS`.
    RandomFactory,
    /// On some devices, `FUSED_DROPOUT` has the same kernel and takes a generator.
    Dropout,
}

/// A name stands for its forms in place too. `*` is any text, and `.` is followed by an overload.
#[rustfmt::skip]
const TABLE: &[(&[Trait], &str)] = {
    use Trait::*;
    &[
        (&[Matmul], "mm bmm mv dot vdot matmul _int_mm _scaled_mm _scaled_mm_v2 _mixed_dtypes_linear
            _cslt_sparse_mm _sparse_mm_reduce_impl"),
        (&[Matmul, AddsTerm], "addmm baddbmm addmv _addmm_activation _scaled_addmm _sparse_addmm"),
        (&[Matmul, AddsTerm, SumsBatch], "addbmm"),
        (&[Matmul, HasPattern], "_sparse_semi_structured_mm"),
        (&[Matmul, HasPattern, AddsTerm], "_sparse_semi_structured_addmm"),
        (&[Matmul, HasWeightRows], "linear mkldnn_linear _sparse_semi_structured_linear _weight_int8pack_mm
            _weight_int4pack_mm* _dyn_quant_matmul_4bit"),
        (&[Matmul, Grouped], "_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2"),
        (&[Matmul, MultipliesLists], "_foreach_mm"),
        (&[Matmul, Bilinear], "_trilinear"),
        (&[Conv], "*convolution* conv_* conv1d conv2d conv3d *_conv_* *_conv2d* *_conv3d*"),
        (&[Attention, HasScratchResults], "*scaled_dot_product* _flash_attention_forward
            _efficient_attention_forward _cudnn_attention_forward"),
        (&[Recurrent, HasScratchResults], "mkldnn_rnn_layer"),
        // Many gradients scatter, and few programs call them in a region on an accelerator.
        (&[Backward, Races, LongFormula], "*backward*"),
        (&[Transposed], "*convolution_transpose* *conv_transpose*"),
        (&[Stateful], "_cudnn_rnn miopen_rnn _cudnn_init_dropout_state"),
        (&[Stateful, TakesTheWatch], "_lazy_clone"),

        (&[Chooses, Trusted], "sort argsort nonzero masked_select repeat_interleave unique_dim
            _unique2 unique_consecutive"),
        (&[Chooses, Trusted, Races, HasOrderlyKernel], "topk"),
        (&[Chooses, Trusted, Races], "kthvalue mode median nanmedian"),
        (&[Indexes], "index"),

        (&[Races, HasOrderlyKernel], "index_add scatter_add scatter.src scatter.src_out"),
        (&[Races, HasOrderlyKernel, Scans], "cumsum multinomial"),
        (&[Races], "scatter.reduce scatter.reduce_out scatter_reduce index_reduce cumprod logcumsumexp
            _logcumsumexp histc nll_loss2d_forward _cudnn_ctc_loss miopen_ctc_loss"),
        (&[Races, RacesOnCpu, HasOrderlyKernel, PutsAtIndices], "index_put _index_put_impl _unsafe_index_put"),
        (&[Races, RacesOnCpu, HasOrderlyKernel], "index_copy _unsafe_masked_index_put_accumulate"),
        (&[Races, RacesOnCpu], "put max_unpool2d max_unpool3d"),

        (&[UndeclaredView], "_unsafe_view unsafe_split unsafe_split_with_sizes"),
        (&[UpdatesStatistics, Trusted], "native_batch_norm cudnn_batch_norm miopen_batch_norm
            batch_norm_update_stats batch_norm_gather_stats batch_norm_gather_stats_with_counts"),
        (&[ReadsGeometry], "empty_like zeros_like ones_like full_like rand_like randn_like randint_like
            new_empty new_empty_strided new_zeros new_ones new_full"),
        (&[ReadsStorage], "as_strided_copy as_strided_scatter select_scatter slice_scatter
            diagonal_scatter _reshape_alias_copy resize.default"),
        (&[Uninitialised], "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"),
        (&[LeavesGaps], "empty_quantized _empty_* resize resize_as _resize_output *grouped_mm*
            _flash_attention_forward _efficient_attention_forward _cudnn_attention_forward"),
        (&[Overwrites], "copy_ fill_ zero_ bernoulli_ normal_ uniform_ random_ exponential_ resize_"),
        (&[Trusted], "_thnn_fused_lstm_cell _thnn_fused_gru_cell _weight_norm_interface _fused_rms_norm
            nll_loss_forward nll_loss2d_forward _embedding_bag _to_dense
            quantize_per_tensor quantize_per_channel dequantize int_repr *fake_quantize_*"),
        (&[Trusted], "copy_ fill_ zero_ index_put_ _index_put_impl_ index_copy_ index_add_ scatter_"),
        (&[HasScratchResults], "cudnn_batch_norm _embedding_bag _embedding_bag_forward_only"),

        (&[LongFormula], "div pow sqrt rsqrt reciprocal erf sin cos abs log1p var std
            linalg_vector_norm logsumexp maximum minimum clamp"),
        (&[Gathers], "*batch_norm* native_group_norm *_pool2d* *_pool3d*"),
        (&[Joins], "cat stack"),
        (&[LooksUp], "embedding"),
        (&[Upsamples], "upsample*"),
        (&[Converts], "_to_copy"),
        (&[Classifies], "nll_loss_forward"),

        // What the newest libtorch's schemas and tags say, and older ones' do not.
        (&[WritesNoise], "rrelu_with_noise"),
        (&[MayAlias], "dropout feature_dropout alpha_dropout feature_alpha_dropout conj_physical.default
            atleast_1d atleast_2d atleast_3d batch_norm _batch_norm_impl_index unsafe_chunk cartesian_prod"),
        (&[Counts], "_unique"),
        (&[Trusted], "all any amax amin aminmax argmax argmin count_nonzero linalg_vector_norm logsumexp max
            mean min nansum norm prod std std_mean sum var var_mean masked_scatter _fft_c2r _fft_r2c
            _conj_physical celu elu hardshrink hardsigmoid hardtanh leaky_relu mish rad2deg softplus
            softshrink threshold"),

        (&[DrawsMask], "bernoulli_"),
        (&[RandomFactory], "rand randn randint randperm rand_like randn_like randint_like"),
        (&[Dropout], "native_dropout.default"),
    ]
};

pub(super) const FUSED_DROPOUT: &str = "aten::_fused_dropout";
pub(super) const GENERATOR_OVERLOADS: &[(&str, &str)] = &[
    ("default", "generator"),
    ("out", "generator_out"),
    ("low", "low_generator"),
    ("low_out", "low_generator_out"),
    ("Tensor", "Tensor_generator"),
    ("low_dtype", "low_generator_dtype"),
];

#[derive(Clone, Copy, Default)]
pub(super) struct Traits(u64);

impl Traits {
    /// Those of one of libtorch's operators, named without `aten::`.
    pub fn of(name: &str, overload: &str) -> Self {
        let stem = name.strip_suffix('_').unwrap_or(name);
        let fits = |pattern: &str| match (pattern.split_once('.'), pattern.strip_suffix('*')) {
            (Some(pair), _) => pair == (stem, overload),
            (None, Some(open)) => {
                open.strip_prefix('*').map_or(name.starts_with(open), |part| name.contains(part))
            }
            (None, None) => pattern == name || pattern == stem,
        };
        let rows = TABLE.iter().filter(|(_, names)| names.split_whitespace().any(fits));
        Self(rows.flat_map(|(traits, _)| *traits).fold(0, |bits, &each| bits | 1 << each as u64))
    }

    /// Those of any other operator. A collective may return before it has taken its pointers, and the
    /// watch would miss one that is taken while this thread's next operator has muted it.
    pub fn of_foreign(name: &str) -> Self {
        let is_collective = name.starts_with("c10d::")
            || (name.starts_with("_c10d_functional::") && name.ends_with('_'));
        Self(u64::from(is_collective) << Trait::TakesTheWatch as u64)
    }

    pub fn has(self, wanted: Trait) -> bool {
        self.0 >> wanted as u64 & 1 == 1
    }

    pub fn family(self) -> Family {
        let families = [
            (Trait::Backward, Family::Other),
            (Trait::Matmul, Family::Matmul),
            (Trait::Recurrent, Family::Recurrent),
            (Trait::Attention, Family::Attention),
            (Trait::Conv, Family::Conv),
        ];
        families
            .into_iter()
            .find(|&(each, _)| self.has(each))
            .map_or(Family::Other, |(_, family)| family)
    }
}
