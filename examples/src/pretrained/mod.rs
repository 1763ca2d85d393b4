//! A GPT-2 model folder in Hugging Face's layout.

mod download;
mod tokenizer;
pub mod weights;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tch::nn;

use crate::gpt::{Config, Gpt};
use crate::{files, text};
pub use download::download_distilgpt2;
pub use tokenizer::Tokenizer;

const CONFIG_FILE: &str = "config.json";
const TOKENIZER_FILE: &str = "tokenizer.json";
const WEIGHTS_FILE: &str = "model.safetensors";
const FILES: [&str; 3] = [CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE];

/// A model folder whose configuration and tokenizer have been read.
#[derive(Debug)]
pub struct Pretrained {
    /// The model's sizes.
    pub config: Config,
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
            missing.is_empty(),
            "{} is not a model folder: it lacks {}",
            folder.display(),
            missing.join(", ")
        );
        let config_path = folder.join(CONFIG_FILE);
        let config = parse_config(&text::read(&config_path)?)
            .with_context(|| config_path.display().to_string())?;
        let tokenizer = Tokenizer::read(&folder.join(TOKENIZER_FILE), config.vocabulary)?;
        Ok(Self { config, tokenizer, folder: folder.to_owned() })
    }

    /// Builds the model in an empty `store`, with the folder's weights.
    pub fn load(&self, store: &nn::VarStore) -> Result<Gpt> {
        let model = Gpt::new(&store.root(), &self.config);
        weights::load(store, &self.folder.join(WEIGHTS_FILE))?;
        Ok(model)
    }

    /// Writes a model folder like this one, with the weights in `store`.
    pub fn save(&self, store: &nn::VarStore, folder: &Path) -> Result<()> {
        files::replace_in(folder, |staging| {
            for file in [CONFIG_FILE, TOKENIZER_FILE] {
                fs::write(staging.join(file), fs::read(self.folder.join(file))?)?;
            }
            weights::save(store, &staging.join(WEIGHTS_FILE))
        })
        .with_context(|| format!("cannot save the model in {}", folder.display()))
    }
}

fn missing_files(folder: &Path) -> Vec<&'static str> {
    FILES.into_iter().filter(|name| !folder.join(name).is_file()).collect()
}

fn parse_config(text: &str) -> Result<Config> {
    let json: Value = serde_json::from_str(text)?;
    // Other values of these would load without complaint and compute another function.
    let assumed = [
        ("model_type", json!("gpt2")),
        ("activation_function", json!("gelu_new")),
        ("scale_attn_weights", json!(true)),
        ("scale_attn_by_inverse_layer_idx", json!(false)),
        ("tie_word_embeddings", json!(true)),
    ];
    for (key, supported) in assumed {
        let found = json.get(key).unwrap_or(&supported);
        ensure!(*found == supported, "{key} is {found}, and only {supported} is supported");
    }
    let config: Config = serde_json::from_value(json)?;
    config.validate()?;
    Ok(config)
}
