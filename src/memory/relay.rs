//! The waits that this thread has just queued, so that it need not queue one that they imply.
//!
//! A server uploads a pinned buffer, computes, and downloads into the same buffer, on three streams. The
//! download must come after the upload. It already does, by way of the device slice, but the pinned slice
//! cannot know that. Its own record and wait would be a tenth of a small request's cost. So each thread
//! remembers the streams that led, one wait after another, to the last stream that it made wait.

use std::cell::RefCell;

use crate::backend::StreamId;
use crate::sync::{thread_index, thread_local};

const LONGEST_RELAY: usize = 4;

/// A moment on one thread.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    thread: usize,
    waits_before: u64,
}

/// A stream's id, and the id of our `Progress` for it. The driver may give the first to a new stream, but the
/// second is never reused.
pub(super) type Runner = (StreamId, StreamId);

struct Relay {
    waits: u64,
    last: Option<Runner>,
    /// The streams that `last` waits for, directly or through others, newest first. Each has the value of
    /// `waits` when its wait was queued.
    earlier: [Option<(StreamId, u64)>; LONGEST_RELAY],
}

thread_local! {
    static RELAY: RefCell<Relay> =
        const { RefCell::new(Relay { waits: 0, last: None, earlier: [None; LONGEST_RELAY] }) };
}

impl Moment {
    pub(super) fn now() -> Option<Self> {
        let waits_before = RELAY.try_with(|relay| relay.borrow().waits).ok()?;
        Some(Self { thread: thread_index(), waits_before })
    }

    /// Whether this thread has, since this moment, queued waits that put `then` behind `first`.
    pub(super) fn is_relayed(self, first: StreamId, then: Runner) -> bool {
        let is_since =
            |&(stream, wait): &(StreamId, u64)| stream == first && wait >= self.waits_before;
        let is_known = |relay: &Relay| {
            relay.last == Some(then) && relay.earlier.iter().flatten().any(is_since)
        };
        self.thread == thread_index()
            && RELAY.try_with(|relay| is_known(&relay.borrow())) == Ok(true)
    }
}

/// This thread has made `then` wait for all that `first` holds now.
pub(super) fn note_wait(first: Runner, then: Runner) {
    let _ = RELAY.try_with(|relay| {
        let Relay { waits, last, earlier } = &mut *relay.borrow_mut();
        if last.replace(then) != Some(first) {
            *earlier = [None; LONGEST_RELAY];
        }
        earlier.rotate_right(1);
        earlier[0] = Some((first.0, *waits));
        *waits += 1;
    });
}
