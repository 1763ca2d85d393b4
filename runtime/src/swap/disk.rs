//! From the CPU to a file with no name, on a background thread.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{io, mem, thread};

use super::extents::{Extent, Extents, Room, aligned, parts};
use super::group::Group;
use super::transport::{Direction, Transfer, Transport};
use crate::lock;
use crate::sys::{self, Failure, Storage, Stream};

/// Freed memory goes back to the system each time that this many bytes have moved. Doing so more
/// often saves little more, and costs page faults.
const RELEASE_AFTER: u64 = 64 << 20;

pub(super) struct Disk {
    group: Arc<Group>,
    dir: PathBuf,
    /// There is a file, and a thread for it, only while it holds a value.
    worker: Option<Sender<Arc<Job>>>,
    length: u64,
    extents: Extents,
    files_opened: u64,
    warning: Option<String>,
}

struct Job {
    direction: Direction,
    room: Room,
    progress: Mutex<Progress>,
    ended: Condvar,
}

enum Progress {
    Queued(Storage),
    Running,
    Done,
    Failed { cause: io::Error, _buffer: Storage },
}

impl Disk {
    pub fn new(group: Arc<Group>) -> Self {
        let dir = group.settings.dir.clone().unwrap_or_else(std::env::temp_dir);
        let extents = Extents::default();
        Self { group, dir, worker: None, length: 0, extents, files_opened: 0, warning: None }
    }

    fn open(&mut self) -> io::Result<Sender<Arc<Job>>> {
        let file = tempfile::tempfile_in(&self.dir)?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        if is_in_memory(&file) {
            self.warning = Some(format!(
                "{} is a tmpfs, which lives in memory, so swapping there saves no memory; \
                 set `dir` or REMAT_SWAP_DIR to a directory on a disk",
                self.dir.display()
            ));
        }
        let (sender, jobs) = mpsc::channel();
        thread::Builder::new().name("remat-swap".into()).spawn(move || work(&file, &jobs))?;
        self.files_opened += 1;
        Ok(sender)
    }

    fn close_if_empty(&mut self) {
        if self.extents.free_bytes() == self.length {
            self.group.give_back(mem::take(&mut self.length));
            (self.worker, self.extents) = (None, Extents::default());
        }
    }
}

#[cfg(target_os = "linux")]
fn is_in_memory(file: &File) -> bool {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    rustix::fs::fstatfs(file).is_ok_and(|system| TMPFS_AND_RAMFS.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &File) -> bool {
    false
}

impl Transport for Disk {
    fn fuse_below(&self) -> u64 {
        256 << 10
    }

    fn allocations(&self) -> u64 {
        self.files_opened
    }

    fn reserve(&mut self, bytes: u64) -> Result<Room, Failure> {
        let missing = aligned(bytes).saturating_sub(self.extents.free_bytes());
        if missing > 0 {
            self.group.claim(missing, missing)?;
            self.extents.add(Extent { slab: 0, start: self.length, bytes: missing });
            self.length += missing;
        }
        Ok(self.extents.take(aligned(bytes)))
    }

    fn free(&mut self, room: Room) {
        room.into_iter().for_each(|extent| self.extents.add(extent));
        self.close_if_empty();
    }

    fn start(
        &mut self,
        direction: Direction,
        buffer: &Storage,
        room: &Room,
        _: Stream,
    ) -> Result<Box<dyn Transfer>, Failure> {
        let worker = match self.worker.take() {
            Some(worker) => worker,
            None => self.open().map_err(|cause| describe("make a file", &self.dir, &cause))?,
        };
        let progress = Mutex::new(Progress::Queued(buffer.clone()));
        let job = Arc::new(Job { direction, room: room.clone(), progress, ended: Condvar::new() });
        self.worker.insert(worker).send(job.clone()).map_err(|_| "its thread has stopped")?;
        Ok(Box::new(Queued { job, dir: self.dir.clone() }))
    }

    fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }
}

fn describe(action: &str, dir: &Path, cause: &io::Error) -> Failure {
    format!("it cannot {action} in {}: {cause}", dir.display())
}

/// Runs until the lane lets go of the file. Closing a large file is slow, so that happens here too.
fn work(file: &File, jobs: &Receiver<Arc<Job>>) {
    let (mut written, mut moved) = (0, 0);
    for job in jobs {
        let Progress::Queued(buffer) = mem::replace(&mut *lock(&job.progress), Progress::Running)
        else {
            continue;
        };
        let copied = parts(&job.room, buffer.bytes()).try_for_each(|(extent, part)| {
            // A write past the end of a truncated file would turn what was lost into zeros.
            if file.metadata()?.len() < written {
                return Err(io::Error::other("the file has been truncated"));
            }
            let end = extent.start + part.end - part.start;
            match job.direction {
                Direction::Out => buffer.write_to(part, file, extent.start)?,
                Direction::Back => buffer.read_from(part, file, extent.start)?,
            }
            written = written.max(end);
            Ok(())
        });
        let progress = match copied {
            Ok(()) => {
                moved += buffer.bytes();
                drop(buffer);
                Progress::Done
            }
            Err(cause) => Progress::Failed { cause, _buffer: buffer },
        };
        *lock(&job.progress) = progress;
        job.ended.notify_all();
        if moved >= RELEASE_AFTER {
            sys::release_free_pages();
            moved = 0;
        }
    }
}

struct Queued {
    job: Arc<Job>,
    dir: PathBuf,
}

impl Progress {
    fn is_pending(&self) -> bool {
        matches!(self, Self::Queued(_) | Self::Running)
    }
}

impl Transfer for Queued {
    fn is_done(&self) -> bool {
        !lock(&self.job.progress).is_pending()
    }

    fn finish(&mut self) -> Result<(), Failure> {
        let progress = self.job.ended.wait_while(lock(&self.job.progress), |p| p.is_pending());
        match &*progress.unwrap_or_else(PoisonError::into_inner) {
            Progress::Failed { cause, .. } => {
                let is_out = self.job.direction == Direction::Out;
                let action = if is_out { "write its file" } else { "read its file" };
                Err(describe(action, &self.dir, cause))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        // Cancels the job, unless it has started.
        *lock(&self.job.progress) = Progress::Done;
    }
}
