//! The names that programs give to values.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::sys::{Storage, StorageId, WeakStorage};

#[derive(Default)]
struct Tags {
    by_storage: FxHashMap<StorageId, (WeakStorage, Vec<Arc<str>>)>,
    /// How many storages were alive when the dead were last cleared out.
    survivors: usize,
}

// Not part of a tape: a value may be tagged before the region that saves it begins.
thread_local!(static TAGS: RefCell<Tags> = RefCell::default());

pub(crate) fn add(storage: &Storage, name: &str) {
    // A thread that is ending has no more use for names.
    let _ = TAGS.try_with(|tags| {
        let mut tags = tags.borrow_mut();
        if tags.by_storage.len() > 2 * tags.survivors + 64 {
            tags.by_storage.retain(|_, (storage, _)| storage.owners() > 0);
            tags.survivors = tags.by_storage.len();
        }
        let entry = tags.by_storage.entry(storage.id());
        let (_, names) = entry.or_insert_with(|| (storage.downgrade(), Vec::new()));
        names.retain(|earlier| **earlier != *name);
        names.push(name.into());
    });
}

pub(crate) fn of(storage: StorageId) -> Vec<Arc<str>> {
    let names = |tags: &RefCell<Tags>| Some(tags.borrow().by_storage.get(&storage)?.1.clone());
    TAGS.try_with(names).ok().flatten().unwrap_or_default()
}
