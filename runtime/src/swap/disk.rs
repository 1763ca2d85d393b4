//! From the CPU to a file, which exists only while it holds a value.

use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::extents::{Allocation, Extent, Extents, aligned};
use super::file::SwapFile;
use super::group::Group;
use super::transport::{Direction, Transfer, Transport};
use crate::profile::Timer;
use crate::sys::{Failure, Storage, Stream};

#[cfg(target_os = "linux")]
fn is_in_memory(dir: &Path) -> bool {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    rustix::fs::statfs(dir).is_ok_and(|system| TMPFS_AND_RAMFS.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &Path) -> bool {
    false
}

/// Systems that have `/tmp` in memory keep `/var/tmp` on a disk, for large files.
fn default_dir() -> PathBuf {
    Some(std::env::temp_dir()).filter(|dir| !is_in_memory(dir)).unwrap_or_else(|| "/var/tmp".into())
}

pub(super) struct Disk {
    group: Arc<Group>,
    dir: PathBuf,
    file: Option<SwapFile>,
    length: u64,
    extents: Extents,
    files_opened: u64,
}

impl Disk {
    pub fn new(group: Arc<Group>) -> Self {
        let dir = group.settings.dir.clone().unwrap_or_else(default_dir);
        let extents = Extents::default();
        Self { group, dir, file: None, length: 0, extents, files_opened: 0 }
    }
}

impl Transport for Disk {
    fn fuse_below(&self) -> u64 {
        256 << 10
    }

    fn allocations(&self) -> u64 {
        self.files_opened
    }

    fn reserve(&mut self, bytes: u64) -> Result<Allocation, Failure> {
        // The value would take as much memory there, where no budget or report counts it.
        if self.length == 0 && is_in_memory(&self.dir) {
            return Err(format!(
                "{} is itself in memory; set `dir` or REMAT_SWAP_DIR to a directory on a disk",
                self.dir.display()
            )
            .into());
        }
        let missing = aligned(bytes).saturating_sub(self.extents.free_bytes());
        if missing > 0 {
            self.group.claim(missing, missing)?;
            self.extents.add(Extent { slab: 0, start: self.length, bytes: missing });
            self.length += missing;
        }
        Ok(self.extents.take(aligned(bytes)))
    }

    fn free(&mut self, allocation: Allocation) {
        allocation.into_iter().for_each(|extent| self.extents.add(extent));
        if self.extents.free_bytes() == self.length {
            self.group.give_back(mem::take(&mut self.length));
            (self.file, self.extents) = (None, Extents::default());
        }
    }

    fn start(
        &mut self,
        direction: Direction,
        buffer: Storage,
        allocation: &Allocation,
        _: Stream,
        timer: Option<Timer>,
    ) -> Result<Box<dyn Transfer>, Failure> {
        if self.file.is_none() && direction == Direction::Out {
            self.file = Some(SwapFile::create(&self.dir)?);
            self.files_opened += 1;
        }
        self.file
            .as_ref()
            .ok_or("it has lost its file")?
            .start(direction, buffer, allocation, timer)
    }
}
