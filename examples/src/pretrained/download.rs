//! Fetches distilgpt2 from Hugging Face.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::Cache;
use hf_hub::api::sync::ApiBuilder;

use super::{FILES, WEIGHTS_FILE, missing_files};
use crate::{files, progress};

const DISTILGPT2: &str = "distilbert/distilgpt2";

/// Returns a folder under `HF_HOME` that holds distilgpt2, downloading it (353 MB) if need be.
pub fn download_distilgpt2() -> Result<PathBuf> {
    let cache = Cache::from_env();
    let from_other_tools = cache.model(DISTILGPT2.into()).get(WEIGHTS_FILE);
    let own = cache.path().with_file_name("assets").join("remat").join(DISTILGPT2);
    let folders = [from_other_tools.as_ref().and_then(|file| file.parent()), Some(&own)];
    if let Some(folder) = folders.into_iter().flatten().find(|f| missing_files(f).is_empty()) {
        return Ok(folder.to_owned());
    }

    let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    ensure!(
        !["1", "on", "true", "yes"].contains(&offline.as_str()),
        "{DISTILGPT2} has not been downloaded, and HF_HUB_OFFLINE is set"
    );

    // hf-hub's own download needs an ETag on a partial response, which some mirrors leave out.
    let repository = ApiBuilder::from_env().build()?.model(DISTILGPT2.into());
    let agent = ureq::builder().try_proxy_from_env(true).timeout_read(Duration::from_secs(120));
    let agent = agent.build();
    files::replace_in(&own, |staging| {
        for name in FILES {
            // The error's text already includes its causes.
            let response = agent.get(&repository.url(name)).call().map_err(|e| anyhow!("{e}"))?;
            let size = response.header("Content-Length").and_then(|size| size.parse().ok());
            let bar = progress::bar(name, size.unwrap_or(0));
            let mut file = BufWriter::new(File::create(staging.join(name))?);
            io::copy(&mut bar.wrap_read(response.into_reader()), &mut file)?;
            file.flush()?;
        }
        Ok(())
    })
    .with_context(|| format!("cannot download {DISTILGPT2}"))?;
    Ok(own)
}
