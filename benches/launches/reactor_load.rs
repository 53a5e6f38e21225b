//! The worst delays that a reactor under load gives.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gpu_event_pool::{EventPool, FnFence, Reactor};

use crate::common::{budget, nanoseconds, on_threads, publish};
use crate::device::Device;

const LIMIT: Duration = Duration::from_secs(20);

/// Counts from before the record, so the device's own queue counts against the reactor.
fn callback_flood(device: &Device) {
    const THREADS: usize = 14;
    /// Only the reactor's thread writes it, and it is read once that thread is joined.
    static WORST: AtomicU64 = AtomicU64::new(0);
    let pool = EventPool::builder(device.backend()).prewarm(16_384).build().unwrap();
    let (reactor, time) = (Reactor::new().unwrap(), budget(2.0));
    let launches = on_threads(THREADS, |_, start| {
        let launcher = device.launcher();
        start.wait();
        let (end, mut launches) = (Instant::now() + time, 0);
        while Instant::now() < end {
            launcher.launch();
            let launched = Instant::now();
            let callback = move |outcome: Result<(), _>| {
                outcome.unwrap();
                WORST.fetch_max(launched.elapsed().as_nanos() as u64, Relaxed);
            };
            reactor.on_complete(pool.record(&launcher.stream).unwrap(), callback).unwrap();
            launches += 1;
        }
        launcher.synchronize();
        launches
    });
    reactor.shutdown(LIMIT).unwrap();
    publish("flood", "worst", THREADS, WORST.load(Relaxed) as f64);
    publish("flood", "rate", THREADS, launches.iter().sum::<u64>() as f64 / time.as_secs_f64());
}

/// One thread makes and drops futures for a stuck fence, while another awaits short work.
fn cancellation_storm(device: &Device) {
    let reactor = Reactor::new().unwrap();
    let (stuck, gate) = device.stuck_events(1);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let time = budget(1.5).min(Duration::from_secs(10));
    let end = Instant::now() + time;
    let (mut worst, mut most_pending) = (Duration::ZERO, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut cancelled = 0u64;
            while Instant::now() < end {
                (0..100).for_each(|_| drop(reactor.wait(stuck[0].clone())));
                cancelled += 100;
            }
            publish("storm", "rate", 1, cancelled as f64 / time.as_secs_f64());
        });
        while Instant::now() < end {
            // Not a kernel, whose stream could share a hardware queue with the shut one.
            let due = Instant::now() + Duration::from_micros(100);
            let fence = FnFence::new(move || Ok(Instant::now() >= due));
            runtime.block_on(reactor.wait(fence)).unwrap();
            worst = worst.max(due.elapsed());
            most_pending = most_pending.max(reactor.stats().pending);
        }
    });
    drop(gate);
    publish("storm", "worst", 1, nanoseconds(worst));
    publish("storm", "most-pending", 1, most_pending as f64);
}

pub fn run(device: &Device) {
    callback_flood(device);
    cancellation_storm(device);
}
