//! Small, reused numbers for live lists, so that a thread finds its cache by indexing.

use std::sync::{Mutex, MutexGuard, PoisonError};

struct Ids {
    issued: usize,
    vacant: Vec<usize>,
}

fn ids() -> MutexGuard<'static, Ids> {
    static IDS: Mutex<Ids> = Mutex::new(Ids { issued: 0, vacant: Vec::new() });
    IDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// No two live ids have the same index.
pub(super) struct ListId(usize);

impl ListId {
    pub(super) fn new() -> Self {
        let mut ids = ids();
        Self(ids.vacant.pop().unwrap_or_else(|| {
            ids.issued += 1;
            ids.issued - 1
        }))
    }

    #[inline]
    pub(super) fn index(&self) -> usize {
        self.0
    }
}

impl Drop for ListId {
    fn drop(&mut self) {
        ids().vacant.push(self.0);
    }
}
