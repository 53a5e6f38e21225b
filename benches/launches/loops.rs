//! A launch loop on each thread's own stream, with each way of tracking every launch.

use std::collections::VecDeque;

use crate::common::paired;
use crate::device::{Device, Launcher, THREADS_AND_LAUNCHES};
use crate::trackers::{BareEvent, Fresh, MutexPool, Pooled, Rival, Tracker};

pub const IN_FLIGHT: usize = 64;

/// One thread's loops. Each gives its nanoseconds for a launch.
struct Loops<'a> {
    launcher: Launcher<'a>,
    count: usize,
}

impl Loops<'_> {
    fn alone(&self) -> f64 {
        self.launcher.time_launches(self.count, || {})
    }

    /// Asks once about the oldest launch after each launch.
    fn poll<T: Tracker>(&self, tracker: &T) -> f64 {
        self.with_window(tracker, |window| {
            if !T::is_complete(&window[0]) {
                if window.len() < IN_FLIGHT {
                    return;
                }
                T::synchronize(&window[0]);
            }
            tracker.retire(window.pop_front().unwrap());
        })
    }

    /// Waits for one launch in 32, which retires half the window.
    fn wait<T: Tracker>(&self, tracker: &T) -> f64 {
        self.with_window(tracker, |window| {
            if window.len() == IN_FLIGHT {
                T::synchronize(&window[IN_FLIGHT / 2 - 1]);
                for fence in window.drain(..IN_FLIGHT / 2) {
                    T::check_passed(&fence);
                    tracker.retire(fence);
                }
            }
        })
    }

    /// The floor for [`wait`](Self::wait): only the launches that it waits for get an event.
    fn strided_wait(&self, events: &[BareEvent; 2]) -> f64 {
        const STRIDE: usize = IN_FLIGHT / 2;
        self.launcher.time(self.count, || {
            for batch in 0..self.count / STRIDE {
                (0..STRIDE).for_each(|_| self.launcher.launch());
                events[batch % 2].record(&self.launcher.stream);
                if batch > 0 {
                    events[(batch - 1) % 2].synchronize();
                }
            }
        })
    }

    fn with_window<T: Tracker>(&self, tracker: &T, step: impl Fn(&mut VecDeque<T::Fence>)) -> f64 {
        let mut window = VecDeque::with_capacity(IN_FLIGHT);
        self.launcher.time(self.count, || {
            for _ in 0..self.count {
                self.launcher.launch();
                window.push_back(tracker.record());
                step(&mut window);
            }
            // On the clock, so that no lazy mark gets away without its record.
            window.back().into_iter().for_each(T::synchronize);
            window.into_iter().for_each(|fence| tracker.retire(fence));
        })
    }
}

/// The loops within a few percent of launching alone, which need hundreds of rounds.
pub fn cheap(device: &Device) {
    for ((threads, count), seconds) in THREADS_AND_LAUNCHES.into_iter().zip([6.0, 7.0, 12.0]) {
        let (pool, mutex) = (device.pool(), MutexPool::default());
        paired(threads, seconds, |turns| {
            let loops = Loops { launcher: device.launcher(), count };
            let stream = &loops.launcher.stream;
            let strided = [(); 2].map(|()| BareEvent::new());
            let eager = pool.timeline(stream.clone()).unwrap();
            // One for each loop, because a lazy timeline adapts to its caller.
            let lazy = [(); 2].map(|()| pool.lazy_timeline(stream.clone()).unwrap());
            turns.take(&[
                ("alone", &|| loops.alone()),
                ("control", &|| loops.alone()),
                ("lazy-poll", &|| loops.poll(&lazy[0])),
                ("lazy-wait", &|| loops.wait(&lazy[1])),
                ("strided-wait", &|| loops.strided_wait(&strided)),
                ("eager-wait", &|| loops.wait(&eager)),
                ("mutex-wait", &|| loops.wait(&Rival(&mutex, stream))),
            ])
        })
        .publish("cheap");
    }
}

/// The loops that create or query an event for each launch, where a few rounds are enough.
pub fn costly(device: &Device) {
    for ((threads, count), seconds) in THREADS_AND_LAUNCHES.into_iter().zip([2.0, 3.0, 5.0]) {
        let (pool, mutex) = (device.pool(), MutexPool::default());
        paired(threads, seconds, |turns| {
            let loops = Loops { launcher: device.launcher(), count };
            let stream = &loops.launcher.stream;
            let eager = pool.timeline(stream.clone()).unwrap();
            let (pooled, mutex) = (Pooled(&pool, stream), Rival(&mutex, stream));
            let fresh = Rival(&Fresh, stream);
            turns.take(&[
                ("alone", &|| loops.alone()),
                ("eager-poll", &|| loops.poll(&eager)),
                ("pool-poll", &|| loops.poll(&pooled)),
                ("mutex-poll", &|| loops.poll(&mutex)),
                ("fresh-poll", &|| loops.poll(&fresh)),
                ("fresh-wait", &|| loops.wait(&fresh)),
            ])
        })
        .publish("costly");
    }
}
