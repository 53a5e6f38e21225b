//! Exiting and forking, each in a process of its own.

use std::cell::RefCell;
use std::thread;

use gpu_event_pool::PooledEvent;
use gpu_event_pool::cuda::{Cuda, Pools};

use crate::support::Rig;
use crate::support::checks::RigExt;
use crate::support::gpu::Gpu;
use crate::support::subprocess::{in_own_process, is_subprocess, rerun};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_process_exits_cleanly_with_a_static_pool_and_leases_in_thread_locals() {
    const EXITING: &str = "exiting with everything alive";
    static POOLS: Pools = Pools::new();
    thread_local! {
        static LEASES: RefCell<Vec<PooledEvent<Cuda>>> = const { RefCell::new(Vec::new()) };
    }
    if !is_subprocess() {
        return (0..5).for_each(|_| assert!(rerun().contains(EXITING)));
    }
    let gpu = &Gpu::new();
    let stream = gpu.stream();
    for _ in 0..4 {
        let stream = stream.clone();
        // These end while the process is exiting.
        thread::spawn(move || {
            LEASES.set((0..100).map_while(|_| POOLS.record(&stream).ok()).collect())
        });
    }
    // The second is its pool's last user, so that pool is torn down during the exit.
    LEASES.set(vec![POOLS.record(&stream).unwrap(), gpu.pool().record(&stream).unwrap()]);
    println!("{EXITING}");
    std::process::exit(0);
}

#[cfg(unix)]
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_forked_child_drops_the_pool_and_the_parent_carries_on() {
    in_own_process(|| {
        let gpu = &Gpu::new();
        let (pool, stream) = (gpu.pool(), gpu.stream());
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
