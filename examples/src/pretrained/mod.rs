//! A GPT-2 or Llama model folder in Hugging Face's layout.

mod architecture;
mod download;
mod tokenizer;
pub mod weights;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tch::nn;

use crate::model::LanguageModel;
use crate::{files, text};
pub use architecture::Architecture;
pub use download::{DISTILGPT2, SMOLLM2, download, download_distilgpt2, is_model_name};
pub use tokenizer::Tokenizer;

const CONFIG_FILE: &str = "config.json";
const TOKENIZER_FILE: &str = "tokenizer.json";
const WEIGHTS_FILE: &str = "model.safetensors";
const FILES: [&str; 3] = [CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE];
/// Files that a model may have, and that only Python's transformers reads.
const COMPANION_FILES: [&str; 4] = [
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
];

/// A model folder whose configuration and tokenizer have been read.
#[derive(Debug)]
pub struct Pretrained {
    /// The model's kind and sizes.
    pub config: Architecture,
    /// The model's tokenizer.
    pub tokenizer: Tokenizer,
    folder: PathBuf,
}

impl Pretrained {
    /// Opens a folder that holds `config.json`, `tokenizer.json` and `model.safetensors`.
    pub fn open(folder: &Path) -> Result<Self> {
        ensure!(folder.is_dir(), "the model folder {} does not exist", folder.display());
        let missing = missing_files(folder);
        ensure!(
            !(missing.contains(&WEIGHTS_FILE)
                && folder.join("model.safetensors.index.json").exists()),
            "{} has its weights in several files, and only one {WEIGHTS_FILE} is supported",
            folder.display()
        );
        ensure!(
            missing.is_empty(),
            "{} is not a model folder: it lacks {}",
            folder.display(),
            missing.join(", ")
        );
        let config = Architecture::read(&folder.join(CONFIG_FILE))?;
        let tokenizer = Tokenizer::read(&folder.join(TOKENIZER_FILE), config.vocabulary())?;
        Ok(Self { config, tokenizer, folder: folder.to_owned() })
    }

    /// Builds the model in an empty `store`, with the folder's weights as `Float`.
    pub fn load(&self, store: &nn::VarStore) -> Result<Box<dyn LanguageModel>> {
        let model = self.config.build(&store.root());
        weights::load(store, &self.folder.join(WEIGHTS_FILE))?;
        Ok(model)
    }

    /// Writes a model folder like this one, with the weights in `store`.
    pub fn save(&self, store: &nn::VarStore, folder: &Path) -> Result<()> {
        self.write(store, folder)
            .with_context(|| format!("cannot save the model in {}", folder.display()))
    }

    fn write(&self, store: &nn::VarStore, folder: &Path) -> Result<()> {
        let tokenizer = fs::read(self.folder.join(TOKENIZER_FILE))?;
        let replaces_another_model =
            fs::read(folder.join(TOKENIZER_FILE)).is_ok_and(|earlier| earlier != tokenizer);
        let (present, absent): (Vec<_>, Vec<_>) =
            COMPANION_FILES.into_iter().partition(|name| self.folder.join(name).is_file());
        files::replace_in(folder, |staging| {
            fs::write(staging.join(CONFIG_FILE), self.config_for_float_weights()?)?;
            fs::write(staging.join(TOKENIZER_FILE), tokenizer)?;
            for name in present {
                fs::write(staging.join(name), fs::read(self.folder.join(name))?)?;
            }
            weights::save(store, &staging.join(WEIGHTS_FILE))
        })?;
        // transformers would take the other model's special tokens for this one's.
        let stale = absent.iter().map(|name| folder.join(name));
        for path in stale.filter(|path| replaces_another_model && path.is_file()) {
            fs::remove_file(path)?;
        }
        Ok(())
    }

    /// transformers loads weights as the type that is named here, and bfloat16 would round away
    /// much of what a short run has learnt.
    fn config_for_float_weights(&self) -> Result<String> {
        let mut config: Value = serde_json::from_str(&text::read(&self.folder.join(CONFIG_FILE))?)?;
        for key in ["dtype", "torch_dtype"] {
            if let Some(kind) = config.get_mut(key) {
                *kind = "float32".into();
            }
        }
        Ok(format!("{config:#}\n"))
    }
}

fn missing_files(folder: &Path) -> Vec<&'static str> {
    FILES.into_iter().filter(|name| !folder.join(name).is_file()).collect()
}
