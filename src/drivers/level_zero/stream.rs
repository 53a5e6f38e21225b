//! The stream: a command list as callers hold it, and what its drop must wait for.

use std::ffi::c_void;
use std::fmt;
use std::mem;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::driver_event::DriverEvent;
use super::hang::is_fault;
use super::list::{List, given_back_early};
use super::list_keeper::ListKeeper;
use super::loader::loader;
use crate::deferred::{Cleanup, ThreadRole, finish_or_defer};
use crate::{Error, StreamId};

/// An in-order immediate command list.
///
/// Dropping it waits for its work, because the API forbids destroying a busy list. Where a drop must
/// not wait, the cleanup thread does that instead, unless the list or its context was adopted with
/// no owner.
pub struct LevelZeroStream {
    pub(super) list: Arc<List>,
    /// `None` in an outlasting handle, which users never see.
    keeper: Option<Arc<ListKeeper>>,
    /// Shared with the outlasting handles, which hold it to read while they use the list.
    stage: Arc<RwLock<Stage>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Open { needs_idle_list: bool },
    Closing,
    Closed { was_idle: bool },
}

fn stage_mut(stage: &RwLock<Stage>) -> RwLockWriteGuard<'_, Stage> {
    stage.write().unwrap_or_else(PoisonError::into_inner)
}

impl LevelZeroStream {
    pub(super) fn new(keeper: ListKeeper) -> Arc<Self> {
        // SAFETY: the keeper holds such a list, and `Closing` lets it go only after closing ours.
        let list = Arc::new(unsafe { List::new(Arc::clone(&keeper.device), keeper.handle) });
        let stage = Arc::new(RwLock::new(Stage::Open { needs_idle_list: false }));
        Arc::new(Self { list, keeper: Some(Arc::new(keeper)), stage })
    }

    /// As `Backend::outlasting_handle`.
    pub(super) fn outlasting_handle(&self) -> Arc<Self> {
        Arc::new(Self {
            list: Arc::clone(&self.list),
            keeper: None,
            stage: Arc::clone(&self.stage),
        })
    }

    pub(super) fn await_idle_before_closing(&self) {
        if let Stage::Open { needs_idle_list } = &mut *stage_mut(&self.stage) {
            *needs_idle_list = true;
        }
    }

    /// Locks the stage, unless this handle keeps the list open by itself.
    #[inline]
    fn stage(&self) -> Option<RwLockReadGuard<'_, Stage>> {
        self.keeper.is_none().then(|| self.stage.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// The list stays open while the result lives.
    #[inline]
    pub(super) fn keep_open(&self) -> Result<Option<RwLockReadGuard<'_, Stage>>, Error> {
        match self.stage() {
            Some(stage) if !matches!(*stage, Stage::Open { .. }) => Err(given_back_early()),
            open => Ok(open),
        }
    }

    pub(super) fn is_idle(&self) -> Result<bool, Error> {
        let stage = self.stage();
        match stage.as_deref() {
            // SAFETY: the list closes only after its keeper's drop, which must first lock the stage.
            None | Some(Stage::Open { .. }) => unsafe { self.list.is_idle() },
            Some(Stage::Closing) => Ok(false),
            Some(Stage::Closed { was_idle }) => {
                was_idle.then_some(true).ok_or_else(given_back_early)
            }
        }
    }

    #[inline]
    pub(super) fn is_borrowed(&self) -> bool {
        self.keeper.as_ref().is_some_and(|keeper| keeper.ownership.is_borrowed())
    }

    /// The id that events recorded on this stream report.
    ///
    /// ```no_run
    /// # let gpu = gpu_event_pool::level_zero::LevelZero::new(0)?;
    /// assert_ne!(gpu.stream()?.id(), gpu.stream()?.id());
    /// # Ok::<(), gpu_event_pool::Error>(())
    /// ```
    #[inline]
    pub fn id(&self) -> StreamId {
        self.list.id
    }

    /// The `ze_command_list_handle_t`, borrowed. Append to it through [`append`](Self::append), and
    /// wait for it through [`synchronize`](Self::synchronize).
    ///
    /// A wait of your own can make Intel's driver call hung work finished. So from now on, each
    /// completion in the process is checked against the device's status, which takes system calls.
    ///
    /// That driver also writes to a list when an event that it signalled is first queried or reset. So
    /// query your own events before you drop the stream. Pooled events are taken care of.
    #[inline]
    pub fn raw(&self) -> *mut c_void {
        self.list.device.hang.note_shared_list();
        self.list.handle.0
    }

    /// Waits for the work that the list holds now. Other threads may append meanwhile.
    ///
    /// Waits on pooled events do not call `zeEventHostSynchronize`, so they do not print a kernel's
    /// `printf` output as that call does.
    ///
    /// # Errors
    /// [`Error::Driver`] if a driver call fails, or the device hangs or is lost.
    /// [`Error::Unsupported`] with a loader as old as Debian 12's.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.list.synchronize()
    }
}

impl Drop for LevelZeroStream {
    fn drop(&mut self) {
        let Some(keeper) = self.keeper.take() else { return };
        // A forked child must leave the lock alone, and uses the list no more.
        let needs_idle_list = !self.list.device.origin.is_inherited()
            && mem::replace(&mut *stage_mut(&self.stage), Stage::Closing)
                == Stage::Open { needs_idle_list: true };
        // SAFETY: only this handle closes. It is going, and the others now refuse to append.
        let closing = unsafe { Closing::new(self, keeper, needs_idle_list) };
        // A drop has nobody to report an error to.
        let _ = finish_or_defer(self.list.device.origin, closing);
    }
}

impl fmt::Debug for LevelZeroStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LevelZeroStream").field("id", &self.id()).finish_non_exhaustive()
    }
}

/// The end of a stream: letting its command list go once nothing needs it.
struct Closing {
    list: Arc<List>,
    keeper: Arc<ListKeeper>,
    stage: Arc<RwLock<Stage>>,
    /// An outlasting handle has work that no event covers.
    needs_idle_list: bool,
    was_idle: bool,
    /// Events that may still be linked to the list. `None` until they have been searched for.
    linked: Option<Vec<Arc<DriverEvent>>>,
    has_last_ack: bool,
    is_finished: bool,
}

impl Closing {
    /// # Safety
    /// `keeper` is the list's, there is no other `Closing` for it, and nothing more is appended.
    unsafe fn new(
        stream: &LevelZeroStream,
        keeper: Arc<ListKeeper>,
        needs_idle_list: bool,
    ) -> Self {
        Self {
            needs_idle_list,
            was_idle: false,
            list: Arc::clone(&stream.list),
            stage: Arc::clone(&stream.stage),
            keeper,
            linked: None,
            has_last_ack: false,
            is_finished: false,
        }
    }

    fn has_drained(&mut self) -> Result<bool, Error> {
        // We do not destroy a borrowed list, so it need not be idle. Where a drop should not wait,
        // it is enough that the list has passed our own appends.
        let is_borrowed = self.keeper.ownership.is_borrowed();
        let may_wait = self.needs_idle_list || ThreadRole::current() == ThreadRole::Caller;
        if loader().can_ask_lists() && (!is_borrowed || may_wait) {
            // SAFETY: only our `finish` and drop close the list.
            self.was_idle = unsafe { self.list.is_idle() }?;
            return Ok(self.was_idle);
        }
        if !is_borrowed && !self.has_last_ack {
            // The loader is too old to ask. Nobody else appends any more, so one last ack will tell.
            self.list.append_tracked(|| Ok(()))?;
            self.has_last_ack = true;
        }
        self.list.has_passed_all_tracked()
    }

    fn has_unlinked_all(&mut self) -> Result<bool, Error> {
        let (id, device) = (self.list.id, &self.list.device);
        device.hang.check_known()?;
        let linked = self.linked.get_or_insert_with(|| DriverEvent::all_linked_to(id));
        while let Some(event) = linked.last() {
            if !event.try_unlink_from(id, device)? {
                return device.hang.pending();
            }
            linked.pop();
        }
        Ok(true)
    }
}

impl Cleanup for Closing {
    fn must_finish_here(&self) -> bool {
        self.keeper.ownership.is_borrowed()
            || (self.list.device.ownership.is_borrowed() && !ThreadRole::is_service_thread())
    }

    fn poll(&mut self) -> Result<bool, Error> {
        let answer = self.has_drained().and_then(|drained| Ok(drained && self.has_unlinked_all()?));
        answer.or_else(|error| if is_fault(&error) { Ok(true) } else { Err(error) })
    }

    fn finish(mut self: Box<Self>) -> Result<(), Error> {
        // SAFETY: `poll` has seen the list drained or lost, and its stream is gone.
        unsafe { self.list.close() };
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        *stage_mut(&self.stage) = Stage::Closed { was_idle: self.was_idle };
        let id = self.list.id;
        // Events are still linked to the list only after a failure, or the loss of the device.
        let linked = self.linked.take().unwrap_or_else(|| DriverEvent::all_linked_to(id));
        linked.iter().for_each(|event| event.outlive(id, &self.keeper));
        if self.is_finished {
            return;
        }
        if self.keeper.ownership.is_borrowed() {
            self.list.abandon();
        } else {
            mem::forget(Arc::clone(&self.keeper));
        }
    }
}
