//! A forked child has the parent's objects, but none of its other threads.

use gpu_event_pool::host::Host;
use gpu_event_pool::{Error, EventPool, Reactor, SizedRecycler, Tracked};

use crate::lab::*;
use crate::rivals::{stick_in, while_threads_repeat};

fn is_refused<T>(result: Result<T, Error>) -> bool {
    matches!(result, Err(Error::Unavailable { .. }))
}

/// Runs `child` on a copy of `state` in a forked process, and gives the parent's own back.
pub fn fork_with<T>(state: T, child: impl FnOnce(T)) -> T {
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
fn a_child_frees_nothing_that_lazy_marks_tracking_or_used_on_protect() {
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, (stream, gate)) = (lab.pool(), lab.shut_stream());
        let (timeline, ledger) = (Kind::Lazy.timeline(&pool, &stream), lab.ledger.clone());
        let recycler = SizedRecycler::new(1 << 20, move |_| Ok(Buffer::new(&ledger)));
        let [on_loan, released] = [100, 5000].map(|bytes| {
            let mut buffer = recycler.take(bytes).unwrap();
            buffer.used_on(&timeline);
            buffer.use_on(&stream);
            buffer
        });
        drop(released);
        let tracked = Tracked::new(lab.buffer_used_on(&stream), &timeline);

        let all = (timeline.mark().unwrap(), tracked, on_loan, recycler, timeline);
        let (gate, all) = fork_with((gate, all), |(gate, mut all)| {
            std::mem::forget(gate);
            let calls = || Step::ALL.map(|step| lab.steps.calls(step));
            let before = calls();
            assert!(is_refused(all.0.synchronize()) && is_refused(all.1.host()));
            assert!(is_refused(all.3.take(100)));
            drop(all);
            assert_eq!((calls(), lab.ledger.buffers.get()), (before, 3));
        });

        let (mark, mut tracked, _on_loan, _recycler, _timeline) = all;
        gate.open();
        mark.synchronize().unwrap();
        assert!(!tracked.host().unwrap().is_in_use());
    });
}

#[test]
fn a_child_drops_a_pool_whose_locks_other_threads_may_hold() {
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, stream) = (lab.builder().block_size(2).build().unwrap(), lab.stream());
        let use_and_trim = |_| {
            drop((pool.acquire_many(9).unwrap(), pool.record(&stream).unwrap()));
            pool.trim().unwrap();
            stream.synchronize().unwrap();
        };
        while_threads_repeat(1, use_and_trim, || {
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

/// The child's trim also needs `membarrier`, whose registration some kernels lose in a fork.
#[test]
fn a_child_makes_its_own_pool_while_other_threads_were_making_theirs() {
    in_own_process(|| {
        let make = || EventPool::builder(Host::new()).prewarm(0).block_size(1).build().unwrap();
        let use_and_trim = |()| {
            let pool = make();
            drop(pool.acquire().unwrap());
            assert_eq!(pool.trim().unwrap(), 1);
        };
        // The first forks race with the process's very first pool.
        while_threads_repeat(
            2,
            |_| drop(make()),
            || (0..400).for_each(|_| fork_with((), use_and_trim)),
        );
    });
}

#[test]
fn a_child_does_not_wait_for_a_thread_that_stayed_in_the_parent() {
    in_own_process(|| {
        let lab = Lab::new();
        let pool = lab.builder().prewarm(0).build().unwrap();
        let (grower, gate) = stick_in(&lab, Step::CreateBlock, Ok(()), &pool, Pool::acquire);
        fork_with((), |()| {
            assert!(is_refused(pool.acquire()) && is_refused(pool.acquire_many(3)));
            assert!(is_refused(pool.acquire_timeout(PATIENCE)) && is_refused(pool.trim()));
        });
        gate.open();
        drop(grower.join().unwrap().unwrap());
    });
}

#[test]
fn a_child_is_refused_what_needs_the_parents_threads_and_can_make_its_own() {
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
