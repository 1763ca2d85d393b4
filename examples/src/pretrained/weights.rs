//! Moves weights between a model and a safetensors file of Hugging Face's.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tch::{TchError, Tensor, nn};

/// Fills every variable of `store` from the file, whatever the precision there.
pub fn load(store: &nn::VarStore, path: &Path) -> Result<()> {
    copy_from_file(store, path).with_context(|| path.display().to_string())
}

/// Writes every variable of `store` to the file.
pub fn save(store: &nn::VarStore, path: &Path) -> Result<()> {
    let tensors: Vec<_> =
        in_file_layout(store).map(|(name, view)| (name, view.contiguous())).collect();
    Tensor::write_safetensors(&tensors, path).map_err(without_path)
}

fn copy_from_file(store: &nn::VarStore, path: &Path) -> Result<()> {
    let tensors = Tensor::read_safetensors(path).map_err(without_path);
    let tensors: HashMap<_, _> = tensors.context("not a safetensors file")?.into_iter().collect();
    for (name, mut variable) in in_file_layout(store) {
        // The original GPT-2 files have no prefix.
        let tensor = (tensors.get(&name))
            .or_else(|| tensors.get(name.strip_prefix("transformer.")?))
            .with_context(|| format!("there is no tensor {name}"))?;
        ensure!(
            tensor.size() == variable.size(),
            "{name} has shape {:?}, but the configuration implies {:?}",
            tensor.size(),
            variable.size()
        );
        ensure!(tensor.is_floating_point(), "{name} is not of a floating-point type");
        variable.copy_(tensor);
    }
    Ok(())
}

/// Views of the variables, by name. GPT-2's files store a linear layer as `[inputs, outputs]`, the
/// transpose of what tch does.
fn in_file_layout(store: &nn::VarStore) -> impl Iterator<Item = (String, Tensor)> {
    BTreeMap::from_iter(store.variables()).into_iter().map(|(name, variable)| {
        let is_linear = name.contains(".c_") && name.ends_with(".weight");
        (name, if is_linear { variable.detach().tr() } else { variable.detach() })
    })
}

fn without_path(error: TchError) -> anyhow::Error {
    match error {
        TchError::SafeTensorError { err, .. } => anyhow!("{err}"),
        other => other.into(),
    }
}
