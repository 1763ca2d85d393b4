//! The ways of running one model that the demo compares.

use std::path::Path;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use remat::Policy;

/// A named policy.
pub struct Variant {
    /// What tables and plots call it.
    pub name: String,
    /// `None` leaves the choice to `REMAT_POLICY`, and then to the model's attributes.
    policy: Option<Policy>,
}

impl Variant {
    /// The model as it would run without remat.
    pub fn plain() -> Self {
        Self { name: "plain".into(), policy: Some(Policy::off()) }
    }

    /// The model as it is written: a checkpoint around each block and each chunk of the loss.
    /// `REMAT_POLICY` overrides that, and a bad one is an error here rather than a panic later.
    pub fn checkpointed() -> Result<Self> {
        Self { name: "checkpoint".into(), policy: None }.unless_overridden()
    }

    /// This variant, or what `REMAT_POLICY` says if that is set.
    pub fn unless_overridden(self) -> Result<Self> {
        let Some(value) = std::env::var_os("REMAT_POLICY").filter(|value| !value.is_empty()) else {
            return Ok(self);
        };
        if !value.to_string_lossy().trim().eq_ignore_ascii_case("off") {
            Policy::from_file(value).context("REMAT_POLICY")?;
        }
        Ok(Self { name: "REMAT_POLICY".into(), policy: None })
    }

    /// Checkpoints that keep the results of matrix products.
    pub fn keep() -> Self {
        Self::built_in("checkpoint, keep matmul", include_str!("../policies/keep-matmuls.toml"))
    }

    /// Nothing is recomputed, and saved values leave the device.
    pub fn swap() -> Self {
        Self::built_in("swap", include_str!("../policies/swap.toml"))
    }

    /// Checkpoints whose inputs leave the device.
    pub fn checkpoint_with_swap() -> Self {
        Self::built_in("checkpoint, swap", include_str!("../policies/checkpoint-and-swap.toml"))
    }

    /// One checkpoint around the whole model, which holds at most `budget` of activations.
    pub fn budget(budget: ByteSize) -> Self {
        let policy = include_str!("../policies/budget.toml")
            .replace(r#""64MiB""#, &format!(r#""{}B""#, budget.as_u64()));
        Self::built_in(&format!("budget {budget}"), &policy)
    }

    /// One checkpoint around the whole model, which holds whatever the device has room for.
    pub fn auto() -> Self {
        let policy = include_str!("../policies/budget.toml").replace("64MiB", "auto");
        Self::built_in(r#"budget "auto""#, &policy)
    }

    /// The policy in a file.
    pub fn from_file(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, policy: Some(Policy::from_file(path)?) })
    }

    /// Runs `body` under this variant's policy.
    pub fn scope<R>(&self, body: impl FnOnce() -> R) -> R {
        match &self.policy {
            Some(policy) => policy.scope(body),
            None => body(),
        }
    }

    fn built_in(name: &str, policy: &str) -> Self {
        let policy = policy.parse().expect("the built-in policies are valid");
        Self { name: name.into(), policy: Some(policy) }
    }
}
