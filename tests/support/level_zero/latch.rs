//! A gate made of a raw event, which any driver can run.

use gpu_event_pool::level_zero::{Append, LevelZero, LevelZeroStream};
use gpu_event_pool::{EventPool, PooledEvent};

use super::loader::{Handle, LOADER, create_event, create_pool};

/// A barrier that waits for the host. Dropping it waits until the list has passed the barrier.
pub struct Latch {
    pool: Handle,
    opened: Handle,
    /// On Intel's driver, a raw event could not be asked once the list is destroyed.
    passed: PooledEvent<LevelZero>,
}

// SAFETY: the only call made through a shared latch is `zeEventHostSignal`, which is thread-safe.
unsafe impl Sync for Latch {}
// SAFETY: handles belong to no thread.
unsafe impl Send for Latch {}

impl Latch {
    /// `stream` is one of `gpu`'s.
    pub fn append(gpu: &LevelZero, stream: &LevelZeroStream) -> Self {
        let pool = create_pool(gpu, 1).unwrap();
        // SAFETY: the pool is new and has one place.
        let mut opened = unsafe { create_event(pool, 0) };
        let own_pool = EventPool::builder(gpu.clone()).max_events(1).build().unwrap();
        let mut passed = own_pool.acquire().unwrap();
        // SAFETY: the handles are lent to us, and `opened` lives until the list has passed the barrier.
        let barrier = |lent: Append| unsafe {
            (LOADER.zeCommandListAppendBarrier)(lent.list, lent.signal, 1, &mut opened)
        };
        // SAFETY: the barrier signals the lent event, and waits on no pooled one.
        unsafe { stream.append(Some(&mut passed), &[], barrier) }.unwrap();
        Self { pool, opened, passed }
    }

    pub fn open(&self) {
        // SAFETY: the event is alive and host-visible. Only a lost device refuses, and it waits for
        // nothing.
        unsafe { (LOADER.zeEventHostSignal)(self.opened) };
    }
}

impl Drop for Latch {
    fn drop(&mut self) {
        if self.passed.synchronize().is_ok() {
            // SAFETY: the list is past the barrier. The event goes before its pool.
            unsafe {
                (LOADER.zeEventDestroy)(self.opened);
                (LOADER.zeEventPoolDestroy)(self.pool);
            }
        }
    }
}
