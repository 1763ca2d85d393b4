//! One buffer's trips to the host and back.

use std::mem;
use std::sync::{Arc, Weak};

use super::extents::Allocation;
use super::group::Group;
use super::transport::{Direction, Transfer, Transport, Wait};
use crate::profile::{
    Account, Activity, Change, Charge, Event, Timer, Traffic, Whereabouts, warn_once,
};
use crate::sys::{Failure, Storage, Stream, WeakStorage};

pub(super) struct Bucket {
    pub bytes: u64,
    /// How many of the values in it are still wanted.
    pub members: usize,
    /// No node below this one needs it.
    pub first_sequence: u64,
    /// A budget counts its buffer until it says that it has left.
    pub is_scheduled: bool,
    pub charges: Vec<Weak<Charge>>,
    stream: Stream,
    group: Arc<Group>,
    account: Account,
    allocation: Option<Allocation>,
    state: State,
}

enum State {
    /// On the device, with no copy on the host.
    Home(Storage),
    Leaving(WeakStorage, Box<dyn Transfer>),
    Away,
    Returning(Box<dyn Transfer>),
    /// On the device, and on the host too.
    Back(Storage),
}

impl Bucket {
    pub fn new(buffer: Storage, stream: Stream, group: Arc<Group>, account: Account) -> Self {
        let (bytes, state) = (buffer.bytes(), State::Home(buffer));
        let charges = Vec::new();
        Self {
            bytes,
            members: 0,
            first_sequence: u64::MAX,
            is_scheduled: false,
            charges,
            stream,
            group,
            account,
            allocation: None,
            state,
        }
    }

    fn emit(&self, traffic: Traffic) {
        self.account.emit(Event::Swapped(&self.group.name, traffic));
    }

    fn tell_charges(&self, change: Change<'_>) {
        self.charges.iter().filter_map(Weak::upgrade).for_each(|charge| charge.emit(change));
    }

    fn timer(&self, activity: Activity) -> Option<Timer> {
        self.account.timer(&self.group.name, activity, self.bytes)
    }

    /// Tells the report of a buffer that has been allocated for the bucket.
    pub fn announce(&self, buffer: &Storage) {
        if let Some(charge) = self.charges.iter().find_map(Weak::upgrade) {
            charge.emit(Change::Rehoused { buffer, is_alone: self.charges.len() == 1 });
        }
    }

    /// An accelerator does its waiting for a copy by itself.
    fn finish(&self, transfer: &mut dyn Transfer) -> Result<Option<Storage>, Failure> {
        let timer = (!self.stream.device.is_cpu()).then(|| self.timer(Activity::Stall)).flatten();
        Timer::on_stream(timer.as_ref(), self.stream, || transfer.finish())
    }

    pub fn if_home(&self) -> Option<Storage> {
        match &self.state {
            State::Home(buffer) => Some(buffer.clone()),
            _ => None,
        }
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving(..))
    }

    pub fn has_left(&self) -> bool {
        matches!(&self.state, State::Leaving(_, transfer) if transfer.is_done())
    }

    /// Starts the copy out, into an allocation reserved for it.
    pub fn leave(&mut self, allocation: Allocation, transport: &mut dyn Transport) {
        let State::Home(buffer) = &self.state else { return };
        let timer = self.timer(Activity::CopyOut);
        let allocation = self.allocation.insert(allocation);
        match transport.start(Direction::Out, buffer.clone(), allocation, self.stream, timer) {
            Ok(transfer) => {
                self.state = State::Leaving(buffer.downgrade(), transfer);
                self.tell_charges(Change::Moved(Whereabouts::Swapped));
                self.emit(Traffic::Sent { bytes: self.bytes, host_bytes: self.group.host_bytes() });
            }
            Err(cause) => {
                self.free_allocation(transport);
                refuse(&self.group, &self.account, self.bytes, &cause);
            }
        }
    }

    /// What the host has to wait for before the copy that is under way can be finished.
    pub fn wait(&self) -> Option<Wait> {
        let (State::Leaving(_, transfer) | State::Returning(transfer)) = &self.state else {
            return None;
        };
        let (wait, timer) = (transfer.wait()?, self.timer(Activity::Stall));
        Some(Box::new(move || Timer::on_host(timer.as_ref(), wait)))
    }

    /// Frees the buffer once the copy out is over. If the copy failed, the buffer stays for good.
    pub fn finish_leaving(&mut self, transport: &mut dyn Transport) {
        match mem::replace(&mut self.state, State::Away) {
            State::Leaving(buffer, mut transfer) => {
                if let Err(cause) = self.finish(&mut *transfer)
                    && let Some(buffer) = buffer.upgrade()
                {
                    self.stay(buffer, transport);
                    self.tell_charges(Change::NeverLeft);
                    self.emit(Traffic::Failed(self.bytes));
                    refuse(&self.group, &self.account, self.bytes, &cause);
                }
            }
            other => self.state = other,
        }
    }

    fn stay(&mut self, buffer: Storage, transport: &mut dyn Transport) {
        self.state = State::Home(buffer);
        self.free_allocation(transport);
        self.tell_charges(Change::Moved(Whereabouts::Kept));
    }

    /// Starts it on its way back, unless it is there or on the way. Returns whether that takes a copy.
    pub fn prefetch(&mut self, transport: &mut dyn Transport) -> Result<bool, Failure> {
        if !self.is_scheduled && self.has_left() {
            self.finish_leaving(transport);
        }
        if let State::Leaving(buffer, _) = &self.state {
            match buffer.upgrade() {
                Some(buffer) => self.stay(buffer, transport),
                None => self.finish_leaving(transport),
            }
        }
        let (State::Away, Some(allocation)) = (&self.state, &self.allocation) else {
            return Ok(false);
        };
        let buffer = self.stream.run(|| Storage::allocate(self.stream.device, self.bytes))?;
        self.announce(&buffer);
        let timer = self.timer(Activity::CopyBack);
        self.state = State::Returning(transport.start(
            Direction::Back,
            buffer,
            allocation,
            self.stream,
            timer,
        )?);
        self.tell_charges(Change::Moved(Whereabouts::Kept));
        self.emit(Traffic::Returned);
        Ok(true)
    }

    /// It is needed now. Returns what to wait for.
    pub fn demand(&mut self, transport: &mut dyn Transport) -> Result<Option<Wait>, Failure> {
        if self.prefetch(transport)? {
            self.emit(Traffic::Missed);
        }
        Ok(self.wait())
    }

    /// The buffer, ready for the compute stream, once there is nothing to wait for.
    pub fn receive(&mut self) -> Result<Storage, Failure> {
        self.state = match mem::replace(&mut self.state, State::Away) {
            State::Returning(mut transfer) => {
                self.finish(&mut *transfer)?.map_or(State::Away, State::Back)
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
            self.tell_charges(Change::Moved(Whereabouts::Swapped));
        }
    }

    pub fn free_allocation(&mut self, transport: &mut dyn Transport) {
        if let Some(allocation) = self.allocation.take() {
            transport.free(allocation);
        }
    }
}

/// Reports values that stay on their device for a reason that the user can cure.
pub(super) fn refuse(group: &Group, account: &Account, bytes: u64, cause: &Failure) {
    let (name, cause) = (&group.name, cause.to_string());
    // What follows the colon may hold sizes that change from call to call.
    warn_once((name, cause.split(':').next()), account, || {
        format!("values of swap group `{name}` stay where they are, because {cause}")
    });
    account.emit(Event::Swapped(name, Traffic::Refused(bytes)));
}
