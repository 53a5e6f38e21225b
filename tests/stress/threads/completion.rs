//! Timelines, reactors, recyclers and tracked values, each shared by all threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock, mpsc};

use gpu_event_pool::host::HostStream;
use gpu_event_pool::{Reactor, SizedRecycler, Tracked};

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
    share_a_timeline(run, Kind::Eager);
}

pub fn threads_share_a_lazy_timeline(run: &Run) {
    share_a_timeline(run, Kind::Lazy);
}

fn share_a_timeline(run: &Run, kind: Kind) {
    let pool = run.lab.pool();
    let (timeline, other) = (kind.timeline(&pool, &run.lab.stream()), run.lab.stream());
    let stream = timeline.stream();
    run.on_each_thread(|_| {
        |random| {
            let mark = |_| (launch_work(stream), timeline.mark().unwrap());
            let marks = Vec::from_iter((0..1 + random % 40).map(mark));
            timeline.keep_until_done(run.lab.buffer_used_on(stream)).unwrap();
            match random / 40 % 4 {
                0 => timeline.poll().unwrap(),
                1 => _ = timeline.is_idle().unwrap(),
                2 => timeline.flush().unwrap(),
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
    let timelines = Kind::BOTH.map(|kind| kind.timeline(&pool, &run.lab.stream()));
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
    let second = pool.timeline(Arc::clone(&streams[1])).unwrap();
    run.on_each_thread(|_| {
        |random| {
            let mut buffer =
                recycler.try_take().unwrap().unwrap_or_else(|| recycler.take().unwrap());
            assert!(!buffer.is_in_use() && run.lab.ledger.buffers.get() <= capacity);
            buffer.contents += 1;
            let used = &streams[..random % 3];
            used.iter().for_each(|stream| buffer.use_on(stream));
            if used.len() == 2 {
                buffer.used_on(&second);
            }
            if let Some(first) = used.first() {
                buffer.release_after(pool.record(first).unwrap());
            }
            1
        }
    });
    let all = Vec::from_iter((0..capacity).map(|_| recycler.take().unwrap()));
    assert_eq!(all.iter().map(|buffer| buffer.contents).sum::<u64>(), run.operations() as u64);
    drop(second);
    close_at_rest(pool);
}

pub fn threads_share_a_sized_recycler(run: &Run) {
    const LARGEST: usize = 4096;
    let (pool, reactor) = (run.lab.pool(), Reactor::new().unwrap());
    let timelines = Kind::BOTH.map(|kind| kind.timeline(&pool, &run.lab.stream()));
    // Less than the threads want together, so that sizes displace each other and some takes wait.
    let (budget, ledger) = (run.threads * LARGEST / 2, Arc::clone(&run.lab.ledger));
    let recycler = SizedRecycler::new(budget, move |bytes| Ok((bytes, Buffer::new(&ledger))));
    run.on_each_thread(|_| {
        |random| {
            let bytes = 1 + random / 64 % LARGEST;
            let mut value = match random % 4 {
                0 => block_on(recycler.take_async(bytes, &reactor)).unwrap(),
                1 => recycler.take_timeout(bytes, PATIENCE).unwrap().expect("a take starved"),
                _ => recycler.take(bytes).unwrap(),
            };
            assert!(value.0 >= bytes && !value.1.is_in_use());
            for timeline in &timelines[..random / 4 % 3] {
                value.used_on(timeline);
                value.1.use_on(timeline.stream());
            }
            if random % 61 == 0 {
                recycler.trim();
            }
            1
        }
    });
    let stats = recycler.stats();
    assert!(stats.bytes <= budget && (stats.lent, stats.waiting) == (0, 0), "{stats:?}");
}

pub fn threads_share_tracked_values(run: &Run) {
    let pool = run.lab.pool();
    let timeline = |index: usize| Kind::BOTH[index % 2].timeline(&pool, &run.lab.stream());
    let timelines = Vec::from_iter((0..3).map(timeline));
    // Each value is the result of its last write, with a buffer that knows all of its uses.
    let fresh = || {
        let written = launch_work(timelines[0].stream());
        Tracked::new((written, run.lab.buffer()), &timelines[0])
    };
    let values = [(); 2].map(|()| RwLock::new(fresh()));
    let was_out_of_order = Arc::new(AtomicBool::new(false));
    run.on_each_thread(|_| {
        |random| {
            let (value, timeline) = (&values[random % 2], &timelines[random / 2 % 3]);
            let launch_read = |(written, buffer): &(Arc<Written>, Buffer)| {
                let (written, flag) = (Arc::clone(written), Arc::clone(&was_out_of_order));
                let check = move || _ = flag.fetch_or(!written.is_visible(), Relaxed);
                timeline.stream().launch(check).unwrap();
                buffer.use_on(timeline.stream());
            };
            match random / 6 % 16 {
                0 => *value.write().unwrap() = fresh(),
                1 => {
                    let mut value = value.write().unwrap();
                    let (written, buffer) = value.host().unwrap();
                    assert!(written.is_visible() && !buffer.is_in_use());
                }
                2..6 => {
                    let mut value = value.write().unwrap();
                    let contents = value.write(timeline).unwrap();
                    launch_read(contents);
                    contents.0 = launch_work(timeline.stream());
                }
                _ => launch_read(value.read().unwrap().read(timeline).unwrap()),
            }
            1
        }
    });
    timelines.iter().for_each(|timeline| timeline.stream().synchronize().unwrap());
    assert!(!was_out_of_order.load(Relaxed));
}
