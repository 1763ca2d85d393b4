//! A swap file with no name, and the background thread that copies to and from it.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::{io, mem, process, thread};

use rustix::process::{Resource, getrlimit};

use super::extents::{Allocation, parts};
use super::transport::{Direction, Transfer, Wait};
use crate::lock::{assert_none_held, lock};
use crate::profile::Timer;
use crate::sys::{self, Failure, Storage};

pub(super) struct SwapFile {
    contents: Arc<Contents>,
    /// Dropped last, so that the thread closes the file, which is slow if it is large.
    worker: Option<Sender<Arc<Job>>>,
}

struct Contents {
    file: File,
    dir: PathBuf,
    /// The end of what has been written.
    written: AtomicU64,
    /// The process that has the thread. A forked child does its own copying.
    owner: u32,
}

struct Job {
    contents: Weak<Contents>,
    direction: Direction,
    allocation: Allocation,
    timer: Option<Timer>,
    progress: Mutex<Progress>,
    ended: Condvar,
}

enum Progress {
    Queued(Storage),
    Running,
    /// With the buffer, if it has been filled.
    Done(Option<Storage>),
    Failed {
        cause: Failure,
        _buffer: Storage,
    },
}

impl SwapFile {
    pub fn create(dir: &Path) -> Result<Self, Failure> {
        let create = || {
            let file = tempfile::tempfile_in(dir)?;
            file.set_permissions(Permissions::from_mode(0o600))?;
            let (dir, written, owner) = (dir.to_owned(), AtomicU64::new(0), process::id());
            let contents = Arc::new(Contents { file, dir, written, owner });
            let ((sender, jobs), shared) = (mpsc::channel(), contents.clone());
            thread::Builder::new().name("remat-swap".into()).spawn(move || work(&shared, &jobs))?;
            Ok(Self { contents, worker: Some(sender) })
        };
        create().map_err(|cause| describe("make a file", dir, &cause))
    }

    pub fn start(
        &self,
        direction: Direction,
        buffer: Storage,
        allocation: &Allocation,
        timer: Option<Timer>,
    ) -> Result<Box<dyn Transfer>, Failure> {
        let job = Arc::new(Job {
            contents: Arc::downgrade(&self.contents),
            direction,
            allocation: allocation.clone(),
            timer,
            progress: Mutex::new(Progress::Queued(buffer)),
            ended: Condvar::new(),
        });
        if let Some(worker) = self.worker.as_ref().filter(|_| !self.contents.is_inherited()) {
            worker.send(job.clone()).map_err(|_| "its thread has stopped")?;
        }
        Ok(Box::new(Queued(job)))
    }
}

impl Drop for SwapFile {
    fn drop(&mut self) {
        // The thread may have held the channel's lock at the fork.
        mem::forget(self.worker.take_if(|_| self.contents.is_inherited()));
    }
}

fn describe(action: &str, dir: &Path, cause: &io::Error) -> Failure {
    format!("it cannot {action} in {}: {cause}", dir.display()).into()
}

impl Contents {
    fn is_inherited(&self) -> bool {
        self.owner != process::id()
    }

    fn copy(
        &self,
        direction: Direction,
        buffer: &mut Storage,
        allocation: &Allocation,
    ) -> io::Result<()> {
        parts(allocation, buffer.bytes()).try_for_each(|(extent, part)| {
            // A write past the end of a truncated file would turn what was lost into zeros.
            if self.file.metadata()?.len() < self.written.load(Ordering::Relaxed) {
                return Err(io::Error::other("the file has been truncated"));
            }
            let end = extent.start + part.end - part.start;
            match direction {
                // A write past the limit would kill the process.
                Direction::Out
                    if getrlimit(Resource::Fsize).current.is_some_and(|most| end > most) =>
                {
                    return Err(rustix::io::Errno::FBIG.into());
                }
                Direction::Out => buffer.write_to(part, &self.file, extent.start)?,
                Direction::Back => buffer.read_from(part, &self.file, extent.start)?,
            }
            self.written.fetch_max(end, Ordering::Relaxed);
            Ok(())
        })
    }
}

impl Job {
    /// A job that has been cancelled, or has run, moves nothing.
    fn run(&self, contents: &Contents) {
        let mut buffer = {
            let mut progress = lock(&self.progress);
            match mem::replace(&mut *progress, Progress::Running) {
                Progress::Queued(buffer) => buffer,
                other => {
                    *progress = other;
                    return;
                }
            }
        };
        let copy = || contents.copy(self.direction, &mut buffer, &self.allocation);
        let progress = match Timer::on_host(self.timer.as_ref(), copy) {
            Ok(()) => Progress::Done(Some(buffer).filter(|_| self.direction == Direction::Back)),
            Err(cause) => {
                let is_out = self.direction == Direction::Out;
                let action = if is_out { "write its file" } else { "read its file" };
                Progress::Failed { cause: describe(action, &contents.dir, &cause), _buffer: buffer }
            }
        };
        *lock(&self.progress) = progress;
        self.ended.notify_all();
    }
}

fn work(contents: &Contents, jobs: &Receiver<Arc<Job>>) {
    for job in jobs {
        sys::between_forks(move || job.run(contents));
    }
}

struct Queued(Arc<Job>);

impl Progress {
    fn is_pending(&self) -> bool {
        matches!(self, Self::Queued(_) | Self::Running)
    }
}

impl Transfer for Queued {
    fn is_done(&self) -> bool {
        !lock(&self.0.progress).is_pending()
    }

    fn wait(&self) -> Option<Wait> {
        let job = self.0.clone();
        let wait = move || {
            assert_none_held();
            if let Some(contents) =
                job.contents.upgrade().filter(|contents| contents.is_inherited())
            {
                job.run(&contents);
            }
            drop(job.ended.wait_while(lock(&job.progress), |progress| progress.is_pending()));
        };
        (!self.is_done()).then(|| Box::new(wait) as Wait)
    }

    fn finish(&mut self) -> Result<Option<Storage>, Failure> {
        // At most, the thread has yet to say that it is done.
        let progress =
            self.0.ended.wait_while(lock(&self.0.progress), |progress| progress.is_pending());
        match &mut *progress.unwrap_or_else(PoisonError::into_inner) {
            Progress::Failed { cause, .. } => Err(cause.clone()),
            Progress::Done(filled) => Ok(filled.take()),
            Progress::Queued(_) | Progress::Running => Ok(None),
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        // Cancels the job, unless it has started.
        *lock(&self.0.progress) = Progress::Done(None);
        // Another thread may be waiting for it.
        self.0.ended.notify_all();
    }
}
