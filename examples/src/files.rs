//! Writes output so that a failure leaves earlier output as it was.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Fails unless files can be written in `folder`, which need not exist yet. It creates nothing.
pub fn check_folder(folder: &Path) -> Result<()> {
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    ensure!(existing.is_dir(), "{} is not a folder", existing.display());
    // Only the kind of the error is shown, since its text names the temporary file.
    tempfile::tempfile_in(existing)
        .map_err(|error| std::io::Error::from(error.kind()))
        .with_context(|| format!("cannot write in {}", existing.display()))?;
    Ok(())
}

/// Fails unless [`replace_file`] can write `path`.
pub fn check_file(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "{} is a folder, not a file", path.display());
    check_folder(folder_of(path))
}

/// Lets `write` fill an empty folder, and moves its files into `folder` only if it succeeds.
pub fn replace_in(folder: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    fs::create_dir_all(folder)?;
    // A rename is atomic only within one file system.
    let staging = tempfile::tempdir_in(folder)?;
    write(staging.path())?;
    let files = fs::read_dir(&staging)?.collect::<Result<Vec<_>, _>>()?;
    for file in &files {
        fs::File::open(file.path())?.sync_all()?;
    }
    for file in &files {
        fs::rename(file.path(), folder.join(file.file_name()))?;
    }
    Ok(())
}

/// Writes the whole of `contents` to `path`, or nothing.
pub fn replace_file(path: &Path, contents: &str) -> Result<()> {
    let name = path.file_name().with_context(|| format!("{} names no file", path.display()))?;
    replace_in(folder_of(path), |staging| Ok(fs::write(staging.join(name), contents)?))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
