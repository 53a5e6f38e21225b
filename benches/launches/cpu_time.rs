//! The CPU time that the process, or a reactor's thread, has used.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use gpu_event_pool::{FnFence, Reactor};

#[derive(Clone, Copy)]
pub struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub const PROCESS: Self = Self(libc::CLOCK_PROCESS_CPUTIME_ID);

    pub fn of_reactor(reactor: &Reactor) -> Self {
        let (sender, clock) = mpsc::channel();
        let send_own_clock = move |_| {
            let mut id = 0;
            // SAFETY: the thread is the running one, and `id` is ours.
            assert_eq!(unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut id) }, 0);
            sender.send(Self(id)).unwrap();
        };
        reactor.on_complete(FnFence::new(|| Ok(true)), send_own_clock).unwrap();
        clock.recv().unwrap()
    }

    pub fn read(self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is ours.
        assert_eq!(unsafe { libc::clock_gettime(self.0, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// The percentage of one core that is used while `work` runs.
    pub fn percent_during(self, work: impl FnOnce()) -> f64 {
        let (before, begun) = (self.read(), Instant::now());
        work();
        100.0 * (self.read() - before).div_duration_f64(begun.elapsed())
    }
}
