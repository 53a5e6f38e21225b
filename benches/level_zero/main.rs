//! What a used event costs on Intel's driver: from this pool, from a locked one, or made afresh.
//!
//! The host signals each event, so that the figures hold no device time and no submission.
//! `docs/level-zero.md` has the command.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/support/level_zero/loader.rs"]
mod loader;

use std::sync::Mutex;

use common::{paired, run_sections, time_each};
use gpu_event_pool::EventPool;
use gpu_event_pool::level_zero::{Append, LevelZero, LevelZeroStream};
use loader::{Handle, LOADER, create_event, create_pool};

const EVENTS_PER_TURN: usize = 2_000;

/// An ordinary event that nothing else uses.
struct RawEvent(Handle);

// SAFETY: handles belong to no thread.
unsafe impl Send for RawEvent {}

impl RawEvent {
    fn signal_and_query(&self) {
        // SAFETY: the event is alive, host-visible and unsignalled.
        unsafe {
            assert_eq!((LOADER.zeEventHostSignal)(self.0), 0);
            assert_eq!((LOADER.zeEventQueryStatus)(self.0), 0);
        }
    }

    fn reset(&self) {
        // SAFETY: the event is alive, and no list refers to it.
        assert_eq!(unsafe { (LOADER.zeEventHostReset)(self.0) }, 0);
    }
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        // SAFETY: no list refers to it.
        assert_eq!(unsafe { (LOADER.zeEventDestroy)(self.0) }, 0);
    }
}

/// A driver pool of one thread's own, so that creating in it needs no lock.
struct RawPool(Handle);

impl RawPool {
    fn new(gpu: &LevelZero, count: usize) -> Self {
        Self(create_pool(gpu, count as u32).unwrap())
    }

    /// # Safety
    /// `index` is unused and within the pool, and the event is dropped first.
    unsafe fn create(&self, index: usize) -> RawEvent {
        // SAFETY: passed on from the caller. The pool is not `Sync`.
        RawEvent(unsafe { create_event(self.0, index as u32) })
    }
}

impl Drop for RawPool {
    fn drop(&mut self) {
        // SAFETY: its events are gone.
        assert_eq!(unsafe { (LOADER.zeEventPoolDestroy)(self.0) }, 0);
    }
}

/// The shape of `EventPoolTy` in LLVM's offload runtime: one mutex, and the reset under it.
fn use_locked(idle: &Mutex<Vec<RawEvent>>) {
    let event = idle.lock().unwrap().pop().unwrap();
    event.signal_and_query();
    let mut idle = idle.lock().unwrap();
    event.reset();
    idle.push(event);
}

/// The release makes the query and the reset.
fn use_pooled(pool: &EventPool<LevelZero>, stream: &LevelZeroStream) {
    let mut event = pool.acquire().unwrap();
    // SAFETY: the lent event is alive, host-visible and unsignalled.
    let signal = |lent: Append| unsafe { (LOADER.zeEventHostSignal)(lent.signal) };
    // SAFETY: the stream has no work, so a signal now is one that comes after all of it.
    unsafe { stream.append(Some(&mut event), &[], signal) }.unwrap();
}

fn turn(use_one: impl Fn()) -> impl Fn() -> f64 {
    move || time_each(EVENTS_PER_TURN, || (0..EVENTS_PER_TURN).for_each(|_| use_one()))
}

fn used_event() {
    let gpu = match LevelZero::new(0) {
        Ok(gpu) => gpu,
        Err(error) => return println!("# skipped: {error}"),
    };
    for threads in [1, 2] {
        let (pool, shared) = (EventPool::new(gpu.clone()).unwrap(), RawPool::new(&gpu, threads));
        // SAFETY: each index comes once, and `idle` is dropped first.
        let idle = Mutex::new((0..threads).map(|index| unsafe { shared.create(index) }).collect());
        let rounds = paired(threads, 5.0, |turns| {
            let (stream, own) = (gpu.stream().unwrap(), RawPool::new(&gpu, 2));
            // SAFETY: the index is used only here, and the event is dropped first.
            let private = unsafe { own.create(0) };
            turns.take(&[
                // SAFETY: the index is used only here, by one event at a time.
                ("create-destroy", &turn(|| unsafe { own.create(1) }.signal_and_query())),
                ("pool", &turn(|| use_pooled(&pool, &stream))),
                ("mutex-pool", &turn(|| use_locked(&idle))),
                (
                    "floor",
                    &turn(|| {
                        private.signal_and_query();
                        private.reset();
                    }),
                ),
            ])
        });
        assert_eq!(pool.stats().parked, 0, "every release must have reset its event");
        rounds.publish("level-zero").publish_ratio("level-zero", "pool", "mutex-pool");
    }
}

fn main() {
    run_sections(&[("used-event", &used_event)]);
}
