//! A driver event, and its hidden link to the list that last signalled it.
//!
//! Intel's driver keeps a pointer to that list in the event, and writes through it at the next
//! successful query or reset, which also ends the link. If the list is gone by then, that corrupts
//! the heap. So a list is not let go until each event that is linked to it has been queried. Records
//! only note the link in the event, which keeps them cheap; a closing list searches all events.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use super::device::Device;
use super::list::given_back_early;
use super::list_keeper::ListKeeper;
use super::loader::{Handle, is_ready, loader};
use crate::sync::{PerProcess, lock, try_lock};
use crate::{Error, StreamId};

/// Every event, by its address. There is one map for the process, because a context may be adopted more
/// than once, and a list of one copy may then signal an event of the other.
static ALL_EVENTS: PerProcess<Mutex<HashMap<usize, Arc<DriverEvent>>>> = PerProcess::new();

/// No stream has this id.
const UNLINKED: u64 = 0;

/// Aligned so that events in use on different threads share no cache line.
#[repr(align(64))]
pub(super) struct DriverEvent {
    pub(super) handle: Handle,
    pool: Option<Handle>,
    /// The id of the linked list. While there is one, driver calls on the event hold `list_fate`.
    link: AtomicU64,
    list_fate: Mutex<ListFate>,
}

/// What has become of the list that an event is linked to.
enum ListFate {
    /// The list is still open, or the event is linked to none.
    Open,
    /// The list failed before it signalled the event. We keep it, since the driver may write to it.
    Kept { _keeper: Arc<ListKeeper> },
    /// The same, but the list was only lent and may be destroyed. So the event is never used again.
    Gone,
}

impl ListFate {
    #[inline]
    fn check_exists(&self) -> Result<(), Error> {
        if let Self::Gone = self { Err(given_back_early()) } else { Ok(()) }
    }
}

impl DriverEvent {
    /// # Safety
    /// `handle` is a new, host-visible event of `pool`, and only `destroy` destroys it.
    pub(super) unsafe fn new(handle: Handle, pool: Option<Handle>) -> Arc<Self> {
        let (link, list_fate) = (AtomicU64::new(UNLINKED), Mutex::new(ListFate::Open));
        let event = Arc::new(Self { handle, pool, link, list_fate });
        lock(ALL_EVENTS.get()).insert(Arc::as_ptr(&event).addr(), Arc::clone(&event));
        event
    }

    /// Every event that is linked to that list. Call it only when nothing is being appended there.
    pub(super) fn all_linked_to(list: StreamId) -> Vec<Arc<Self>> {
        let events = lock(ALL_EVENTS.get());
        events.values().filter(|event| event.is_linked_to(list)).cloned().collect()
    }

    fn is_linked_to(&self, list: StreamId) -> bool {
        // Acquire, with `unlink`: the driver's last write to the list comes before its destruction.
        self.link.load(Acquire) == list.bits()
    }

    #[inline]
    fn is_linked(&self) -> bool {
        // Acquire, with `unlink`: we see the finished work's writes as that thread did.
        self.link.load(Acquire) != UNLINKED
    }

    #[inline]
    fn unlink(&self) {
        // Release, with `is_linked` and `is_linked_to`.
        self.link.store(UNLINKED, Release);
    }

    /// Runs `append`, which has `list` signal the event. The caller has the only lease.
    #[inline]
    pub(super) fn signal_by<T>(
        &self,
        list: StreamId,
        append: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        // Only a counter-based event is signalled while it is still linked.
        let list_fate = self.is_linked().then(|| lock(&self.list_fate));
        list_fate.as_deref().map_or(Ok(()), ListFate::check_exists)?;
        let appended = append()?;
        // Release, with `is_linked_to` on the old list's side. The new list cannot be closing.
        self.link.store(list.bits(), Release);
        Ok(appended)
    }

    /// Whether the last signal has landed. The event has had one since its last reset.
    #[inline]
    pub(super) fn query(&self, device: &Device) -> Result<bool, Error> {
        if !self.is_linked() {
            return Ok(true);
        }
        device.hang.check_known()?;
        let has_landed = self.query_locked(&lock(&self.list_fate), device)?;
        if has_landed { Ok(true) } else { device.hang.pending() }
    }

    #[inline]
    fn query_locked(&self, list_fate: &ListFate, device: &Device) -> Result<bool, Error> {
        list_fate.check_exists()?;
        // SAFETY: the event is alive, since `destroy` takes the lock and its last lease, and so is
        // any list that it is linked to.
        let has_landed = is_ready(unsafe { loader().zeEventQueryStatus(self.handle) })?;
        if has_landed {
            device.hang.confirm_signal()?;
            self.unlink();
        }
        Ok(has_landed)
    }

    /// Ends any link to `list` if the signal has landed, and gives whether none is left.
    pub(super) fn try_unlink_from(&self, list: StreamId, device: &Device) -> Result<bool, Error> {
        // We must not wait for the lock, since a caller's own append may hold it for any length of time.
        let Some(list_fate) = try_lock(&self.list_fate) else { return Ok(false) };
        Ok(!self.is_linked_to(list) || self.query_locked(&list_fate, device)?)
    }

    /// Makes any link to `list` harmless, by keeping the list alive or else giving up the event.
    pub(super) fn outlive(&self, list: StreamId, keeper: &Arc<ListKeeper>) {
        let mut list_fate = lock(&self.list_fate);
        if self.is_linked_to(list) {
            *list_fate = match keeper.ownership.is_borrowed() {
                true => ListFate::Gone,
                false => ListFate::Kept { _keeper: Arc::clone(keeper) },
            };
        }
    }

    /// # Safety
    /// It is an ordinary event, and no list will signal it or wait on it.
    #[inline]
    pub(super) unsafe fn reset(&self) -> Result<(), Error> {
        let list_fate = self.is_linked().then(|| lock(&self.list_fate));
        list_fate.as_deref().map_or(Ok(()), ListFate::check_exists)?;
        // SAFETY: the caller's promise, and any list that it is linked to is alive.
        unsafe { loader().zeEventHostReset(self.handle) }?;
        self.unlink();
        Ok(())
    }

    /// # Safety
    /// The event is of `device`, no list will signal it or wait on it, and it is not used again.
    pub(super) unsafe fn destroy(self: Arc<Self>, device: &Device) -> Result<(), Error> {
        let list_fate = lock(&self.list_fate);
        let outcome = list_fate
            .check_exists()
            .inspect_err(|_| device.leak(self.pool.unwrap_or(self.handle)))
            // SAFETY: the caller's promise, and any list that it is linked to is alive.
            .and_then(|()| unsafe { device.destroy_event(self.handle, self.pool) });
        self.unlink();
        drop(list_fate);
        // Had we removed it earlier, a closing list could miss it and be destroyed during that call.
        lock(ALL_EVENTS.get()).remove(&Arc::as_ptr(&self).addr());
        outcome
    }
}
