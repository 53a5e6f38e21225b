//! A forked child has the parent's objects, but none of its other threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use gpu_event_pool::{Error, Reactor};

use crate::lab::*;

/// Runs `child` on a copy of `state` in a forked process, and gives the parent's own back.
fn fork_with<T>(state: T, child: impl FnOnce(T)) -> T {
    // SAFETY: the child runs only `child`, and never returns to the harness. It allocates, which
    // the C libraries of Linux and macOS make safe after a fork.
    let process = unsafe { libc::fork() };
    assert!(process >= 0);
    if process == 0 {
        // SAFETY: it only sets a timer, whose signal ends a child that hangs.
        unsafe { libc::alarm(PATIENCE.as_secs() as _) };
        let code = panics(|| child(state)).into();
        // SAFETY: it ends the process without running the parent's exit handlers.
        unsafe { libc::_exit(code) };
    }
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    assert_eq!(unsafe { libc::waitpid(process, &mut status, 0) }, process);
    assert_eq!(status, 0, "the child hung (14), crashed or panicked (256)");
    state
}

#[test]
fn a_child_drops_everything_and_the_parent_carries_on() {
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, reactor, recycler) = (lab.pool(), Reactor::new().unwrap(), lab.recycler(2));
        let timeline = lab.timeline(&pool);
        let stream = timeline.stream().clone();
        let gate = shut(&stream);
        drop(pool.record(&stream).unwrap());
        let handles = [pool.acquire().unwrap(), pool.record(&stream).unwrap()];
        timeline.keep_until_done(lab.buffer_used_on(&stream)).unwrap();
        let (mark, on_loan) = (timeline.mark().unwrap(), recycler.take().unwrap());
        recycler.take().unwrap().release_after(mark.clone());
        let future = reactor.wait(pool.record(&stream).unwrap());

        let all = (pool, handles, timeline, mark, recycler, on_loan, reactor, future, stream);
        let (gate, all) = fork_with((gate, all), |(gate, all)| {
            std::mem::forget(gate);
            let calls = || Step::ALL.map(|step| lab.steps.calls(step));
            let before = calls();
            drop(all);
            // Only the buffer on loan had no fence.
            assert_eq!((calls(), lab.ledger.buffers.get()), (before, 2));
        });

        let (pool, handles, timeline, mark, recycler, _on_loan, _reactor, future, _stream) = all;
        gate.open();
        block_on(future).unwrap();
        assert!(handles[1].is_complete().unwrap() && mark.is_complete().unwrap());
        assert!(timeline.is_idle().unwrap());
        drop((recycler.take().unwrap(), pool.acquire_many(100).unwrap()));
    });
}

#[test]
fn a_child_drops_a_pool_whose_locks_other_threads_may_hold() {
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, is_over) =
            (lab.builder().block_size(2).build().unwrap(), AtomicBool::new(false));
        let stream = lab.stream();
        thread::scope(|scope| {
            let _stop = Stop(&is_over);
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    drop((pool.acquire_many(9).unwrap(), pool.record(&stream).unwrap()));
                    pool.trim().unwrap();
                    stream.synchronize().unwrap();
                }
            });
            for _ in 0..100 {
                let handles = [pool.acquire().unwrap(), pool.record(&stream).unwrap()];
                let _parents = fork_with(handles, |handles| {
                    // SAFETY: the child never uses or drops the original, nor does any other
                    // thread exist there, so this is a move.
                    drop((unsafe { std::ptr::read(&pool) }, handles));
                });
            }
        });
        assert_eq!(pool.stats().leased, 0);
    });
}

/// Ends the other thread even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_child_is_refused_what_needs_the_parents_threads_and_can_make_its_own() {
    fn is_refused<T>(result: Result<T, Error>) -> bool {
        matches!(result, Err(Error::Unavailable { .. }))
    }
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, reactor, recycler) = (lab.pool(), Reactor::new().unwrap(), lab.recycler(1));
        let (stream, gate) = lab.shut_stream();
        let future = fork_with(reactor.wait(pool.record(&stream).unwrap()), |future| {
            assert!(is_refused(stream.launch(|| ())) && is_refused(recycler.take()));
            assert!(is_refused(block_on(future)));
            let own = Lab::new();
            let record = || own.pool().record(&own.stream()).unwrap();
            assert!(is_refused(block_on(reactor.wait(record()))));
            block_on(Reactor::new().unwrap().wait(record())).unwrap();
        });
        gate.open();
        block_on(future).unwrap();
    });
}
