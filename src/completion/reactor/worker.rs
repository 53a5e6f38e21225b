//! The loop that a reactor's thread runs.

use std::sync::Arc;
use std::time::Duration;

use super::inbox::{Inbox, Mail};
use super::watch::{Watch, WatchedFence};
use crate::completion::fence::Private;
use crate::deferred::{
    Disposable, Key, StreamQueues, catch_panic, retry_cleanup_thread, sparing_captures,
};
use crate::sync::{Pace, SPIN_TIME};

/// The pause between sweeps while each fence arrives before the last has resolved. Queries slow
/// launches down inside the driver, so a burst is served better by fewer of them.
const BATCH_TIME: Duration = Duration::from_micros(20);

/// How often an idle reactor tries to start the cleanup thread, while the system refuses one.
const RETRY_TIME: Duration = Duration::from_millis(10);

pub(super) struct Worker {
    inbox: Arc<Inbox>,
    spin: Duration,
    /// Lives in each fence that is left to the cleanup thread, so that `shutdown` can wait for those.
    unfinished: Arc<()>,
    watches: StreamQueues<Watch>,
    newest: Option<Key>,
    is_closed: bool,
}

impl Worker {
    pub(super) fn new(inbox: Arc<Inbox>, spin: Duration, unfinished: Arc<()>) -> Self {
        let watches = StreamQueues::default();
        Self { inbox, spin, unfinished, watches, newest: None, is_closed: false }
    }

    pub(super) fn run(mut self) {
        let mut pace = Pace::spinning_for(self.spin);
        while !(self.is_closed && self.watches.is_empty()) {
            self.pause(&mut pace);
            let mail = self.inbox.collect();
            let has_arrivals = mail.as_ref().is_some_and(|mail| !mail.arrivals.is_empty());
            let is_outrun = mail.is_some_and(|mail| self.take_in(mail));
            if self.sweep() || has_arrivals {
                pace.restart();
            }
            let mut batch = Pace::new();
            while is_outrun && batch.pause_within(BATCH_TIME) {}
        }
    }

    fn pause(&self, pace: &mut Pace) {
        let is_refused = retry_cleanup_thread();
        if self.watches.is_empty() && pace.waited() >= self.spin.min(SPIN_TIME) {
            return self.inbox.sleep(is_refused.then_some(RETRY_TIME));
        }
        match pace.nap() {
            Some(nap) => self.inbox.sleep(Some(nap)),
            None => pace.pause(),
        }
    }

    /// Gives whether a fence arrived before the one ahead of it had resolved.
    fn take_in(&mut self, mail: Mail) -> bool {
        self.is_closed |= mail.is_closed;
        for key in mail.cancellations {
            if let Some(Watch { fence, reply, .. }) = self.watches.remove(&key) {
                self.inbox.count_cancelled();
                catch_panic(|| discard(fence, &self.unfinished));
                catch_panic(|| drop(reply));
            }
        }
        let mut is_outrun = false;
        for (serial, watch) in mail.arrivals {
            let key = Key { position: watch.position, serial };
            let previous = self.newest.replace(key);
            is_outrun = is_outrun || previous.is_some_and(|key| self.watches.contains(&key));
            self.watches.insert(key, watch);
        }
        is_outrun
    }

    /// Resolves what has finished, and gives whether anything had.
    fn sweep(&mut self) -> bool {
        let before = self.watches.len();
        let resolve = |watch: Watch, outcome: Result<(), _>| {
            if outcome.is_ok() {
                // SAFETY: this fence, or one after it on its stream, was seen complete.
                unsafe { watch.fence.note_stream_passed(Private) };
            }
            self.inbox.count_resolved(outcome.is_err());
            watch.resolve(outcome, |fence| discard(fence, &self.unfinished));
        };
        if before > 0 {
            sparing_captures(|| self.watches.sweep_by_bisection(Watch::ask, resolve));
        }
        self.watches.len() < before
    }
}

/// A user's closure goes to the cleanup thread, and `shutdown` must wait for it there.
fn discard(fence: WatchedFence, unfinished: &Arc<()>) {
    if fence.drops_user_values(Private) {
        drop(Disposable::new((fence, Arc::clone(unfinished))));
    }
}
