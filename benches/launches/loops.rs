//! A launch loop on each thread's own stream, with each way of taking an event per launch.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use cudarc::driver::{CudaEvent, result};
use gpu_event_pool::EventPool;
use gpu_event_pool::cuda::Cuda;

use crate::common::gpu::Gpu;
use crate::common::time_threads;
use crate::{Launcher, take_turns};

const IN_FLIGHT: usize = 64;

/// Launches with an event each, and after each launch retires the oldest if it is complete or the
/// window is full.
fn polling<E>(
    (launcher, count): (&Launcher, usize),
    record: impl Fn() -> E,
    is_complete: impl Fn(&E) -> bool,
    synchronize: impl Fn(&E),
    retire: impl Fn(E),
) {
    let mut window = VecDeque::with_capacity(IN_FLIGHT);
    for _ in 0..count {
        launcher.launch();
        window.push_back(record());
        if !is_complete(&window[0]) {
            if window.len() < IN_FLIGHT {
                continue;
            }
            synchronize(&window[0]);
        }
        retire(window.pop_front().unwrap());
    }
    window.into_iter().for_each(retire);
}

// cudarc's own methods also bind the context, which would slow the rivals.
fn record<E: Borrow<CudaEvent>>(event: E, launcher: &Launcher) -> E {
    // SAFETY: both are alive.
    unsafe { result::event::record(event.borrow().cu_event(), launcher.stream.cu_stream()) }
        .unwrap();
    event
}

fn is_complete(event: &CudaEvent) -> bool {
    // SAFETY: the event is alive.
    unsafe { result::event::query(event.cu_event()) }.is_ok()
}

fn synchronize(event: &CudaEvent) {
    event.synchronize().unwrap();
}

pub fn run(gpu: &Gpu, threads: usize) {
    let count = (4096 / threads).max(512);
    let launchers: Vec<_> = (0..threads).map(|_| Launcher::new(gpu)).collect();
    let context = &gpu.context;
    let time = |work: &(dyn Fn(&Launcher) + Sync)| -> Duration {
        time_threads(threads, |index| {
            context.bind_to_thread().unwrap();
            work(&launchers[index]);
            launchers[index].stream.synchronize().unwrap();
        })
    };
    let each_launch = |after: &(dyn Fn(&Launcher) + Sync)| {
        time(&|launcher| {
            for _ in 0..count {
                launcher.launch();
                after(launcher);
            }
        })
    };

    let pool = EventPool::new(Cuda::new(context.clone())).unwrap();
    let fresh = || context.new_event(None).unwrap();
    let mutex = Mutex::new(Vec::new());
    let take = || mutex.lock().unwrap().pop().unwrap_or_else(fresh);
    let give = |event| mutex.lock().unwrap().push(event);

    let fresh_polling = |launcher: &Launcher| {
        polling((launcher, count), || record(fresh(), launcher), is_complete, synchronize, drop);
    };
    let mutex_polling = |launcher: &Launcher| {
        polling((launcher, count), || record(take(), launcher), is_complete, synchronize, give);
    };
    let pool_polling = |launcher: &Launcher| {
        let record = || pool.record(&launcher.stream).unwrap();
        polling(
            (launcher, count),
            record,
            |event| event.is_complete().unwrap(),
            |event| event.synchronize().unwrap(),
            drop,
        );
    };
    let timeline = |launcher: &Launcher| {
        let timeline = pool.timeline(launcher.stream.clone()).unwrap();
        let mut marks = VecDeque::with_capacity(IN_FLIGHT);
        for _ in 0..count {
            launcher.launch();
            marks.push_back(timeline.mark().unwrap());
            if marks.len() == IN_FLIGHT {
                marks[IN_FLIGHT / 2 - 1].synchronize().unwrap();
                assert!(marks.drain(..IN_FLIGHT / 2).all(|mark| mark.is_complete().unwrap()));
            }
        }
    };
    let ring = |launcher: &Launcher| {
        let ring = [(); IN_FLIGHT].map(|()| take());
        for (index, event) in ring.iter().cycle().take(count).enumerate() {
            launcher.launch();
            record(event, launcher);
            if index + 1 >= IN_FLIGHT && (index + 1) % (IN_FLIGHT / 2) == 0 {
                synchronize(&ring[(index + IN_FLIGHT / 2) % IN_FLIGHT]);
            }
        }
        ring.into_iter().for_each(give);
    };
    take_turns(
        "launch",
        threads,
        count,
        &[
            ("alone", &|| each_launch(&|_| {})),
            ("pool-record", &|| {
                each_launch(&|launcher| drop(pool.record(&launcher.stream).unwrap()))
            }),
            ("mutex-record", &|| each_launch(&|launcher| give(record(take(), launcher)))),
            ("timeline", &|| time(&timeline)),
            ("ring", &|| time(&ring)),
            ("pool-polling", &|| time(&pool_polling)),
            ("mutex-polling", &|| time(&mutex_polling)),
            ("fresh-polling", &|| time(&fresh_polling)),
        ],
    );
}
