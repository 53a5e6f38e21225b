//! The reactor against `cuLaunchHostFunc`, and the CPU that it uses while it waits.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cudarc::driver::result;
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{EventPool, Reactor};

use crate::common::gpu::Gpu;
use crate::common::{nanoseconds, quantile};
use crate::{Launcher, take_turns};

static CALLS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count_call(_: *mut c_void) {
    CALLS.fetch_add(1, Relaxed);
}

/// The time from the first of `count` launches to the last of their callbacks.
fn burst(count: usize, launch: &dyn Fn()) -> Duration {
    let (target, begun) = (CALLS.load(Relaxed) + count, Instant::now());
    (0..count).for_each(|_| launch());
    while CALLS.load(Relaxed) < target {
        std::hint::spin_loop();
    }
    begun.elapsed()
}

/// The median time from a launch to its callback, when each launch follows the last callback.
fn latency(launch: &dyn Fn()) -> Duration {
    let mut samples: Vec<_> = (0..300).map(|_| nanoseconds(burst(1, launch))).collect();
    Duration::from_nanos(quantile(&mut samples, 0.5) as u64)
}

pub fn run(gpu: &Gpu) {
    const COUNT: usize = 2000;
    let launcher = Launcher::new(gpu);
    let pool = EventPool::new(Cuda::new(gpu.context.clone())).unwrap();
    let reactor = Reactor::new().unwrap();
    let ours = || {
        launcher.launch();
        let callback =
            |outcome: Result<_, _>| outcome.map(|()| count_call(std::ptr::null_mut())).unwrap();
        reactor.on_complete(pool.record(&launcher.stream).unwrap(), callback).unwrap();
    };
    let driver = || {
        launcher.launch();
        let stream = launcher.stream.cu_stream();
        // SAFETY: the stream is alive, and the function ignores its argument.
        unsafe { result::stream::launch_host_function(stream, count_call, std::ptr::null_mut()) }
            .unwrap();
    };
    take_turns(
        "callback-rate",
        1,
        COUNT,
        &[("reactor", &|| burst(COUNT, &ours)), ("host-func", &|| burst(COUNT, &driver))],
    );
    take_turns(
        "callback-latency",
        1,
        1,
        &[("reactor", &|| latency(&ours)), ("host-func", &|| latency(&driver))],
    );
    #[cfg(target_os = "linux")]
    cpu::run(gpu, &pool, &reactor);
}

#[cfg(target_os = "linux")]
mod cpu {
    use std::sync::{Arc, mpsc};

    use gpu_event_pool::host::Host;

    use super::*;
    use crate::common::publish;

    const FENCES: usize = 100_000;

    /// The reactor thread's share of a core over two seconds, in percent, once it has settled.
    fn share(name: &str, fences: usize) {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let task =
            { tasks }.find(|task| read(task.join("comm")).trim() == "gpu-event-react").unwrap();
        let busy =
            || read(task.join("schedstat")).split(' ').next().unwrap().parse::<f64>().unwrap();
        std::thread::sleep(Duration::from_millis(300));
        let (before, begun) = (busy(), Instant::now());
        std::thread::sleep(Duration::from_secs(2));
        publish(
            "reactor-cpu",
            name,
            fences,
            100.0 * (busy() - before) / nanoseconds(begun.elapsed()),
        );
    }

    pub fn run(gpu: &Gpu, pool: &EventPool<Cuda>, reactor: &Reactor) {
        share("idle", 0);

        let host = Host::new();
        let (stream, host_pool) = (host.stream().unwrap(), EventPool::new(host).unwrap());
        let (open, opened) = mpsc::channel::<()>();
        stream.launch(move || _ = opened.recv()).unwrap();
        let waits: Vec<_> =
            (0..FENCES).map(|_| reactor.wait(host_pool.record(&stream).unwrap())).collect();
        share("host", FENCES);
        drop((open, waits));

        // A shut CUDA stream accepts only so many records, so the fences share 250 events.
        let (stream, flag) = (gpu.context.new_stream().unwrap(), gpu.word());
        gpu.spin_until_set(&stream, flag);
        let events: Vec<_> = (0..250).map(|_| Arc::new(pool.record(&stream).unwrap())).collect();
        let _waits: Vec<_> =
            events.iter().cycle().take(FENCES).map(|event| reactor.wait(event.clone())).collect();
        share("cuda", FENCES);
        flag.store(1, Relaxed);
        stream.synchronize().unwrap();
    }
}
