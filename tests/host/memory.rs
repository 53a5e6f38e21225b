//! `MemoryPool` on real memory, and with calls that fail.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use gpu_event_pool::host::{Call, Host, HostStream};
use gpu_event_pool::{Allocation, Allocator, Error, EventPool, MemoryPool, Reactor};

use crate::lab::{PATIENCE, on_threads, shut};

const KIB: usize = 1 << 10;

fn pools(budget: usize) -> (Host, EventPool<Host>, MemoryPool<Host>) {
    let host = Host::new();
    let events = EventPool::new(host.clone()).unwrap();
    let memory = MemoryPool::builder(&events).budget(budget).build().unwrap();
    (host, events, memory)
}

fn allocator(host: &Host, memory: &MemoryPool<Host>) -> Allocator<Host> {
    memory.allocator(host.stream().unwrap()).unwrap()
}

/// Queues `work` on the block's bytes.
fn launch_on(
    stream: &HostStream,
    block: &Allocation<Host>,
    work: impl FnOnce(&mut [u8]) + Send + 'static,
) {
    let (address, len) = (block.address() as usize, block.len());
    // SAFETY: this is the promise under test. Callers order the uses of a live allocation.
    let bytes = move || unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) };
    stream.launch(move || work(bytes())).unwrap();
}

#[test]
fn a_hit_and_its_drop_make_no_call() {
    let (host, _events, memory) = pools(usize::MAX);
    let allocator = allocator(&host, &memory);
    drop(allocator.alloc(KIB).unwrap());
    let kinds = [Call::Allocate, Call::Free, Call::Record, Call::Query, Call::EnqueueWait];
    (0..1000).for_each(|_| drop(allocator.alloc(KIB).unwrap()));
    assert_eq!(kinds.map(|call| host.calls(call)), [1, 0, 0, 0, 0]);
}

#[test]
fn contents_survive_hand_overs_trims_and_a_tight_budget() {
    let (host, events, memory) = pools(4 * 16 * KIB);
    let checked = Arc::new(AtomicUsize::new(0));
    on_threads(4, |thread| {
        let (allocator, mut random) =
            (allocator(&host, &memory), fastrand::Rng::with_seed(thread as u64));
        let consumer = events.lazy_timeline(host.stream().unwrap()).unwrap();
        for _ in 0..20 {
            // The consumer falls behind, so that blocks are dropped long before they are read.
            let _gate = shut(consumer.stream());
            for _ in 0..25 {
                let (block, value) =
                    (allocator.alloc(random.usize(..=16 * KIB)).unwrap(), random.u8(..));
                launch_on(allocator.stream(), &block, move |bytes| bytes.fill(value));
                events.order(allocator.stream(), consumer.stream()).unwrap();
                block.used_on(&consumer);
                let checked = Arc::clone(&checked);
                launch_on(consumer.stream(), &block, move |bytes| {
                    assert!(*bytes == *vec![value; bytes.len()]);
                    checked.fetch_add(1, Relaxed);
                });
            }
            memory.trim();
        }
        consumer.stream().synchronize().unwrap();
    });
    assert_eq!(checked.load(Relaxed), 2000);
    memory.trim();
    assert_eq!(host.calls(Call::Free), host.calls(Call::Allocate));
}

#[test]
fn blocks_of_many_sizes_behind_a_stuck_stream_stay_under_the_ceiling() {
    let (host, events, memory) = pools(usize::MAX);
    let (allocator, stuck) =
        (allocator(&host, &memory), events.timeline(host.stream().unwrap()).unwrap());
    let _gate = shut(stuck.stream());
    for mebibytes in (1..=64).flat_map(|size| [size; 2]) {
        allocator.alloc(mebibytes << 20).unwrap().used_on(&stuck);
    }
    let stats = memory.stats();
    assert!(stats.peak_in_use == 64 << 20 && stats.peak_held <= 8 * stats.peak_in_use, "{stats:?}");
}

#[test]
fn finished_blocks_of_old_sizes_do_not_wait_for_the_ceiling() {
    let (host, events, memory) = pools(usize::MAX);
    let (allocator, other) =
        (allocator(&host, &memory), events.timeline(host.stream().unwrap()).unwrap());
    for mebibytes in 1..=32 {
        allocator.alloc(mebibytes << 20).unwrap().used_on(&other);
        other.stream().synchronize().unwrap();
    }
    assert!(memory.stats().peak_held <= 40 << 20, "{:?}", memory.stats());
}

#[test]
fn an_ordinary_miss_leaves_other_threads_streams_alone() {
    let (host, _events, memory) = pools(usize::MAX);
    let [theirs, ours] = [(); 2].map(|()| allocator(&host, &memory));
    on_threads(1, |_| drop(theirs.alloc(32 << 20).unwrap()));
    drop(ours.alloc(32 << 20).unwrap());
    assert_eq!(host.calls(Call::Free), 0);
}

#[test]
fn a_failure_of_any_call_loses_nothing() {
    for call in [Call::Allocate, Call::Free, Call::Record, Call::Query, Call::EnqueueWait] {
        for nth in 1.. {
            let (host, events, memory) = pools(12 * KIB);
            let [first, second] = [(); 2].map(|()| allocator(&host, &memory));
            let other = events.timeline(host.stream().unwrap()).unwrap();
            let gate = shut(other.stream());
            host.fail_nth(call, nth);
            for (allocator, kibibytes) in
                [(&first, 1); 10].into_iter().chain([(&second, 12), (&first, 4)])
            {
                let block = allocator.alloc(kibibytes * KIB).or_else(|error| {
                    assert!(matches!(error, Error::Driver { .. }), "{call:?} {nth}: {error}");
                    allocator.alloc(kibibytes * KIB)
                });
                block.unwrap().used_on(&other);
            }
            let has_failed = host.calls(call) >= nth;
            host.fail_nth(call, 0);
            gate.open();
            memory.trim();
            let stats = memory.stats();
            assert_eq!([stats.in_use, stats.cached], [0, 0], "{call:?} {nth}");
            let failed_frees = u64::from(has_failed && call == Call::Free);
            assert_eq!(host.calls(Call::Free) - failed_frees, stats.misses, "{call:?} {nth}");
            if !has_failed {
                assert!(nth > 1, "{call:?} was never made");
                break;
            }
        }
    }
}

#[test]
fn a_streams_own_work_may_drop_the_last_handle() {
    let (host, events, memory) = pools(usize::MAX);
    let stream = host.stream().unwrap();
    let block = memory.allocator(stream.clone()).unwrap().alloc(KIB).unwrap();
    drop((memory, events));
    stream.launch(move || drop(block)).unwrap();
    stream.synchronize().unwrap();
    crate::lab::eventually(|| host.calls(Call::Free) == 1);
}

/// Runs `code` as a reactor's callback, and gives its result.
fn in_callback<R: Send + 'static>(
    events: &EventPool<Host>,
    code: impl FnOnce() -> R + Send + 'static,
) -> R {
    let (reactor, (send, receive)) = (Reactor::new().unwrap(), mpsc::channel());
    let fence = events.record(&events.backend().stream().unwrap()).unwrap();
    reactor.on_complete(fence, move |_| _ = send.send(code())).unwrap();
    receive.recv_timeout(PATIENCE).unwrap()
}

#[test]
fn a_callback_may_allocate_from_blocks_that_wait_for_another_stream() {
    let (host, events, memory) = pools(4 * KIB);
    let [first, second] = [(); 2].map(|()| allocator(&host, &memory));
    let other = events.timeline(host.stream().unwrap()).unwrap();
    let _gate = shut(other.stream());
    first.alloc(4 * KIB).unwrap().used_on(&other);
    assert_eq!(in_callback(&events, move || second.alloc(4 * KIB)).unwrap().len(), 4 * KIB);
}

#[test]
fn the_cleanup_thread_records_nothing_to_free_a_block() {
    let (host, events, memory) = pools(usize::MAX);
    let (block, other) = (
        allocator(&host, &memory).alloc(KIB).unwrap(),
        events.lazy_timeline(host.stream().unwrap()).unwrap(),
    );
    let gate = shut(other.stream());
    block.used_on(&other);
    drop(memory);
    in_callback(&events, move || drop(block));
    assert!(!gpu_event_pool::wait_for_cleanup(Duration::from_millis(20)));
    assert_eq!(host.calls(Call::Free), 0);
    gate.open();
    crate::lab::eventually(|| host.calls(Call::Free) == 1);
    // That one record is the callback's own fence.
    assert_eq!(host.calls(Call::Record), 1);
}

#[test]
fn blocks_of_old_sizes_that_callbacks_dropped_do_not_wait_for_the_ceiling() {
    let (host, events, memory) = pools(usize::MAX);
    let (allocator, other) =
        (allocator(&host, &memory), events.lazy_timeline(host.stream().unwrap()).unwrap());
    // Each size is too large for the blocks before it.
    for mebibytes in [8, 10, 12, 14, 16, 20, 24, 28, 32] {
        let block = allocator.alloc(mebibytes << 20).unwrap();
        block.used_on(&other);
        other.stream().synchronize().unwrap();
        in_callback(&events, move || drop(block));
    }
    // Only the block before the last still waits.
    assert!(memory.stats().peak_held <= (40 + 28) << 20, "{:?}", memory.stats());
}

#[test]
fn a_block_that_is_its_busy_streams_last_owner_drops_at_once() {
    let (host, _events, memory) = pools(usize::MAX);
    let block = allocator(&host, &memory).alloc(KIB).unwrap();
    let ((open, gate), (tell, was_opened)) = (mpsc::channel(), mpsc::channel());
    let work = move || _ = tell.send(gate.recv_timeout(PATIENCE).is_ok());
    block.allocator().stream().launch(work).unwrap();
    drop(block);
    let _ = open.send(());
    assert!(was_opened.recv().unwrap());
}

#[test]
fn a_threads_streams_keep_their_own_peaks_where_the_pools_is_higher() {
    let (host, _events, memory) = pools(usize::MAX);
    let _weights = on_threads(1, |_| allocator(&host, &memory).alloc(256 << 20).unwrap());
    let allocators = [(); 4].map(|()| allocator(&host, &memory));
    for mebibytes in 1..=16 {
        allocators.iter().for_each(|allocator| drop(allocator.alloc(mebibytes << 20).unwrap()));
    }
    let held = memory.stats().peak_held - (256 << 20);
    assert!((64 << 20..=80 << 20).contains(&held), "{held}");
}

#[test]
fn a_thousand_threads_share_a_budget_that_just_fits() {
    let (host, _events, memory) = pools(1000 * 2 * KIB);
    let (shared, together) = ([(); 8].map(|()| allocator(&host, &memory)), Barrier::new(1000));
    on_threads(1000, |thread| {
        for (turn, bytes) in [2 * KIB, KIB, 2 * KIB].into_iter().enumerate() {
            let _block = shared[thread % (8 >> turn)].alloc(bytes).unwrap();
            together.wait();
        }
    });
    let stats = memory.stats();
    assert_eq!((stats.in_use, stats.peak_held, stats.hits + stats.misses), (0, 2000 * KIB, 3000));
}
