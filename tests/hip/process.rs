//! Exiting and forking, each in a process of its own.

use std::cell::RefCell;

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
