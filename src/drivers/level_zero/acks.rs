//! A command list's private, ordinary events, which tell how far it has run. We call one an ack, since
//! it acknowledges all that was appended before it.
//!
//! One follows each wait, because the API cannot say whether a list has passed a wait. One follows
//! each counter-based signal, because only an ordinary signal flushes the device's caches.
//!
//! They come from driver pools of their own, so they do not count against `max_events`.

use std::collections::VecDeque;

use super::device::{Device, create_event};
use super::loader::{Handle, is_ready, loader};
use crate::Error;

const POOL_SIZE: usize = 32;

#[derive(Default)]
pub(super) struct Acks {
    pools: Vec<Handle>,
    /// Every event made. All pools but the last are full.
    events: Vec<Handle>,
    free: Vec<Handle>,
    /// Appended and not yet seen to fire, with their positions, in order.
    pending: VecDeque<(u64, Handle)>,
    /// The position of the last one seen to fire.
    fired: u64,
}

impl Acks {
    /// An unsignalled event, to be passed to `appended` or `unused`.
    pub(super) fn take(&mut self, device: &Device) -> Result<Handle, Error> {
        if self.free.is_empty() {
            self.fired(u64::MAX)?;
        }
        if let Some(event) = self.free.pop() {
            return Ok(event);
        }
        let (pool, index) = (self.events.len() / POOL_SIZE, self.events.len() % POOL_SIZE);
        if pool == self.pools.len() {
            self.pools.push(device.create_pool(POOL_SIZE, 0, false)?);
        }
        // SAFETY: the index is the pool's next, and `&mut self` keeps other threads out.
        unsafe { create_event(self.pools[pool], index) }.inspect(|&event| self.events.push(event))
    }

    pub(super) fn appended(&mut self, event: Handle, position: u64) {
        self.pending.push_back((position, event));
    }

    pub(super) fn unused(&mut self, event: Handle) {
        self.free.push(event);
    }

    /// Whether a pending event will tell when the list has passed `position`.
    pub(super) fn covers(&self, position: u64) -> bool {
        self.pending.back().is_some_and(|&(last, _)| last >= position)
    }

    /// Recycles the acks that have fired, and stops at the first at or after `wanted`. Gives the
    /// position of the last one that is known to have fired.
    pub(super) fn fired(&mut self, wanted: u64) -> Result<u64, Error> {
        while self.fired < wanted
            && let Some(&(position, event)) = self.pending.front()
            // SAFETY: the event is alive.
            && is_ready(unsafe { loader().zeEventQueryStatus(event) })?
        {
            self.pending.pop_front();
            self.fired = position;
            // SAFETY: its signal has landed, and nothing ever waits on it. If the reset fails it is
            // not used again.
            self.free.extend(unsafe { loader().zeEventHostReset(event) }.ok().map(|()| event));
        }
        Ok(self.fired)
    }

    /// # Safety
    /// The list has passed them all or is lost, and is not destroyed yet.
    pub(super) unsafe fn destroy(self, device: &Device) {
        // SAFETY: the caller's promise, and events go before their pools. A drop has nobody to tell.
        unsafe {
            for (index, event) in self.events.into_iter().enumerate() {
                let _ = device.destroy_event(event, Some(self.pools[index / POOL_SIZE]));
            }
            self.pools.into_iter().for_each(|pool| _ = device.destroy_pool(pool));
        }
    }
}
