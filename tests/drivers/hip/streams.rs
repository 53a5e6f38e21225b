//! Kinds of stream, reused addresses, and the thread's current device.

use crate::prelude::*;

const LEGACY: Handle = ptr::without_provenance_mut(1);
const PER_THREAD: Handle = ptr::without_provenance_mut(2);

/// Runs `first_life` on a stream, destroys that, and gives a new stream that has its address.
fn reuse_address<T>(
    rig: &HipRig,
    first_life: impl Fn(&Arc<HipStream>) -> T,
) -> (T, Arc<HipStream>) {
    for _ in 0..100 {
        let old = OwnedStream::new(0, NON_BLOCKING);
        let (address, made) = (old.raw(), first_life(&borrow(rig, old.raw())));
        drop(old);
        let new = OwnedStream::new(0, NON_BLOCKING);
        if new.raw() == address {
            return (made, rig.adopt(new));
        }
    }
    panic!("no stream got the address of a destroyed one");
}

fn an_event_that_outlives_its_stream_ignores_a_new_one_at_that_address(rig: &HipRig) {
    let (pool, waiter, reactor) = (rig.timing_pool(), rig.stream(), Reactor::new().unwrap());
    let record = |stream: &Arc<HipStream>| [(); 4].map(|()| pool.record(stream).unwrap());
    let ([queried, awaited, watched, timed], new) = reuse_address(rig, record);
    let gate = rig.shut(&new);
    let later = Arc::new(pool.record(&new).unwrap());
    let later_future = reactor.wait(later.clone());

    assert!(queried.is_complete().unwrap());
    block_on(reactor.wait(watched)).unwrap();
    awaited.enqueue_wait(&waiter).unwrap();
    assert!(pool.record(&waiter).unwrap().wait_timeout(PATIENCE).unwrap());
    assert_eq!(later.status().unwrap(), Status::Pending);
    later.enqueue_wait(&waiter).unwrap();
    rig.assert_held_back(&waiter);
    blocks_until_open(gate, || block_on(later_future).unwrap());
    assert!(later.elapsed_since(&timed).unwrap() >= GLANCE);
}

fn an_event_that_outlives_its_stream_spares_a_capture_at_that_address(rig: &HipRig) {
    let (pool, waiter) = (rig.pool(), rig.stream());
    let record = |stream: &Arc<HipStream>| [(); 3].map(|()| pool.record(stream).unwrap());
    let ([queried, synchronized, awaited], new) = reuse_address(rig, record);
    capture(&new, || {
        assert!(queried.is_complete().unwrap());
        synchronized.synchronize().unwrap();
        awaited.enqueue_wait(&waiter).unwrap();
    });
}

fn a_timeline_at_a_reused_address_inherits_no_progress(rig: &HipRig) {
    for kind in Kind::BOTH {
        let pool = rig.pool();
        let (old_mark, new) = reuse_address(rig, |stream| {
            let mark = kind.timeline(&pool, stream).mark().unwrap();
            mark.synchronize().unwrap();
            mark
        });
        let (timeline, gate) = (kind.timeline(&pool, &new), rig.shut(&new));
        let mark = timeline.mark().unwrap();
        assert!(old_mark.is_complete().unwrap());
        blocks_until_open(gate, || mark.synchronize().unwrap());
    }
}

fn the_default_stream_is_one_stream_under_both_its_handles(rig: &HipRig) {
    let (pool, waiter) = (rig.pool(), rig.stream());
    let [null, legacy] = [ptr::null_mut(), LEGACY].map(|handle| borrow(rig, handle));
    assert_eq!(legacy.raw(), LEGACY);
    let (timeline, gate) = (pool.lazy_timeline(legacy.clone()).unwrap(), rig.shut(&null));
    let [on_null, on_legacy] = [&null, &legacy].map(|stream| pool.record(stream).unwrap());
    assert_eq!(on_null.stream_id(), on_legacy.stream_id());
    on_legacy.enqueue_wait(&waiter).unwrap();
    rig.assert_held_back(&waiter);
    rig.assert_held_back(&legacy);
    let mark = timeline.mark().unwrap();
    blocks_until_open(gate, || mark.synchronize().unwrap());
    eventually(|| timeline.is_idle().unwrap());
}

fn the_per_thread_stream_is_another_on_each_thread(rig: &HipRig) {
    let (pool, stream) = (rig.pool(), borrow(rig, PER_THREAD));
    let record = || {
        let event = pool.record(&stream).unwrap();
        event.synchronize().unwrap();
        event.stream_id()
    };
    assert_eq!(record(), record());
    assert_ne!(on_threads(1, |_| record()), [record()]);
    assert_error!(pool.timeline(stream.clone()), Unsupported);
}

fn two_gpus_are_served_from_either_and_leave_the_current_one_alone(rig: &HipRig) {
    let gpus = [rig.backend(), rig.foreign_stream().backend()];
    assert_eq!(gpus.each_ref().map(Hip::ordinal), [0, 1]);
    for current in [1, 0] {
        set_device(current);
        let pools = gpus.clone().map(|gpu| gpu_event_pool::EventPool::new(gpu).unwrap());
        for handle in [ptr::null_mut(), LEGACY, PER_THREAD] {
            // SAFETY: the built-in streams outlive this test.
            let streams = gpus.each_ref().map(|gpu| unsafe { gpu.stream(handle) }.unwrap());
            let events = [0, 1].map(|gpu| pools[gpu].record(&streams[gpu]).unwrap());
            assert_ne!(events[0].stream_id(), events[1].stream_id());
            events[0].enqueue_wait(&streams[1]).unwrap();
            events.iter().for_each(|event| event.synchronize().unwrap());
            assert_error!(pools[0].record(&streams[1]), WrongContext);
            assert_eq!(current_device(), current);
        }
    }
}

/// The two streams have the same handle, which HIP could take for a stream waiting on itself.
fn two_gpus_or_threads_order_their_built_in_streams(rig: &HipRig) {
    for (handle, device) in [(PER_THREAD, 0), (PER_THREAD, 1), (ptr::null_mut(), 1)] {
        let (producer, gpu) = (borrow(rig, handle), Hip::new(device).unwrap());
        // SAFETY: a built-in stream, and its thread waits for its work.
        let waiter = unsafe { gpu.stream(handle) }.unwrap();
        let (pool, gate) = (gpu_event_pool::EventPool::new(gpu).unwrap(), rig.shut(&producer));
        let event = rig.pool().record(&producer).unwrap();
        let wait = || {
            // The first use makes the stream, which could take longer than our glance.
            pool.record(&waiter).unwrap().synchronize().unwrap();
            event.enqueue_wait(&waiter).unwrap();
            let after = pool.record(&waiter).unwrap();
            assert!(!after.wait_timeout(GLANCE).unwrap());
            gate.open();
            after.synchronize().unwrap();
        };
        thread::scope(|scope| scope.spawn(wait).join().unwrap());
    }
}

/// Gives events of three streams, in the order in which they finished.
fn events_in_turn(rig: &HipRig) -> [gpu_event_pool::PooledEvent<Hip>; 3] {
    let pool = rig.timing_pool();
    // On one stream, the pool would know their order without asking HIP.
    rig.streams().map(|stream| {
        let event = pool.record(&stream).unwrap();
        event.synchronize().unwrap();
        thread::sleep(GLANCE);
        event
    })
}

fn timing_events_both_ways_at_once_does_not_deadlock(rig: &HipRig) {
    let events = events_in_turn(rig);
    on_threads(4, |_| {
        for _ in 0..20_000 {
            let (start, end) = (fastrand::usize(..3), fastrand::usize(..3));
            let outcome = events[end].elapsed_since(&events[start]);
            if start <= end {
                assert_eq!(outcome.unwrap().is_zero(), start == end);
            } else {
                assert_error!(outcome, Reversed);
            }
        }
    });
}

fn an_interval_reads_the_same_until_one_of_its_events_is_recorded_again(rig: &HipRig) {
    let ([mut start, middle, end], stream) = (events_in_turn(rig), rig.stream());
    assert!(end.elapsed_since(&middle).unwrap() < end.elapsed_since(&start).unwrap());
    let first_reading = end.elapsed_since(&start).unwrap();
    let mut timer = rig.timing_pool().timer().unwrap();
    for _ in 0..20 {
        // Each new timestamp may have HIP compare the two clocks again.
        rig.assert_times(&mut timer, &stream, Duration::from_millis(1));
        assert_eq!(end.elapsed_since(&start).unwrap(), first_reading);
    }
    start.record(&stream).unwrap();
    assert_error!(end.elapsed_since(&start), Reversed);
}

crate::on_hip!(
    an_event_that_outlives_its_stream_ignores_a_new_one_at_that_address,
    an_event_that_outlives_its_stream_spares_a_capture_at_that_address,
    a_timeline_at_a_reused_address_inherits_no_progress,
    the_default_stream_is_one_stream_under_both_its_handles,
    the_per_thread_stream_is_another_on_each_thread,
    two_gpus_are_served_from_either_and_leave_the_current_one_alone,
    two_gpus_or_threads_order_their_built_in_streams,
    timing_events_both_ways_at_once_does_not_deadlock,
    an_interval_reads_the_same_until_one_of_its_events_is_recorded_again,
);
