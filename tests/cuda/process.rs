//! Scenarios that end a context or a process, so each runs in a child.

use std::cell::RefCell;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use gpu_event_pool::cuda::{Cuda, Pools};
use gpu_event_pool::{Backend, Error, PooledEvent, Reactor, Recycler};

use crate::support::Rig;
use crate::support::checks::assert_error;
use crate::support::gpu::Gpu;
use crate::{block_on, pool, timing_pool};

const CHILD: &str = "GPU_EVENT_POOL_TEST_CHILD";
const REACHED_THE_END: &str = "the scenario reached its end";

/// Runs the calling test again in a child process, `times` over. There it runs `scenario`, which ends
/// with `process::exit` while its streams and statics are still alive.
fn in_child(name: &str, times: usize, scenario: fn(&Gpu)) {
    if std::env::var_os(CHILD).is_some() {
        scenario(&Gpu::new());
        println!("{REACHED_THE_END}");
        std::process::exit(0);
    }
    for _ in 0..times {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "--exact", &format!("process::{name}")])
            .env(CHILD, "1")
            .output()
            .unwrap();
        let finished = String::from_utf8_lossy(&output.stdout).contains(REACHED_THE_END);
        assert!(output.status.success() && finished, "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_kernel_fault_fails_every_wait_and_frees_no_value() {
    in_child("a_kernel_fault_fails_every_wait_and_frees_no_value", 1, |gpu| {
        let (pool, stream, reactor) =
            (timing_pool(gpu, 256), gpu.stream(), Reactor::new().unwrap());
        let (timeline, value) = (pool.timeline(stream.clone()).unwrap(), Arc::new(()));
        let recycler = Recycler::new(1, {
            let value = Arc::downgrade(&value);
            move || Ok(value.upgrade())
        });
        let (mut timer, gate) = (pool.timer().unwrap(), gpu.shut(&stream));
        timer.start(&stream).unwrap();
        gpu.fault(&stream);
        timer.stop(&stream).unwrap();
        let (event, mark) = (pool.record(&stream).unwrap(), timeline.mark().unwrap());
        timeline.keep_until_done(value.clone()).unwrap();
        recycler.take().unwrap().release_after(mark.clone());
        let futures = [reactor.wait(pool.record(&stream).unwrap()), reactor.wait(mark.clone())];
        gate.open();

        let error = event.synchronize().unwrap_err();
        assert!(matches!(
            error,
            Error::Driver { code: 700, name: "CUDA_ERROR_ILLEGAL_ADDRESS", .. }
        ));
        assert!(gpu.backend().is_fault(&error));
        assert_error!(event.status(), Driver);
        assert_error!(event.wait_timeout(Duration::from_secs(60)), Driver);
        assert_error!(timer.try_elapsed(), Driver);
        assert_error!(mark.is_complete(), Driver);
        assert_error!(mark.synchronize(), Driver);
        assert_error!(timeline.poll(), Driver);
        assert_error!(timeline.is_idle(), Driver);
        assert_error!(recycler.take(), Driver);
        assert_error!(pool.record(&stream), Driver);
        for future in futures {
            assert_error!(block_on(future), Driver);
        }
        drop((timeline, recycler, timer, event, mark));
        assert_eq!(Arc::strong_count(&value), 3);
        assert_error!(pool.close(), Driver);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_process_exits_cleanly_with_a_static_pool_and_leases_in_thread_locals() {
    static POOLS: Pools = Pools::new();
    thread_local! {
        static LEASES: RefCell<Vec<PooledEvent<Cuda>>> = const { RefCell::new(Vec::new()) };
    }
    in_child(
        "the_process_exits_cleanly_with_a_static_pool_and_leases_in_thread_locals",
        5,
        |gpu| {
            let stream = gpu.stream();
            for _ in 0..4 {
                let stream = stream.clone();
                // These end while the process is exiting.
                thread::spawn(move || {
                    LEASES.set((0..100).map_while(|_| POOLS.record(&stream).ok()).collect())
                });
            }
            // The second is its pool's last user, so that pool is torn down during the exit.
            LEASES.set(vec![POOLS.record(&stream).unwrap(), pool(gpu).record(&stream).unwrap()]);
        },
    );
}

#[cfg(unix)]
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_forked_child_drops_the_pool_and_the_parent_carries_on() {
    in_child("a_forked_child_drops_the_pool_and_the_parent_carries_on", 1, |gpu| {
        let (pool, stream) = (pool(gpu), gpu.stream());
        let (timeline, gate) = (pool.timeline(stream.clone()).unwrap(), gpu.shut(&stream));
        timeline.keep_until_done(()).unwrap();
        let (event, mut status) = (pool.record(&stream).unwrap(), -1);
        // SAFETY: the child only drops our objects and leaves at once.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                drop((pool, timeline, event));
                libc::_exit(0);
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert_eq!(status, 0);
        gate.open();
        event.synchronize().unwrap();
        drop((timeline, event));
        pool.close().unwrap();
    });
}
