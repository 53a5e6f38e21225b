//! The scenarios. Besides its own assertions, each gets those of `rig`, and fails if it hangs.

mod cleanup;
mod memory;
mod reactor;
mod recycler;
mod timeline;
mod tracked;

use std::time::Duration;

use crate::completion::{Reactor, Timeline};
use crate::rig::{Device, one_in, one_of};
use crate::sync::SPIN_TIME;
use crate::{Error, EventPool};

/// More than any model uses at once.
const PLENTY: usize = 32;

/// A reactor that sleeps at once, after a while, or only when it has nothing to watch.
fn any_reactor() -> Reactor {
    Reactor::builder().spin(one_of(&[Duration::ZERO, SPIN_TIME, Duration::MAX])).build().unwrap()
}

/// A lazy or an eager timeline, on a new stream.
fn any_timeline(pool: &EventPool<Device>) -> Timeline<Device> {
    let stream = pool.backend().stream();
    if one_in(2) { pool.lazy_timeline(stream) } else { pool.timeline(stream) }.unwrap()
}

fn fault() -> Error {
    Error::driver("query", 1, "FAILED")
}
