//! Exiting and forking, each in a process of its own.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::prelude::*;

#[test]
#[ignore = "needs HIP and an AMD GPU; or run .ci/amd-driver"]
fn a_thread_and_the_process_may_end_with_everything_in_a_thread_local() {
    const EXITING: &str = "exiting with everything alive";
    thread_local! {
        static KEPT: RefCell<Vec<Box<dyn Send>>> = const { RefCell::new(Vec::new()) };
    }
    fn keep_last_handles() {
        // First, so that it is destroyed after HIP's own state for the thread.
        KEPT.set(Vec::new());
        let rig = HipRig::new();
        let (pool, stream) = (rig.pool(), rig.stream());
        let event = pool.record(&stream).unwrap();
        event.synchronize().unwrap();
        KEPT.set(vec![Box::new(event), Box::new(pool.timeline(stream).unwrap())]);
    }
    if !is_subprocess() {
        return assert!(rerun().contains(EXITING));
    }
    // HIP 6 crashes at exit on a thread that has used it, unless that thread was the first to.
    keep_last_handles();
    thread::spawn(keep_last_handles).join().unwrap();
    println!("{EXITING}");
    std::process::exit(0);
}

#[test]
#[ignore = "needs HIP and an AMD GPU; or run .ci/amd-driver"]
fn a_device_may_be_reset_once_its_pools_and_streams_have_gone() {
    in_own_process(|| {
        let rig = HipRig::new();
        for _ in 0..3 {
            let memory = gpu_event_pool::MemoryPool::new(&rig.pool()).unwrap();
            drop(memory.allocator(rig.stream()).unwrap().alloc(1 << 20).unwrap());
            drop(memory);
            settle();
            // SAFETY: nothing of the device is in use.
            unsafe { hip!(hipDeviceReset()) };
        }
    });
}

#[cfg(unix)]
#[test]
#[ignore = "needs HIP and an AMD GPU; or run .ci/amd-driver"]
fn our_threads_make_no_call_while_hip_is_torn_down_at_exit() {
    const WATCHED: &str = "no call overlapped the teardown";
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    /// It is registered before HIP's handlers, so it runs after them.
    extern "C" fn watch() {
        let before = CALLS.load(SeqCst);
        thread::sleep(5 * GLANCE);
        if CALLS.load(SeqCst) == before {
            println!("{WATCHED}");
        }
    }
    /// Stands for a destructor that calls HIP.
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            thread::sleep(Duration::from_millis(1));
            current_device();
            CALLS.fetch_add(1, SeqCst);
        }
    }
    if !is_subprocess() {
        return assert!(rerun().contains(WATCHED));
    }
    // SAFETY: the function is static, and does not unwind.
    assert_eq!(unsafe { libc::atexit(watch) }, 0);
    let rig = HipRig::new();
    let ([stuck, idle], reactor) = (rig.streams(), Reactor::new().unwrap());
    std::mem::forget(rig.shut(&stuck));
    let _polled_for_ever = reactor.wait(rig.pool().record(&stuck).unwrap());
    for _ in 0..10_000 {
        // SAFETY: the stream is never destroyed.
        let owned = unsafe { rig.backend().stream_with_owner(idle.raw(), Counted) }.unwrap();
        gpu_event_pool::hip::in_host_function(|| drop(owned));
    }
    eventually(|| CALLS.load(SeqCst) > 0);
    std::process::exit(0);
}

#[cfg(unix)]
#[test]
#[ignore = "needs HIP and an AMD GPU; or run .ci/amd-driver"]
fn a_forked_child_leaves_its_parents_stream_alone() {
    in_own_process(|| {
        let (rig, witness, mut status) = (HipRig::new(), Witness::default(), -1);
        let owner = (OwnedStream::new(0, NON_BLOCKING), witness.value());
        // SAFETY: the owner keeps the stream alive.
        let stream = unsafe { rig.backend().stream_with_owner(owner.0.raw(), owner) }.unwrap();
        let event = rig.pool().record(&stream).unwrap();
        // SAFETY: the child only drops our objects and leaves at once.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                drop((event, stream));
                libc::_exit(i32::from(witness.alive() != 1));
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert_eq!(status, 0);
        event.synchronize().unwrap();
    });
}
