//! A gate made of raw events, which any driver can run.

use gpu_event_pool::level_zero::{Append, LevelZero, LevelZeroStream};

use super::loader::{Handle, LOADER, create_event, create_pool};

/// A barrier that waits for the host. Dropping it waits until the list has passed the barrier.
pub struct Latch {
    pool: Handle,
    opened: Handle,
    passed: Handle,
    _context: LevelZero,
}

// SAFETY: the only call made through a shared latch is `zeEventHostSignal`, which is thread-safe.
unsafe impl Sync for Latch {}
// SAFETY: handles belong to no thread.
unsafe impl Send for Latch {}

impl Latch {
    /// `stream` is one of `gpu`'s.
    pub fn append(gpu: &LevelZero, stream: &LevelZeroStream) -> Self {
        let pool = create_pool(gpu, 2).unwrap();
        // SAFETY: the pool is new and has two places.
        let [mut opened, passed] = [0, 1].map(|index| unsafe { create_event(pool, index) });
        // SAFETY: the list is lent to us, and both events live until it has passed the barrier.
        let barrier = |lent: Append| unsafe {
            (LOADER.zeCommandListAppendBarrier)(lent.list, passed, 1, &mut opened)
        };
        // SAFETY: no pooled event is lent, and the barrier refers to none.
        unsafe { stream.append(None, &[], barrier) }.unwrap();
        Self { pool, opened, passed, _context: gpu.clone() }
    }

    pub fn open(&self) {
        // SAFETY: the event is alive and host-visible. Only a lost device refuses, and it waits for
        // nothing.
        unsafe { (LOADER.zeEventHostSignal)(self.opened) };
    }
}

impl Drop for Latch {
    fn drop(&mut self) {
        // SAFETY: after the wait, the list is past the barrier or lost. Events go before their pool.
        unsafe {
            (LOADER.zeEventHostSynchronize)(self.passed, u64::MAX);
            (LOADER.zeEventDestroy)(self.opened);
            (LOADER.zeEventDestroy)(self.passed);
            (LOADER.zeEventPoolDestroy)(self.pool);
        }
    }
}
