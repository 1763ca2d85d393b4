//! One buffer's trips to the host and back.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::extents::Room;
use super::group::Group;
use super::transport::{Direction, Transfer, Transport};
use crate::report::GroupReport;
use crate::session::{Account, Charge, Place, warn_once};
use crate::sys::{Failure, Storage, Stream, WeakStorage};

pub(super) struct Parcel {
    pub bytes: u64,
    /// How many of the values in it are still wanted.
    pub members: usize,
    /// No node below this one needs it.
    pub first_sequence: u64,
    pub charges: Vec<Weak<Charge>>,
    stream: Stream,
    group: Arc<Group>,
    account: Option<Account>,
    room: Option<Room>,
    state: State,
}

enum State {
    /// On the device, with no copy on the host.
    Home(Storage),
    Leaving(WeakStorage, Box<dyn Transfer>),
    Away,
    Returning(Storage, Box<dyn Transfer>),
    /// On the device, and on the host too.
    Back(Storage),
}

impl Parcel {
    pub fn new(
        buffer: Storage,
        stream: Stream,
        group: Arc<Group>,
        account: Option<Account>,
    ) -> Self {
        let (bytes, state) = (buffer.bytes(), State::Home(buffer));
        let charges = Vec::new();
        Self {
            bytes,
            members: 0,
            first_sequence: u64::MAX,
            charges,
            stream,
            group,
            account,
            room: None,
            state,
        }
    }

    fn report(&self, update: impl FnOnce(&mut GroupReport)) {
        if let Some(account) = &self.account {
            account.group(&self.group.name, update);
        }
    }

    fn charge_to(&self, place: Place) {
        self.charges.iter().filter_map(Weak::upgrade).for_each(|charge| charge.move_to(place));
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving(..))
    }

    pub fn has_left(&self) -> bool {
        matches!(&self.state, State::Leaving(_, transfer) if transfer.is_done())
    }

    /// Starts the copy out, into a room reserved for it.
    pub fn leave(&mut self, room: Room, transport: &mut dyn Transport) {
        let State::Home(buffer) = &self.state else { return };
        match transport.start(Direction::Out, buffer, self.room.insert(room), self.stream) {
            Ok(transfer) => {
                self.state = State::Leaving(buffer.downgrade(), transfer);
                self.charge_to(Place::Swapped);
                self.report(|report| {
                    report.bytes_moved += self.bytes;
                    report.transfers += 1;
                    report.peak_host_bytes = report.peak_host_bytes.max(self.group.host_bytes());
                });
            }
            Err(cause) => {
                self.free_room(transport);
                refuse(&self.group, self.account.as_ref(), self.bytes, &cause);
            }
        }
    }

    fn finish(&self, transfer: &mut dyn Transfer) -> Result<(), Failure> {
        let started = self.account.as_ref().map(|_| Instant::now());
        let result = transfer.finish();
        self.report(|report| {
            report.stalled_seconds += started.map_or(0.0, |t| t.elapsed().as_secs_f64())
        });
        result
    }

    /// Waits for the copy out and frees the buffer. If the copy failed, the buffer stays for good.
    pub fn finish_leaving(&mut self, transport: &mut dyn Transport) {
        match mem::replace(&mut self.state, State::Away) {
            State::Leaving(buffer, mut transfer) => {
                if let Err(cause) = self.finish(&mut *transfer)
                    && let Some(buffer) = buffer.upgrade()
                {
                    self.stay(buffer, transport);
                    self.charges
                        .iter()
                        .filter_map(Weak::upgrade)
                        .for_each(|charge| charge.never_left());
                    self.report(|report| report.bytes_moved -= self.bytes);
                    refuse(&self.group, self.account.as_ref(), self.bytes, &cause);
                }
            }
            other => self.state = other,
        }
    }

    fn stay(&mut self, buffer: Storage, transport: &mut dyn Transport) {
        self.state = State::Home(buffer);
        self.free_room(transport);
        self.charge_to(Place::Kept);
    }

    /// Starts it on its way back, unless it is there or on the way. Returns whether that takes a copy.
    pub fn summon(&mut self, transport: &mut dyn Transport) -> Result<bool, Failure> {
        if self.has_left() {
            self.finish_leaving(transport);
        }
        if let State::Leaving(buffer, _) = &self.state {
            match buffer.upgrade() {
                Some(buffer) => self.stay(buffer, transport),
                None => self.finish_leaving(transport),
            }
        }
        let (State::Away, Some(room)) = (&self.state, &self.room) else { return Ok(false) };
        let buffer = self.stream.run(|| Storage::allocate(self.stream.device, self.bytes))?;
        let transfer = transport.start(Direction::Back, &buffer, room, self.stream)?;
        self.state = State::Returning(buffer, transfer);
        self.charge_to(Place::Kept);
        self.report(|report| report.transfers += 1);
        Ok(true)
    }

    /// The buffer, ready for the compute stream.
    pub fn receive(&mut self, transport: &mut dyn Transport) -> Result<Storage, Failure> {
        if self.summon(transport)? {
            self.report(|report| report.prefetch_misses += 1);
        }
        self.state = match mem::replace(&mut self.state, State::Away) {
            State::Returning(buffer, mut transfer) => {
                self.finish(&mut *transfer)?;
                State::Back(buffer)
            }
            other => other,
        };
        match &self.state {
            State::Home(buffer) | State::Back(buffer) => Ok(buffer.clone()),
            _ => Err("it has lost the value".into()),
        }
    }

    /// Frees a buffer that came back, since the host still has its contents.
    pub fn evict(&mut self) {
        if matches!(self.state, State::Returning(..) | State::Back(_)) {
            self.state = State::Away;
            self.charge_to(Place::Swapped);
        }
    }

    pub fn free_room(&mut self, transport: &mut dyn Transport) {
        if let Some(room) = self.room.take() {
            transport.free(room);
        }
    }
}

/// Reports values that stay on their device for a reason that the user can cure.
pub(super) fn refuse(group: &Group, account: Option<&Account>, bytes: u64, cause: &str) {
    let name = &group.name;
    // What follows the colon may hold sizes that change from call to call.
    warn_once((name, cause.split(':').next()), account, || {
        format!("values of swap group `{name}` stay where they are, because {cause}")
    });
    if let Some(account) = account {
        account.group(name, |report| report.bytes_refused += bytes);
    }
}
