//! From the CPU to a file, which exists only while it holds a value.

use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use super::extents::{Allocation, Extent, Extents, aligned};
use super::file::SwapFile;
use super::group::Group;
use super::transport::{Direction, Transfer, Transport};
use crate::report::Timer;
use crate::sys::{Failure, Storage, Stream};

pub(super) struct Disk {
    group: Arc<Group>,
    dir: PathBuf,
    file: Option<SwapFile>,
    length: u64,
    extents: Extents,
    files_opened: u64,
    warning: Option<String>,
}

impl Disk {
    pub fn new(group: Arc<Group>) -> Self {
        let dir = group.settings.dir.clone().unwrap_or_else(std::env::temp_dir);
        let extents = Extents::default();
        Self { group, dir, file: None, length: 0, extents, files_opened: 0, warning: None }
    }

    fn open(&mut self) -> Result<SwapFile, Failure> {
        let file = SwapFile::create(&self.dir)?;
        if file.is_in_memory() {
            self.warning = Some(format!(
                "{} is a tmpfs, which lives in memory, so swapping there saves no memory; \
                 set `dir` or REMAT_SWAP_DIR to a directory on a disk",
                self.dir.display()
            ));
        }
        self.files_opened += 1;
        Ok(file)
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

    fn send(
        &mut self,
        buffer: &Storage,
        to: &Allocation,
        _: Stream,
        timer: Option<Timer>,
    ) -> Result<Box<dyn Transfer>, Failure> {
        let file = self.file.take().map_or_else(|| self.open(), Ok)?;
        self.file.insert(file).start(Direction::Out, buffer.clone(), to, timer)
    }

    fn bring_back(
        &mut self,
        buffer: Storage,
        from: &Allocation,
        _: Stream,
        timer: Option<Timer>,
    ) -> Result<Box<dyn Transfer>, Failure> {
        self.file.as_ref().ok_or("it has lost its file")?.start(
            Direction::Back,
            buffer,
            from,
            timer,
        )
    }

    fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }
}
