//! One thread's queue of values for one group and one device.

use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::bucket::{Bucket, refuse};
use super::device::Pinned;
use super::disk::Disk;
use super::extents::aligned;
use super::group::Group;
use super::item::{BucketId, Item, ItemId, Seat, Ticket};
use super::transport::{Transport, Wait};
use super::windows::{Departures, Returns, Wanted};
use crate::lock::{LANE, Ranked};
use crate::profile::{Event, Traffic};
use crate::sys::{Device, Excerpt, Failure, Storage, Stream};

const MAX_BUCKET: u64 = 32 << 20;

/// Under its lock, a lane makes copies of its own, which never call back. It leaves waiting to its caller.
pub(super) type SharedLane = Ranked<Lane, LANE>;

pub(super) struct Lane {
    group: Arc<Group>,
    next_id: ItemId,
    items: FxHashMap<ItemId, Item>,
    buckets: FxHashMap<BucketId, Bucket>,
    departures: Departures,
    /// Oldest first.
    leaving: VecDeque<BucketId>,
    /// The latest run of backward that needs something here.
    pass: Option<(u64, Returns)>,
    /// Buckets that came back, by the lowest node that may need them.
    returned: BinaryHeap<(u64, BucketId)>,
    transport: Box<dyn Transport>,
}

impl Lane {
    pub fn new(group: Arc<Group>, device: Device) -> Self {
        let transport: Box<dyn Transport> = match device.is_cpu() {
            true => Box::new(Disk::new(group.clone())),
            false => Box::new(Pinned::new(group.clone())),
        };
        Self {
            group,
            next_id: 0,
            items: FxHashMap::default(),
            buckets: FxHashMap::default(),
            departures: Departures::default(),
            leaving: VecDeque::new(),
            pass: None,
            returned: BinaryHeap::new(),
            transport,
        }
    }

    pub fn ticket(&self, id: ItemId) -> &Ticket {
        &self.items[&id].ticket
    }

    pub fn add(&mut self, storage: Storage, ticket: Ticket) -> ItemId {
        let id = self.next_id;
        self.next_id += 1;
        if !ticket.is_scheduled {
            self.departures.add(id);
        }
        self.items.insert(id, Item::new(storage, ticket));
        id
    }

    pub fn share(&mut self, id: ItemId, other: &Ticket) {
        self.items.entry(id).and_modify(|item| item.share(other));
    }

    pub fn remove(&mut self, id: ItemId) {
        if let Some(Item { seat: Seat::Bucket { id, .. }, .. }) = self.items.remove(&id)
            && let Some(bucket) = self.buckets.get_mut(&id)
        {
            bucket.members -= 1;
            if bucket.members == 0 {
                bucket.free_allocation(&mut *self.transport);
                self.buckets.remove(&id);
            }
        }
    }

    /// Sends off what is due.
    pub fn depart(&mut self) {
        let mut ready = Vec::new();
        self.departures.next_call(|id| {
            let Some(item) = self.items.get_mut(&id).filter(|item| item.may_leave) else {
                return false;
            };
            item.get_ready().map(|storage| ready.push((id, storage))).is_none()
        });
        let call_bytes = ready.iter().map(|(_, storage)| storage.bytes()).sum();
        self.departures.note_sent(call_bytes);

        let (mut bucket, mut bucket_bytes) = (Vec::<(ItemId, Storage)>::new(), 0);
        for (id, storage) in ready {
            self.items.entry(id).and_modify(|item| item.call_bytes = Some(call_bytes));
            let bytes = aligned(storage.bytes());
            if bytes >= self.transport.fuse_below() {
                self.send(vec![(id, storage)]);
                continue;
            }
            let is_alike = |first| self.ticket(first).stream == self.ticket(id).stream;
            if bucket
                .first()
                .is_some_and(|&(first, _)| bucket_bytes + bytes > MAX_BUCKET || !is_alike(first))
            {
                self.send(std::mem::take(&mut bucket));
                bucket_bytes = 0;
            }
            bucket.push((id, storage));
            bucket_bytes += bytes;
        }
        self.send(bucket);
    }

    /// Frees what has left, and says what to wait for while too much is still leaving.
    pub fn throttle(&mut self) -> Option<Wait> {
        self.finish_leaving(
            self.group.settings.in_flight.unwrap_or(self.departures.default_in_flight()),
        )
    }

    fn send(&mut self, members: Vec<(ItemId, Storage)>) {
        let Some(&(id, _)) = members.first() else { return };
        let Ticket { stream, account, is_scheduled, .. } = self.ticket(id).clone();
        let bytes = members.iter().map(|(_, storage)| aligned(storage.bytes())).sum();
        let allocations = self.transport.allocations();
        let packed = self.transport.reserve(bytes).and_then(|allocation| {
            match gather(&members, bytes, stream) {
                Ok(buffer) => Ok((buffer, allocation)),
                Err(cause) => {
                    self.transport.free(allocation);
                    Err(format!("it cannot gather small values: {cause}").into())
                }
            }
        });
        let (buffer, allocation) = match packed {
            Ok(packed) => packed,
            Err(cause) => return refuse(&self.group, &account, bytes, &cause),
        };

        let (mut bucket, mut offset) =
            (Bucket::new(buffer, stream, self.group.clone(), account.clone()), 0);
        for (member, _) in members {
            let Some(item) = self.items.get_mut(&member) else { continue };
            item.seat = Seat::Bucket { id, offset };
            offset += aligned(item.bytes);
            bucket.members += 1;
            bucket.first_sequence = bucket.first_sequence.min(*item.ticket.sequences.start());
            bucket.charges.extend(item.ticket.charge.as_ref().map(Arc::downgrade));
        }
        bucket.is_scheduled = is_scheduled;
        if let Some(buffer) = bucket.if_home().filter(|_| bucket.members > 1) {
            bucket.announce(&buffer);
        }
        bucket.leave(allocation, &mut *self.transport);
        self.buckets.insert(id, bucket);
        self.leaving.extend((!is_scheduled).then_some(id));

        let new = self.transport.allocations() - allocations;
        account.emit(Event::Swapped(&self.group.name, Traffic::Allocated(new)));
    }

    fn finish_leaving(&mut self, limit: u64) -> Option<Wait> {
        self.leaving.retain(|id| self.buckets.get(id).is_some_and(Bucket::is_leaving));
        let mut pending: u64 = self.leaving.iter().map(|id| self.buckets[id].bytes).sum();
        while let Some(bucket) = self.leaving.front().and_then(|id| self.buckets.get_mut(id))
            && (pending > limit || bucket.has_left())
        {
            if let wait @ Some(_) = bucket.wait() {
                return wait;
            }
            pending -= bucket.bytes;
            bucket.finish_leaving(&mut *self.transport);
            self.leaving.pop_front();
        }
        None
    }

    fn bucket_of(&self, item: ItemId) -> Option<BucketId> {
        match self.items.get(&item)?.seat {
            Seat::Bucket { id, .. } => Some(id),
            Seat::Home(_) => None,
        }
    }

    /// Sends off an item that is whole and free to leave.
    pub fn send_alone(&mut self, id: ItemId) {
        let Some(item) = self.items.get_mut(&id).filter(|item| item.excerpt.is_none()) else {
            return;
        };
        if let Some(storage) = item.if_free_to_leave().cloned() {
            (item.bytes, item.ticket.is_scheduled) = (storage.bytes(), true);
            self.send(vec![(id, storage)]);
        }
    }

    /// Frees an item that has left, or says what to wait for.
    pub fn finish_alone(&mut self, id: ItemId) -> Option<Wait> {
        let bucket =
            self.buckets.get_mut(&self.bucket_of(id)?).filter(|bucket| bucket.is_leaving())?;
        let wait = bucket.wait();
        if wait.is_none() {
            bucket.finish_leaving(&mut *self.transport);
        }
        wait
    }

    pub fn if_stayed(&self, id: ItemId) -> Option<Storage> {
        let item = self.items.get(&id).filter(|item| item.excerpt.is_none())?;
        match item.seat {
            Seat::Home(ref storage) => Some(storage.clone()),
            Seat::Bucket { id, offset } => {
                part(self.buckets[&id].if_home()?, offset, item.bytes).ok()
            }
        }
    }

    pub fn begin_pass(&mut self, pass: u64, nodes: &[u64]) {
        let is_home = |item: &Item| matches!(item.seat, Seat::Home(_));
        let unsent = self.items.values().filter(|item| item.call_bytes.is_none());
        let newest = unsent.filter_map(Item::if_free_to_leave).map(Storage::bytes).sum();
        let wanted = (self.items.iter())
            .filter(|(_, item)| !item.ticket.is_scheduled)
            .filter(|(_, item)| !is_home(item) || item.if_free_to_leave().is_some())
            .map(|(&id, item)| Wanted {
                item: id,
                bytes: item.bytes,
                call_bytes: item.call_bytes.unwrap_or(newest),
                sequences: item.ticket.sequences.clone(),
            });
        if let Some(returns) = Returns::new(wanted, nodes, self.group.settings.prefetch) {
            self.pass = Some((pass, returns));
            self.prefetch(u64::MAX);
        }
    }

    pub fn end_pass(&mut self, pass: u64) {
        if self.pass.as_ref().is_none_or(|(current, _)| *current == pass) {
            self.pass = None;
            self.evict(|_| true);
        }
    }

    /// Frees what came back for a graph that is retained, or for a node that never ran.
    fn evict(&mut self, is_passed: impl Fn(u64) -> bool) {
        while let Some(&(_, id)) = self.returned.peek().filter(|(first, _)| is_passed(*first)) {
            self.returned.pop();
            self.buckets.entry(id).and_modify(Bucket::evict);
        }
    }

    fn prefetch(&mut self, sequence: u64) {
        let items = self.pass.as_mut().map(|(_, returns)| returns.reach(sequence));
        items.into_iter().flatten().for_each(|item| self.prefetch_item(item));
        self.finish_leaving(u64::MAX);
    }

    pub fn prefetch_item(&mut self, item: ItemId) {
        if let Some(id) = self.bucket_of(item)
            && let Some(bucket) = self.buckets.get_mut(&id)
            // After a failure, the demand tries again and reports it.
            && bucket.prefetch(&mut *self.transport) == Ok(true)
        {
            self.returned.push((bucket.first_sequence, id));
        }
    }

    fn failure(&self, cause: Failure) -> Failure {
        cause.explain(|cause| {
            format!("swap group `{}` cannot return a value: {cause}", self.group.name)
        })
    }

    /// Starts an item on its way back if it is not yet, and says what to wait for before fetching it.
    pub fn request(&mut self, id: ItemId, sequence: u64) -> Result<Option<Wait>, Failure> {
        self.evict(|first| first > sequence);
        let Seat::Bucket { id, .. } = self.items[&id].seat else { return Ok(None) };
        let bucket = self.buckets.get_mut(&id).expect("a bucket lives as long as its items");
        bucket.demand(&mut *self.transport).map_err(|cause| self.failure(cause))
    }

    pub fn fetch(
        &mut self,
        id: ItemId,
        sequence: u64,
    ) -> Result<(Storage, Option<Arc<Excerpt>>), Failure> {
        let item = &self.items[&id];
        let storage = match item.seat {
            Seat::Home(ref storage) => storage.clone(),
            Seat::Bucket { id, offset } => {
                let bucket =
                    self.buckets.get_mut(&id).expect("a bucket lives as long as its items");
                self.returned.push((bucket.first_sequence, id));
                let buffer = bucket.receive().map_err(|cause| self.failure(cause))?;
                item.ticket.stream.hand_over(&buffer)?;
                part(buffer, offset, item.bytes)?
            }
        };
        let excerpt = item.excerpt.clone();
        self.prefetch(sequence);
        Ok((storage, excerpt))
    }
}

fn part(buffer: Storage, offset: u64, bytes: u64) -> Result<Storage, Failure> {
    if buffer.bytes() == bytes { Ok(buffer) } else { buffer.window(offset, bytes) }
}

/// One buffer with all the members in it. A single member is its own.
fn gather(members: &[(ItemId, Storage)], bytes: u64, stream: Stream) -> Result<Storage, Failure> {
    let gathered = stream.run(|| {
        if let [(_, only)] = members {
            return Ok(only.clone());
        }
        let (bucket, mut offset) = (Storage::allocate(stream.device, bytes)?, 0);
        for (_, storage) in members {
            bucket.copy_from(offset, storage, 0..storage.bytes())?;
            offset += aligned(storage.bytes());
        }
        Ok(bucket)
    })?;
    // A member may have been allocated on another stream, which must not reuse it too soon.
    members.iter().try_for_each(|(_, storage)| storage.note_use_on(stream))?;
    Ok(gathered)
}
