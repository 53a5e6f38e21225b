//! Small, reused numbers for live lists, so that a thread finds its cache by indexing.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::sync::PerProcess;

#[derive(Default)]
struct Ids {
    issued: usize,
    vacant: Vec<usize>,
}

fn ids() -> MutexGuard<'static, Ids> {
    static IDS: PerProcess<Mutex<Ids>> = PerProcess::new();
    IDS.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// No two lists of one process share an index. A forked child starts again, and may share one with
/// a list that it inherited. That is harmless, because a cache also checks which list it serves.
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
