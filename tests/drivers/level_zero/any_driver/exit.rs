//! Intel's driver destroys itself in `exit`, and a call that overlaps that crashes.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{mem, thread};

use gpu_event_pool::{FnFence, Reactor};

use crate::prelude::*;
use crate::support::subprocess::{is_subprocess, rerun};

#[test]
#[ignore = "needs a Level Zero driver; run .ci/level-zero or .ci/intel-driver"]
fn our_threads_make_no_call_while_the_driver_is_torn_down() {
    const WATCHED: &str = "no call overlapped the teardown";
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    /// It is registered before the crate's handler and the driver's, so it runs after them.
    extern "C" fn watch() {
        // A call that had just ended may still be counted.
        let most = CALLS.load(SeqCst) + 1;
        thread::sleep(5 * GLANCE);
        if CALLS.load(SeqCst) <= most {
            println!("{WATCHED}");
        }
    }
    if !is_subprocess() {
        return assert!(rerun().contains(WATCHED));
    }
    // SAFETY: the function is static, and does not unwind.
    assert_eq!(unsafe { libc::atexit(watch) }, 0);
    let (gpu, reactor) = (LevelZero::new(0).unwrap(), Reactor::new().unwrap());
    let stream = gpu.stream().unwrap();
    let never = FnFence::new(move || {
        stream.synchronize()?;
        CALLS.fetch_add(1, SeqCst);
        Ok(false)
    });
    mem::forget(reactor.wait(never));
    eventually(|| CALLS.load(SeqCst) > 0);
    std::process::exit(0);
}
