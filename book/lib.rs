//! Makes each Rust snippet of the guide and the README a doctest. `checks` covers the rest.

#[cfg(test)]
mod checks;

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!($path)]
            mod $name {}
        )*

        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),*];
    };
}

pages! {
    readme: "../README.md",
    contributing: "../CONTRIBUTING.md",
    changelog: "../CHANGELOG.md",
    cuda: "../tests/cuda/README.md",
    examples: "../examples/README.md",
    summary: "src/SUMMARY.md",
    introduction: "src/introduction.md",
    getting_started: "src/getting-started.md",
    checkpoint: "src/checkpoint.md",
    keep: "src/keep.md",
    swap: "src/swap.md",
    budget: "src/budget.md",
    chunks: "src/chunks.md",
    overlap: "src/overlap.md",
    policy: "src/policy.md",
    report: "src/report.md",
    versions: "src/versions.md",
    pytorch: "src/pytorch.md",
    extension: "src/extension.md",
    ranks: "src/ranks.md",
    python: "src/python.md",
    torchscript: "src/torchscript.md",
    attributes: "src/attributes.md",
    environment: "src/environment.md",
    errors: "src/errors.md",
    benchmarks: "src/benchmarks.md",
    limits: "src/limits.md",
    internals: "src/internals.md",
}
