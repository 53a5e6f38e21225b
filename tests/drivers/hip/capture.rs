//! Nothing that we do breaks a graph capture. `capture` panics if one is invalidated.

use gpu_event_pool::Tracked;

use crate::prelude::*;

fn a_capturing_stream_is_refused_and_serves_again_afterwards(rig: &HipRig) {
    for kind in Kind::BOTH {
        let ([stream, other], pool) = (rig.streams(), rig.timing_pool());
        let (timeline, elsewhere) = (kind.timeline(&pool, &stream), pool.record(&other).unwrap());
        let (mut lease, mut timer) = (pool.record(&stream).unwrap(), pool.timer().unwrap());
        let mut tracked = Tracked::new(0, &timeline);
        capture(&stream, || {
            assert_error!(pool.record(&stream), Captured);
            assert_error!(lease.record(&stream), Captured);
            assert_eq!(lease.status().unwrap(), Status::Unrecorded);
            assert_error!(timer.start(&stream), Captured);
            assert_error!(elsewhere.enqueue_wait(&stream), Captured);
            assert_error!(pool.order(&stream, &other), Captured);
            assert_error!(pool.order(&other, &stream), Captured);
            assert_error!(kind.try_timeline(&pool, &stream), Captured);
            assert_error!(timeline.mark(), Captured);
            assert_error!(timeline.is_idle(), Captured);
            assert_error!(rig.backend().is_idle(&stream), Captured);
            assert_error!(tracked.write(&timeline), Captured);
        });
        tracked.write(&timeline).unwrap();
        timeline.mark().unwrap().synchronize().unwrap();
    }
}

fn work_from_before_a_capture_can_be_awaited_during_it(rig: &HipRig) {
    let ([stream, other], pool, reactor) =
        (rig.streams(), rig.timing_pool(), Reactor::new().unwrap());
    let (timeline, gate) = (pool.timeline(stream.clone()).unwrap(), rig.shut(&stream));
    let [start, end] = [(); 2].map(|()| pool.record(&stream).unwrap());
    let (mark, future) = (timeline.mark().unwrap(), reactor.wait(pool.record(&stream).unwrap()));
    capture(&stream, || {
        assert_eq!(start.status().unwrap(), Status::Pending);
        assert!(!mark.wait_timeout(GLANCE).unwrap());
        // Only this one is beyond HIP, and only while the work is pending.
        assert_error!(end.enqueue_wait(&other), Captured);
        blocks_until_open(gate, || start.synchronize().unwrap());
        block_on(future).unwrap();
        mark.synchronize().unwrap();
        end.elapsed_since(&start).unwrap();
        end.enqueue_wait(&other).unwrap();
    });
}

fn other_streams_work_during_a_capture_on_every_thread(rig: &HipRig) {
    let [capturing, first, second] = rig.streams();
    let use_everything = || {
        let pool = rig.timing_pool();
        let (timeline, mut timer) =
            (pool.lazy_timeline(first.clone()).unwrap(), pool.timer().unwrap());
        timer.start(&first).unwrap();
        pool.order(&first, &second).unwrap();
        timer.stop(&first).unwrap();
        timer.elapsed().unwrap();
        timeline.mark().unwrap().synchronize().unwrap();
        eventually(|| rig.backend().is_idle(&second).unwrap());
        drop((timeline, timer));
        pool.close().unwrap();
    };
    capture(&capturing, || {
        use_everything();
        thread::scope(|scope| scope.spawn(use_everything).join().unwrap());
    });
}

fn a_kept_values_destructor_may_make_calls_that_a_capture_forbids(rig: &HipRig) {
    struct Allocates;
    impl Drop for Allocates {
        fn drop(&mut self) {
            let mut memory = ptr::null_mut();
            // SAFETY: `memory` is ours.
            unsafe { hip!(hipMalloc(&mut memory => *mut Handle, 256 => usize)) };
        }
    }
    let ([capturing, other], witness) = (rig.streams(), Witness::default());
    let timeline = rig.pool().timeline(other).unwrap();
    capture(&capturing, || {
        timeline.keep_until_done((Allocates, witness.value())).unwrap();
        eventually(|| timeline.poll().is_ok() && witness.alive() == 0);
    });
}

fn the_default_stream_is_refused_while_a_blocking_stream_captures(rig: &HipRig) {
    let (blocking, pool) = (rig.adopt(OwnedStream::new(0, 0)), rig.pool());
    let default = borrow(rig, ptr::null_mut());
    let before = pool.record(&default).unwrap();
    capture(&blocking, || {
        assert_error!(pool.record(&default), Captured);
        assert_error!(rig.backend().is_idle(&default), Captured);
        // SAFETY: it takes no arguments.
        assert_eq!(unsafe { try_hip!(hipGetLastError()) }, 0, "our error was left for the user");
        before.synchronize().unwrap();
    });
    pool.record(&default).unwrap().synchronize().unwrap();
}

crate::on_hip!(
    a_capturing_stream_is_refused_and_serves_again_afterwards,
    work_from_before_a_capture_can_be_awaited_during_it,
    other_streams_work_during_a_capture_on_every_thread,
    a_kept_values_destructor_may_make_calls_that_a_capture_forbids,
    the_default_stream_is_refused_while_a_blocking_stream_captures,
);
