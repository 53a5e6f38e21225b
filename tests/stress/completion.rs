//! Timelines, reactors and recyclers, each shared by all threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use gpu_event_pool::Reactor;
use gpu_event_pool::host::HostStream;

use crate::lab::*;
use crate::owned::close_at_rest;
use crate::run::Run;

/// Queues work, and returns its result. Only a fence on that work orders the write before a read.
fn launch_work(stream: &HostStream) -> Arc<Written> {
    let written = Arc::new(Written::default());
    let theirs = Arc::clone(&written);
    stream.launch(move || theirs.write()).unwrap();
    written
}

/// A plain write, so that ThreadSanitizer sees a fence that completes without ordering it.
#[derive(Default)]
struct Written {
    plain: std::cell::UnsafeCell<bool>,
    flag: AtomicBool,
}

// SAFETY: the stream writes the cell once, and it is read only after a fence on that work.
unsafe impl Sync for Written {}

impl Written {
    fn write(&self) {
        // SAFETY: as for `Sync`.
        unsafe { self.plain.get().write(true) };
        self.flag.store(true, Relaxed);
    }

    fn is_visible(&self) -> bool {
        // SAFETY: as for `Sync`. The flag catches a fence that completes before the work has run.
        self.flag.load(Relaxed) && unsafe { self.plain.get().read() }
    }
}

pub fn threads_share_a_timeline(run: &Run) {
    let pool = run.lab.pool();
    let (timeline, other) = (run.lab.timeline(&pool), run.lab.stream());
    let stream = timeline.stream();
    run.on_each_thread(|_| {
        |random| {
            let mark = |_| (launch_work(stream), timeline.mark().unwrap());
            let marks = Vec::from_iter((0..1 + random % 40).map(mark));
            timeline.keep_until_done(run.lab.buffer_used_on(stream)).unwrap();
            match random / 40 % 3 {
                0 => timeline.poll().unwrap(),
                1 => _ = timeline.is_idle().unwrap(),
                _ => marks[0].1.enqueue_wait(&other).unwrap(),
            }
            for (written, mark) in &marks {
                assert!(!mark.is_complete().unwrap() || written.is_visible());
            }
            marks[marks.len() - 1].1.synchronize().unwrap();
            for (written, mark) in &marks {
                assert!(mark.is_complete().unwrap() && written.is_visible());
            }
            marks.len() + 1
        }
    });
    drop(timeline);
    assert_eq!(run.lab.ledger.buffers.get(), 0);
    other.synchronize().unwrap();
    close_at_rest(pool);
}

pub fn threads_share_a_reactor(run: &Run) {
    let (pool, reactor) = (run.lab.pool(), Reactor::new().unwrap());
    let timelines = [(); 2].map(|()| run.lab.timeline(&pool));
    run.on_each_thread(|_| {
        |random| {
            let timeline = &timelines[random % 2];
            let (stream, (report, called)) = (timeline.stream(), mpsc::channel());
            let record = || pool.record(stream).unwrap();
            let (for_callback, event) = (launch_work(stream), record());
            let (for_future, mark) = (launch_work(stream), timeline.mark().unwrap());
            // The newest goes first, and is cancelled.
            let cancelled = reactor.wait(record());
            let future = reactor.wait(mark);
            let callback = move |outcome: Result<(), _>| {
                report.send(outcome.is_ok() && for_callback.is_visible()).unwrap();
            };
            reactor.on_complete(event, callback).unwrap();
            drop(cancelled);
            block_on(future).unwrap();
            assert!(for_future.is_visible() && called.recv_timeout(PATIENCE).unwrap());
            3
        }
    });
    timelines.iter().for_each(|timeline| timeline.stream().synchronize().unwrap());
    drop((reactor, timelines));
    eventually(|| pool.stats().leased == 0);
}

pub fn threads_share_a_recycler(run: &Run) {
    // Fewer values than threads, so that some always wait.
    let capacity = run.threads - 1;
    let (pool, recycler) = (run.lab.pool(), run.lab.recycler(capacity));
    let streams = [(); 2].map(|()| run.lab.stream());
    run.on_each_thread(|_| {
        |random| {
            let mut buffer =
                recycler.try_take().unwrap().unwrap_or_else(|| recycler.take().unwrap());
            assert!(!buffer.is_in_use() && run.lab.ledger.buffers.get() <= capacity);
            buffer.contents += 1;
            let used = &streams[..random % 3];
            used.iter().for_each(|stream| buffer.use_on(stream));
            buffer.release_after_all(used.iter().map(|stream| pool.record(stream).unwrap()));
            1
        }
    });
    let all = Vec::from_iter((0..capacity).map(|_| recycler.take().unwrap()));
    assert_eq!(all.iter().map(|buffer| buffer.contents).sum::<u64>(), run.operations() as u64);
    close_at_rest(pool);
}
