//! Fetches a model from Hugging Face.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::Cache;
use hf_hub::api::sync::ApiBuilder;

use super::{Architecture, COMPANION_FILES, CONFIG_FILE, FILES, WEIGHTS_FILE, missing_files};
use crate::{files, progress, text};

/// A GPT-2 of 353 MB.
pub const DISTILGPT2: &str = "distilbert/distilgpt2";
/// A Llama of 269 MB.
pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Whether `text` has the form of a model's name on Hugging Face: `owner/model`.
pub fn is_model_name(text: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphanumeric())
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    text.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model))
}

/// [`download`]s [`DISTILGPT2`].
pub fn download_distilgpt2() -> Result<PathBuf> {
    download(DISTILGPT2)
}

/// Returns a folder under `HF_HOME` that holds the model of that name, downloading it if need be.
pub fn download(model: &str) -> Result<PathBuf> {
    ensure!(is_model_name(model), "{model} is not a model's name, such as {SMOLLM2}");
    let cache = Cache::from_env();
    let from_other_tools = cache.model(model.into()).get(WEIGHTS_FILE);
    let own = cache.path().with_file_name("assets").join("remat").join(model);
    let folders = [from_other_tools.as_ref().and_then(|file| file.parent()), Some(&own)];
    if let Some(folder) = folders.into_iter().flatten().find(|f| missing_files(f).is_empty()) {
        return Ok(folder.to_owned());
    }

    let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    ensure!(
        !["1", "on", "true", "yes"].contains(&offline.as_str()),
        "{model} has not been downloaded, and HF_HUB_OFFLINE is set"
    );
    files::replace_in(&own, |staging| fetch(model, staging))
        // This removes only an empty folder, such as a misspelt name leaves.
        .inspect_err(|_| drop(fs::remove_dir(&own)))
        .with_context(|| format!("cannot download {model}"))?;
    Ok(own)
}

fn fetch(model: &str, folder: &Path) -> Result<()> {
    // hf-hub's own download needs an ETag on a partial response, which some mirrors leave out.
    let repository = ApiBuilder::from_env().build()?.model(model.into());
    let agent = ureq::builder().try_proxy_from_env(true).timeout_read(Duration::from_secs(120));
    let agent = agent.build();
    for name in FILES.into_iter().chain(COMPANION_FILES) {
        let response = match agent.get(&repository.url(name)).call() {
            Err(ureq::Error::Status(404, _)) if COMPANION_FILES.contains(&name) => continue,
            // The error's text already includes its causes.
            response => response.map_err(|error| anyhow!("{error}"))?,
        };
        let size = response.header("Content-Length").and_then(|size| size.parse().ok());
        let bar = progress::bar(name, size.unwrap_or(0));
        let path = folder.join(name);
        let mut file = BufWriter::new(File::create(&path)?);
        io::copy(&mut bar.wrap_read(response.into_reader()), &mut file)?;
        file.flush()?;
        // It comes first, so that no weights are fetched for a model that is not supported.
        if name == CONFIG_FILE {
            Architecture::parse(&text::read(&path)?).context(CONFIG_FILE)?;
        }
    }
    Ok(())
}
