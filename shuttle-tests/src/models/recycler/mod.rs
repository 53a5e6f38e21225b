//! The recyclers' line of waiters, and the values that it shares out.

mod crowd;
mod order;
mod wake_ups;

use crate::Error;
use crate::completion::{Reactor, Recycled, SizedRecycler};
use crate::rig::{Buffer, block_on, bytes_alive, one_in};

/// The smallest size that a sized recycler makes. Twice and four times this are sizes too.
const SMALL: usize = 64;

/// Both recyclers are one mechanism, and one with a single size acts as the plain one does.
type Buffers = SizedRecycler<Buffer>;

/// A recycler whose factory checks the budget, and fails whenever `fails` says so.
fn buffers(budget: usize, mut fails: impl FnMut() -> bool + Send + 'static) -> Buffers {
    SizedRecycler::new(budget, move |size| {
        assert!(bytes_alive() + size <= budget, "the budget is exceeded");
        shuttle::thread::yield_now();
        if fails() { Err("out of memory".into()) } else { Ok(Buffer::new(size)) }
    })
}

/// Sleeps until it has a value, as a thread or as a task.
fn take(buffers: &Buffers, size: usize, reactor: &Reactor) -> Result<Recycled<Buffer>, Error> {
    let outcome =
        if one_in(2) { buffers.take(size) } else { block_on(buffers.take_async(size, reactor)) };
    outcome.inspect(|buffer| {
        assert_eq!(buffer.size, size);
        buffer.assert_unused();
    })
}

/// Checks that no value, room or place in line was lost.
fn assert_at_rest(buffers: &Buffers) {
    let stats = buffers.stats();
    assert_eq!((stats.lent, stats.waiting, stats.bytes), (0, 0, bytes_alive()));
}
