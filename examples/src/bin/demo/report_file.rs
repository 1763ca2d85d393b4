//! The file that `--report` names.

use std::path::PathBuf;

use anyhow::{Result, bail};
use remat::Report;
use remat_examples::files;

use crate::results::Row;

#[derive(Clone)]
pub struct ReportFile {
    path: PathBuf,
    render: fn(&Report) -> String,
}

impl ReportFile {
    /// Chooses the format by the extension, and fails now if the file could not be written later.
    pub fn parse(text: &str) -> Result<Self> {
        let path = PathBuf::from(text);
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let render = match extension.as_str() {
            "json" => Report::to_json,
            "svg" => Report::to_svg,
            "trace" => Report::to_trace,
            "txt" => Report::to_string,
            _ => bail!("the name must end in .trace, .json, .svg or .txt"),
        };
        files::check_file(&path)?;
        Ok(Self { path, render })
    }

    pub fn write(&self, row: &Row) -> Result<()> {
        files::replace_file(&self.path, &(self.render)(row.report()?))?;
        println!("Wrote the report of \"{}\" to {}", row.name, self.path.display());
        Ok(())
    }
}
