//! Reads a `config.json`, and refuses one that the demo's models would get wrong.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tch::nn;

use crate::gpt::{self, Gpt};
use crate::llama::{self, Llama};
use crate::model::LanguageModel;
use crate::text;

type Settings = Map<String, Value>;

/// A kind of model, with its sizes.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Architecture {
    /// `"model_type": "gpt2"`
    Gpt(gpt::Config),
    /// `"model_type": "llama"`
    Llama(llama::Config),
}

impl Architecture {
    /// Reads a Hugging Face `config.json`.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path)?).with_context(|| path.display().to_string())
    }

    /// Makes a model with random weights.
    pub fn build(&self, path: &nn::Path) -> Box<dyn LanguageModel> {
        match self {
            Self::Gpt(config) => Box::new(Gpt::new(path, config)),
            Self::Llama(config) => Box::new(Llama::new(path, config)),
        }
    }

    /// The number of distinct tokens.
    pub fn vocabulary(&self) -> i64 {
        match self {
            Self::Gpt(config) => config.vocabulary,
            Self::Llama(config) => config.vocabulary,
        }
    }

    /// The longest sequence, in tokens.
    pub fn context(&self) -> i64 {
        match self {
            Self::Gpt(config) => config.context,
            Self::Llama(config) => config.context,
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let settings: Settings = serde_json::from_str(text)?;
        ensure!(
            settings.get("quantization_config").is_none_or(Value::is_null),
            "there is a quantization_config, and quantized weights are not supported"
        );
        match settings.get("model_type").unwrap_or(&json!("gpt2")) {
            kind if kind == "gpt2" => parse_gpt(settings).map(Self::Gpt),
            kind if kind == "llama" => parse_llama(settings).map(Self::Llama),
            kind => bail!(r#"model_type is {kind}, and only "gpt2" and "llama" are supported"#),
        }
    }
}

fn parse_gpt(settings: Settings) -> Result<gpt::Config> {
    assume(&settings, "activation_function", json!("gelu_new"))?;
    assume(&settings, "scale_attn_weights", json!(true))?;
    assume(&settings, "scale_attn_by_inverse_layer_idx", json!(false))?;
    assume(&settings, "tie_word_embeddings", json!(true))?;
    let config: gpt::Config = serde_path_to_error::deserialize(Value::from(settings))?;
    config.validate()?;
    Ok(config)
}

fn parse_llama(mut settings: Settings) -> Result<llama::Config> {
    // Versions of transformers differ in where they put the rotary embedding's settings.
    for table in ["rope_parameters", "rope_scaling"] {
        match settings.remove(table) {
            Some(Value::Object(rotary)) => {
                for key in ["rope_type", "type"] {
                    assume(&rotary, key, json!("default")).context(table)?;
                }
                settings.extend(rotary);
            }
            None | Some(Value::Null) => {}
            Some(other) => bail!("{table} is {other}, but must be an object or null"),
        }
    }
    assume(&settings, "hidden_act", json!("silu"))?;
    assume(&settings, "attention_bias", json!(false))?;
    assume(&settings, "mlp_bias", json!(false))?;
    assume(&settings, "rope_interleaved", json!(false))?;
    assume(&settings, "partial_rotary_factor", json!(1))?;
    let config: llama::Config = serde_path_to_error::deserialize(Value::from(settings))?;
    config.validate()?;
    Ok(config)
}

/// Another value for `key` would load without complaint and compute another function.
fn assume(settings: &Settings, key: &str, supported: Value) -> Result<()> {
    let found = settings.get(key).unwrap_or(&supported);
    let is_same_number = found.is_number() && found.as_f64() == supported.as_f64();
    ensure!(
        *found == supported || is_same_number,
        "{key} is {found}, and only {supported} is supported"
    );
    Ok(())
}
