//! `MemoryPool` on real memory, and with calls that fail.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use gpu_event_pool::host::{Call, Host, HostStream};
use gpu_event_pool::{Allocation, Allocator, Error, EventPool, MemoryPool, Reactor};

use crate::lab::{
    GLANCE, PATIENCE, blocks_until_open, drain, drop_in_callback, eventually, in_own_process,
    on_threads, shut,
};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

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

/// Pages that are freed or reused too early make this crash, or find another block's bytes.
#[test]
fn contents_survive_hand_overs_trims_and_a_tight_budget() {
    for (largest, budget) in [(16 * KIB, 6 * 16 * KIB), (256 * KIB, 8 * MIB), (KIB, usize::MAX)] {
        let (host, events, memory) = pools(budget);
        let checked = Arc::new(AtomicUsize::new(0));
        on_threads(4, |thread| {
            let mut random = fastrand::Rng::with_seed(thread as u64);
            let consumer = events.lazy_timeline(host.stream().unwrap()).unwrap();
            for _ in 0..10 {
                let allocator = allocator(&host, &memory);
                for _ in 0..50 {
                    let (block, value) =
                        (allocator.alloc(random.usize(..=largest)).unwrap(), random.u8(..));
                    launch_on(allocator.stream(), &block, move |bytes| bytes.fill(value));
                    let reader = if random.bool() { allocator.stream() } else { consumer.stream() };
                    if Arc::ptr_eq(reader, consumer.stream()) {
                        events.order(allocator.stream(), reader).unwrap();
                        block.used_on(&consumer);
                    }
                    let checked = Arc::clone(&checked);
                    launch_on(reader, &block, move |bytes| {
                        // It falls behind, so that blocks are dropped long before they are read.
                        std::thread::yield_now();
                        checked
                            .fetch_add(usize::from(*bytes == *vec![value; bytes.len()]), Relaxed);
                    });
                }
                memory.trim();
            }
        });
        eventually(|| checked.load(Relaxed) == 2000 && memory.stats().cached == 0);
    }
}

#[test]
fn blocks_of_many_sizes_behind_a_stuck_stream_take_bounded_memory() {
    let (host, events, memory) = pools(usize::MAX);
    let (allocator, stuck) =
        (allocator(&host, &memory), events.timeline(host.stream().unwrap()).unwrap());
    let _gate = shut(stuck.stream());
    for mebibytes in (1..=64).flat_map(|size| [size; 2]) {
        allocator.alloc(mebibytes * MIB).unwrap().used_on(&stuck);
    }
    (0..10_000).for_each(|_| allocator.alloc(64 * KIB).unwrap().used_on(&stuck));
    let stats = memory.stats();
    assert!(
        stats.peak_in_use == 64 * MIB && stats.peak_held <= 10 * stats.peak_in_use,
        "{stats:?}"
    );
}

#[test]
fn finished_blocks_of_old_sizes_serve_new_ones() {
    let (host, events, memory) = pools(usize::MAX);
    let (allocator, other) =
        (allocator(&host, &memory), events.timeline(host.stream().unwrap()).unwrap());
    for mebibytes in 1..=32 {
        allocator.alloc(mebibytes * MIB).unwrap().used_on(&other);
        other.stream().synchronize().unwrap();
    }
    assert!(memory.stats().peak_held <= 34 * MIB, "{:?}", memory.stats());
}

#[test]
fn the_weights_of_a_7b_model_fit_a_budget_of_16_gib() {
    // Only a page that is touched takes real memory.
    let (host, _events, memory) = pools(16 << 30);
    let (allocator, [width, inner, keys, words]) =
        (allocator(&host, &memory), [3584, 18_944, 512, 152_064]);
    let layer = [width, keys, keys, width, inner, inner, inner, 1, 1];
    let rows = [words, words].into_iter().chain(layer.repeat(28));
    let _weights = Vec::from_iter(rows.map(|rows| allocator.alloc(rows * width * 2).unwrap()));
    let stats = memory.stats();
    assert!(
        stats.requested > 14 << 30 && stats.peak_held <= stats.requested + 8 * MIB,
        "{stats:?}"
    );
}

#[test]
fn trims_and_misses_neither_record_nor_wait_for_other_streams() {
    let (host, _events, memory) = pools(64 * MIB);
    let [theirs, ours] = [(); 2].map(|()| allocator(&host, &memory));
    drop([KIB, 32 * MIB].map(|bytes| theirs.alloc(bytes).unwrap()));
    let calls = || [Call::Record, Call::EnqueueWait].map(|call| host.calls(call));
    let before = calls();
    let _block = ours.alloc(60 * MIB).unwrap();
    memory.trim();
    assert_eq!(calls(), before);
}

#[test]
fn a_miss_asks_a_few_streams_however_many_there_are() {
    let (host, _events, memory) = pools(usize::MAX);
    let busy = [(); 200].map(|()| allocator(&host, &memory));
    let blocks = busy.each_ref().map(|allocator| allocator.alloc(10 * MIB).unwrap());
    let _gates = busy.each_ref().map(|allocator| shut(allocator.stream()));
    drop(blocks);
    let (needy, before) = (allocator(&host, &memory), host.calls(Call::Query));
    let _block = needy.alloc(10 * MIB).unwrap();
    assert!(host.calls(Call::Query) - before <= 8);
}

#[test]
fn many_quiet_streams_pass_the_budget_by_little() {
    let (host, _events, memory) = pools(64 * MIB);
    let visit = |_| Some(allocator(&host, &memory)).inspect(|it| drop(it.alloc(MIB / 4).unwrap()));
    let _quiet = Vec::from_iter((0..300).map(visit));
    drop(allocator(&host, &memory).alloc(64 * MIB).unwrap());
    assert!(memory.stats().peak_held <= 66 * MIB, "{:?}", memory.stats());
}

#[test]
fn every_arenas_pages_can_be_freed_wherever_they_were_placed() {
    let (host, _events, memory) = pools(usize::MAX);
    let sizes = [KIB, 2 * MIB, 6 * MIB].repeat(10);
    drop(Vec::from_iter(
        sizes.iter().map(|&bytes| allocator(&host, &memory).alloc(bytes).unwrap()),
    ));
    eventually(|| memory.stats().cached == 0);
}

#[test]
fn small_arenas_share_the_systems_granules() {
    let (host, _events, memory) = pools(MIB);
    let _blocks = Vec::from_iter((0..32).map(|_| allocator(&host, &memory).alloc(256).unwrap()));
    assert_eq!(host.calls(Call::Allocate), 2);
}

#[test]
fn a_trim_ends_though_later_drops_keep_the_cleanup_thread_at_work() {
    let (host, _, memory) = pools(usize::MAX);
    let allocator = allocator(&host, &memory);
    let [first, second, third] = [(); 3].map(|()| allocator.alloc(16 * MIB).unwrap());
    let drop_behind_gate = |block: Allocation<Host>| (shut(allocator.stream()), drop(block)).0;
    let before_trim = drop_behind_gate(first);
    memory.trim();
    let (after_trim, _last) = (drop_behind_gate(second), shut(allocator.stream()));
    drop_in_callback(third);
    before_trim.open();
    eventually(|| memory.stats().cached == 32 * MIB);
    after_trim.open();
    assert!(!gpu_event_pool::wait_for_cleanup(Duration::from_millis(100)));
    assert_eq!(memory.stats().cached, 32 * MIB);
}

#[test]
fn streams_that_take_turns_pass_pages_with_no_call_to_the_driver() {
    let (host, _events, memory) = pools(usize::MAX);
    let allocators = [(); 2].map(|()| allocator(&host, &memory));
    for allocator in allocators.iter().cycle().take(20) {
        drop(allocator.alloc(64 * MIB).unwrap());
        allocator.stream().synchronize().unwrap();
    }
    assert_eq!([Call::Allocate, Call::Free].map(|call| host.calls(call)), [1, 0]);
}

#[test]
fn a_failure_of_any_call_loses_nothing() {
    for call in [Call::Allocate, Call::Free, Call::Record, Call::Query, Call::EnqueueWait] {
        // Polls make any number of queries, so we stop somewhere.
        for nth in 1..=30 {
            let (host, events, memory) = pools(3 * MIB);
            let allocators = [(); 2].map(|()| allocator(&host, &memory));
            let other = events.timeline(host.stream().unwrap()).unwrap();
            let mut gate = Some(shut(other.stream()));
            host.fail_nth(call, nth);
            for (index, mebibytes) in [(0, 1); 5].into_iter().chain([(1, 3), (0, 2)]) {
                gate = gate.filter(|_| index == 0);
                // A mark whose record has failed gets its event from the stream's next call.
                let alloc = || allocators[index].alloc(mebibytes * MIB);
                let block = alloc().or_else(|_| {
                    other.flush().unwrap();
                    allocators.iter().for_each(|allocator| _ = allocator.trim());
                    alloc()
                });
                block.unwrap_or_else(|error| panic!("{call:?} {nth}: {error}")).used_on(&other);
            }
            other.flush().or_else(|_| other.flush()).unwrap();
            eventually(|| {
                allocators.iter().for_each(|allocator| _ = allocator.trim());
                [memory.stats().in_use, memory.stats().cached] == [0, 0]
            });
            let has_failed = host.calls(call) >= nth;
            host.fail_nth(call, 0);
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
    eventually(|| host.calls(Call::Free) == 1);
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
fn a_callback_is_refused_sooner_than_wait() {
    let (host, events, memory) = pools(4 * KIB);
    let [first, second] = [(); 2].map(|()| allocator(&host, &memory));
    let _gate = shut(first.stream());
    drop(first.alloc(4 * KIB).unwrap());
    let outcome = in_callback(&events, move || second.alloc(4 * KIB).map(drop));
    assert!(matches!(outcome, Err(Error::OutOfMemory { .. })));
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
    eventually(|| host.calls(Call::Free) == 1);
    // That one record is the callback's own fence.
    assert_eq!(host.calls(Call::Record), 1);
}

#[test]
fn a_request_waits_for_what_a_callback_has_dropped_on_a_quiet_stream() {
    let (host, _, memory) = pools(MIB);
    let [quiet, needy] = [(); 2].map(|()| allocator(&host, &memory));
    let (block, gate) = (quiet.alloc(MIB).unwrap(), shut(quiet.stream()));
    drop_in_callback(block);
    drop(blocks_until_open(gate, || needy.alloc(MIB).unwrap()));
}

/// Only an idle stream could show that those pages are finished, and a busy one may never be.
#[test]
fn a_request_does_not_wait_for_ever_for_what_a_callback_has_dropped_on_a_busy_stream() {
    let (host, _, memory) = pools(MIB);
    let [busy, needy] = [(); 2].map(|()| allocator(&host, &memory));
    let (block, gate) = (busy.alloc(MIB).unwrap(), shut(busy.stream()));
    drop_in_callback(block);
    assert!(matches!(needy.alloc(MIB), Err(Error::OutOfMemory { .. })));
    drain(busy.stream(), gate);
    drop(needy.alloc(MIB).unwrap());
}

#[test]
fn pinned_blocks_that_callbacks_drop_on_a_stream_that_is_never_idle_do_not_pile_up() {
    let (host, events, memory) = pools(usize::MAX);
    let (allocator, reactor) = (allocator(&host, &memory), Reactor::new().unwrap());
    let (mut earlier_copy, (tell, has_dropped)) = (None, mpsc::channel());
    for _ in 0..200 {
        let (block, copy) = (allocator.alloc_pinned(MIB).unwrap(), shut(allocator.stream()));
        let (copied, tell) = (events.record(allocator.stream()).unwrap(), tell.clone());
        let finish = move |_| {
            drop(block);
            let _ = tell.send(());
        };
        reactor.on_complete(copied, finish).unwrap();
        if let Some(gate) = earlier_copy.replace(copy) {
            gate.open();
            has_dropped.recv_timeout(PATIENCE).unwrap();
        }
    }
    assert!(memory.pinned_stats().peak_held <= 16 * MIB, "{:?}", memory.pinned_stats());
}

#[test]
fn a_stream_that_a_callback_drops_with_its_small_block_is_let_go() {
    for case in ["block first", "timeline first", "block earlier", "pinned"] {
        let (host, events, memory) = pools(usize::MAX);
        let (lasting, stream) = (allocator(&host, &memory), host.stream().unwrap());
        let (gate, watch) = (shut(&stream), Arc::downgrade(&stream));
        let (block, timeline) =
            (lasting.alloc(KIB).unwrap(), events.lazy_timeline(stream).unwrap());
        block.used_on(&timeline);
        let last_handles: Box<dyn Send> = match case {
            "block first" => Box::new((block, timeline)),
            "timeline first" => Box::new((timeline, block)),
            "block earlier" => {
                drop(block);
                Box::new(timeline)
            }
            _ => {
                let allocator = memory.allocator(timeline.stream().clone()).unwrap();
                drop((block, timeline));
                Box::new(allocator.alloc_pinned(KIB).unwrap())
            }
        };
        drop_in_callback(last_handles);
        memory.trim();
        assert_ne!(watch.strong_count(), 0, "{case}: the block did not wait");
        gate.open();
        eventually(|| (memory.trim(), watch.strong_count()).1 == 0);
    }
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
fn a_thousand_threads_share_a_budget_with_a_page_to_spare_for_each_stream() {
    const BUDGET: usize = 1000 * 2 * KIB + 8 * 4 * KIB;
    let (host, _events, memory) = pools(BUDGET);
    let (shared, together) = ([(); 8].map(|()| allocator(&host, &memory)), Barrier::new(1000));
    on_threads(1000, |thread| {
        for turn in 0..3 {
            let block = shared[thread % (8 >> turn)].alloc(2 * KIB).unwrap();
            together.wait();
            drop(block);
            together.wait();
        }
    });
    let stats = memory.stats();
    assert_eq!((stats.in_use, stats.hits + stats.misses), (0, 3000));
    assert!(stats.peak_held <= BUDGET + BUDGET / 8, "{stats:?}");
}

#[test]
fn a_block_that_another_thread_is_just_dropping_for_its_timeline_is_not_refused() {
    struct SlowToDrop(std::sync::mpsc::Sender<()>);
    impl Drop for SlowToDrop {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
            std::thread::sleep(GLANCE / 4);
        }
    }
    const BUDGET: usize = 1 << 20;
    in_own_process(|| {
        let host = gpu_event_pool::host::Host::new();
        let pool = gpu_event_pool::EventPool::new(host.clone()).unwrap();
        let timeline = pool.timeline(host.stream().unwrap()).unwrap();
        let memory = MemoryPool::builder(&pool).budget(BUDGET).build().unwrap();
        let allocator = memory.allocator(timeline.stream().clone()).unwrap();
        let ((report, is_dropping), gate) = (std::sync::mpsc::channel(), shut(timeline.stream()));
        timeline.keep_until_done((SlowToDrop(report), allocator.alloc(BUDGET).unwrap())).unwrap();
        drain(timeline.stream(), gate);
        std::thread::scope(|scope| {
            scope.spawn(|| timeline.poll().unwrap());
            is_dropping.recv().unwrap();
            drop(allocator.alloc(BUDGET).unwrap());
        });
    });
}
