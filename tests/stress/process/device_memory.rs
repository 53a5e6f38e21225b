//! `MemoryPool` and the process: its heap, and its forks.

use gpu_event_pool::host::{Call, Host};
use gpu_event_pool::{EventPool, MemoryPool};

use crate::allocator::{calls_in, live_bytes};
use crate::lab::*;

#[test]
fn a_hit_and_its_drop_never_call_the_heap() {
    let host = Host::new();
    let memory = MemoryPool::new(&EventPool::new(host.clone()).unwrap()).unwrap();
    let allocator = memory.allocator(host.stream().unwrap()).unwrap();
    let round =
        || drop([0, 1000, 1000, 5000, 2 << 20].map(|bytes| allocator.alloc(bytes).unwrap()));
    round();
    assert_eq!(calls_in(|| (0..100).for_each(|_| round())), 0);
}

#[test]
fn streams_that_come_and_go_leave_nothing_on_the_heap() {
    in_own_process(|| {
        let host = Host::new();
        let memory = MemoryPool::new(&EventPool::new(host.clone()).unwrap()).unwrap();
        let request = |_| {
            let stream = host.stream().unwrap();
            let block = memory.allocator(stream.clone()).unwrap().alloc(1 << 20).unwrap();
            stream.launch(move || drop(block)).unwrap();
            stream.synchronize().unwrap();
            drop(stream);
            // The pool's lists grow with the most streams alive at once, which a slow cleanup would raise.
            assert!(gpu_event_pool::wait_for_cleanup(PATIENCE));
        };
        let bytes_after = |requests| {
            (0..requests).for_each(request);
            assert_eq!(memory.stats().cached, 0);
            live_bytes()
        };
        let warm = bytes_after(20);
        assert!(bytes_after(300) <= warm + 4096);
    });
}

#[cfg(unix)]
#[test]
fn a_forked_child_is_refused_and_frees_nothing() {
    in_own_process(|| {
        let host = Host::new();
        let events = EventPool::new(host.clone()).unwrap();
        let (memory, other) =
            (MemoryPool::new(&events).unwrap(), events.timeline(host.stream().unwrap()).unwrap());
        let allocator = memory.allocator(host.stream().unwrap()).unwrap();
        let block = allocator.alloc(1024).unwrap();
        block.used_on(&other);
        drop(allocator.alloc(1024).unwrap());

        let (memory, allocator, _block) =
            crate::fork::fork_with((memory, allocator, block), |all| {
                let (memory, allocator, _) = &all;
                assert_error!(allocator.alloc(1024), Unavailable);
                assert_error!(memory.allocator(allocator.stream().clone()), Unavailable);
                assert_eq!((memory.trim(), allocator.trim(), memory.stats()), Default::default());
                drop(all);
                assert_eq!([Call::Free, Call::Record].map(|call| host.calls(call)), [0, 0]);
            });
        drop(allocator.alloc(1024).unwrap());
        assert_eq!(memory.stats().hits, 2);
    });
}
