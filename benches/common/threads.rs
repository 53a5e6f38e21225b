//! Starting and pinning threads.

use std::sync::Barrier;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs `work` on that many threads, and returns what each gave.
pub fn on_threads<R: Send>(threads: usize, work: impl Fn(usize, &Barrier) -> R + Sync) -> Vec<R> {
    let (start, work) = (&Barrier::new(threads), &work);
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..threads).map(|index| scope.spawn(move || work(index, start))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Keeps this thread on one core, with the `threads` spread evenly over those that it may use.
/// Threads that it starts afterwards inherit that core.
#[cfg(target_os = "linux")]
pub fn pin(index: usize, threads: usize) {
    // SAFETY: zeros are an empty set, both calls get its true size, and each core is within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        let allowed: Vec<_> =
            (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect();
        libc::CPU_ZERO(&mut set);
        // From the last, because the first core tends to serve the interrupts.
        libc::CPU_SET(allowed[allowed.len() - 1 - index * allowed.len() / threads], &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

#[cfg(not(target_os = "linux"))]
pub fn pin(_index: usize, _threads: usize) {}
