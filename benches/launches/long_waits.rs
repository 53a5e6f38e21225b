//! The CPU that goes on waits which do not end, measured over each wait's second second.

use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

use gpu_event_pool::host::Host;
use gpu_event_pool::{EventPool, Reactor, Recycler, wait_for_cleanup};

use crate::common::publish;
use crate::cpu_time::CpuClock;
use crate::device::Device;
use crate::ways_to_wait::{CALLBACK, TAKE, WAIT_TIMEOUT, Waiter};

const SECOND: Duration = Duration::from_secs(1);
const SHARED_EVENTS: usize = 250;

fn settled_percent(clock: CpuClock) -> f64 {
    sleep(SECOND);
    clock.percent_during(|| sleep(SECOND))
}

fn idle() {
    let reactor = Reactor::new().unwrap();
    let clock = CpuClock::of_reactor(&reactor);
    sleep(SECOND / 4);
    let process = CpuClock::PROCESS.percent_during(|| {
        publish("reactor-cpu", "idle", 0, clock.percent_during(|| sleep(SECOND)));
    });
    publish("old-wait-cpu", "idle", 0, process);
}

fn one_long_kernel(device: &Device) {
    let (waiter, launcher) = (Waiter::new(device), device.launcher());
    for (name, wait) in [CALLBACK, WAIT_TIMEOUT, TAKE] {
        launcher.launch_for(2 * SECOND + SECOND / 20);
        std::thread::scope(|scope| {
            scope.spawn(|| wait(&waiter, &launcher.stream));
            publish("old-wait-cpu", name, 1, settled_percent(CpuClock::PROCESS));
        });
    }
}

fn stuck_fences(device: &Device) {
    const FENCES: usize = 100_000;
    let reactor = Reactor::new().unwrap();
    let clock = CpuClock::of_reactor(&reactor);

    let host = Host::new();
    let (stream, pool) = (host.stream().unwrap(), EventPool::new(host).unwrap());
    let (gate, opened) = mpsc::channel::<()>();
    stream.launch(move || _ = opened.recv()).unwrap();
    let waits: Vec<_> = (0..FENCES).map(|_| reactor.wait(pool.record(&stream).unwrap())).collect();
    publish("reactor-cpu", "host", FENCES, settled_percent(clock));
    drop((gate, waits));

    let (events, gate) = device.stuck_events(SHARED_EVENTS);
    let waits: Vec<_> =
        events.iter().cycle().take(FENCES).map(|event| reactor.wait(event.clone())).collect();
    publish("reactor-cpu", "cuda", FENCES, settled_percent(clock));
    drop((gate, waits));
}

/// Values that outlive their recycler go to the cleanup thread.
fn stuck_values(device: &Device) {
    const VALUES: usize = 2000;
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count() as f64;
    assert!(wait_for_cleanup(10 * SECOND));
    let (events, gate) = device.stuck_events(SHARED_EVENTS);
    let recycler = Recycler::new(VALUES, || Ok(0u8));
    let values: Vec<_> = (0..VALUES).map(|_| recycler.take().unwrap()).collect();
    drop(recycler);
    let before = threads();
    for (value, event) in values.into_iter().zip(events.iter().cycle()) {
        value.release_after(event.clone());
    }
    publish("cleanup", "cpu", VALUES, settled_percent(CpuClock::PROCESS));
    publish("cleanup", "threads", VALUES, threads() - before);
    drop(gate);
    assert!(wait_for_cleanup(10 * SECOND));
}

pub fn run(device: &Device) {
    idle();
    one_long_kernel(device);
    stuck_fences(device);
    stuck_values(device);
}
