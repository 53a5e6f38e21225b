//! How the pool's time and memory grow with threads, pools and streams, at a usual size and at ten
//! and a hundred times that, and how it answers at its cap. It uses host events.

#[allow(dead_code)]
#[path = "../tests/process/allocator.rs"]
mod allocator;
mod common;

use std::hint::black_box;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use allocator::live_bytes;
use common::{budget, nanoseconds, on_threads, publish, quantile, run_sections};
use gpu_event_pool::host::{Call, Host, HostStream};
use gpu_event_pool::{EventPool, PooledEvent};

type Pool = EventPool<Host>;

const CAP: usize = 64;

fn empty_pool(host: &Host) -> Pool {
    EventPool::builder(host.clone()).prewarm(0).build().unwrap()
}

fn capped_pool(host: &Host) -> Pool {
    EventPool::builder(host.clone()).max_events(CAP).build().unwrap()
}

/// Holds back the stream's later work until the result is dropped.
fn shut(stream: &HostStream) -> mpsc::Sender<()> {
    let (gate, opened) = mpsc::channel();
    stream.launch(move || _ = opened.recv()).unwrap();
    gate
}

fn time(work: impl FnOnce()) -> f64 {
    let begun = Instant::now();
    work();
    nanoseconds(begun.elapsed())
}

/// The median time of one `step`, over 15 runs of `steps`.
fn time_per_step(steps: usize, mut step: impl FnMut(usize)) -> f64 {
    let mut runs = [(); 15].map(|()| time(|| (0..steps).for_each(&mut step)) / steps as f64);
    quantile(&mut runs, 0.5)
}

/// Live threads take turns on one pool, so the times do not depend on the number of cores.
fn threads() {
    for threads in [16, 160, 1600] {
        let (before, pool, turn) = (live_bytes(), empty_pool(&Host::new()), Mutex::new(()));
        let cycle = |_| drop(black_box(pool.acquire().unwrap()));
        let times = on_threads(threads, |_, all| {
            let in_turn = |work: &dyn Fn() -> f64| {
                all.wait();
                let _turn = turn.lock().unwrap();
                work()
            };
            let first = in_turn(&|| time(|| cycle(0)));
            let warm = in_turn(&|| time_per_step(500, cycle));
            all.wait();
            [first, warm]
        });
        for (index, name) in ["first-use-ns", "warm-ns"].into_iter().enumerate() {
            let mut samples = Vec::from_iter(times.iter().map(|times| times[index]));
            publish("threads", name, threads, quantile(&mut samples, 0.5));
        }
        drop(times);
        publish("threads", "events", threads, pool.stats().created as f64);
        publish("threads", "trim-us", threads, time(|| _ = pool.trim().unwrap()) / 1e3);
        publish(
            "threads",
            "bytes-each-after-trim",
            threads,
            (live_bytes() - before) as f64 / threads as f64,
        );
    }
}

/// One thread uses many pools in turn, each with one block of events.
fn pools() {
    for count in [8, 80, 800] {
        on_threads(1, |_, _| {
            let (host, before) = (Host::new(), live_bytes());
            let pools = Vec::from_iter((0..count).map(|_| empty_pool(&host)));
            let lap = |_| pools.iter().for_each(|pool| drop(black_box(pool.acquire().unwrap())));
            publish("pools", "first-use-ns", count, time(|| lap(0)) / count as f64);
            publish("pools", "warm-ns", count, time_per_step(400_000 / count, lap) / count as f64);
            pools.iter().for_each(|pool| _ = pool.trim().unwrap());
            publish(
                "pools",
                "bytes-each-after-trim",
                count,
                (live_bytes() - before) as f64 / count as f64,
            );
        });
    }
}

/// Each stuck stream parks an event, which leaves one free. A healthy stream then parks one at a time.
fn streams() {
    const RECORDS: usize = 5000;
    for count in [10, 100, 1000] {
        let host = Host::new();
        let (pool, healthy) = (empty_pool(&host), host.stream().unwrap());
        let stuck = Vec::from_iter((0..count).map(|_| host.stream().unwrap()));
        let _gates = Vec::from_iter(stuck.iter().map(|stream| shut(stream)));
        stuck.iter().for_each(|stream| drop(pool.record(stream).unwrap()));
        let spare = pool.acquire_many(pool.stats().idle - 1).unwrap();
        let (queries, bytes) = (host.calls(Call::Query), live_bytes());
        let record = |_| {
            let _gate = shut(&healthy);
            let mut event = None;
            let acquiring = time(|| event = Some(pool.acquire().unwrap()));
            event.unwrap().record(&healthy).unwrap();
            acquiring
        };
        let acquiring: f64 =
            (0..RECORDS).map(record).inspect(|_| healthy.synchronize().unwrap()).sum();
        let queries = host.calls(Call::Query) - queries;
        publish("streams", "acquire-ns", count, acquiring / RECORDS as f64);
        publish("streams", "queries-each-record", count, queries as f64 / RECORDS as f64);
        publish("streams", "events", count, (pool.stats().total - spare.len()) as f64);
        publish(
            "streams",
            "bytes-added-each",
            count,
            live_bytes().saturating_sub(bytes) as f64 / count as f64,
        );
    }
}

/// Each thread repeats `call`, which gives its time and whether it was served.
fn contend(group: &str, threads: usize, call: impl Fn(usize) -> (f64, bool) + Sync) {
    let runs = on_threads(threads, |index, start| {
        start.wait();
        let begun = Instant::now();
        Vec::from_iter(std::iter::from_fn(|| (begun.elapsed() < budget(1.0)).then(|| call(index))))
    });
    let wins = || runs.iter().map(|run| run.iter().filter(|(_, was_served)| *was_served).count());
    let mut times = Vec::from_iter(runs.iter().flatten().map(|(time, _)| time / 1e3));
    publish(group, "served", threads, wins().sum::<usize>() as f64);
    publish(group, "refused", threads, (times.len() - wins().sum::<usize>()) as f64);
    publish(group, "served-unluckiest", threads, wins().min().unwrap() as f64);
    for (name, fraction) in [("p50-us", 0.5), ("p99.9-us", 0.999), ("worst-us", 1.0)] {
        publish(group, name, threads, quantile(&mut times, fraction));
    }
}

fn timed<T>(ask: impl FnOnce() -> Option<T>, on_success: impl FnOnce(T)) -> (f64, bool) {
    let mut answer = None;
    let time = time(|| answer = ask());
    (time, answer.map(on_success).is_some())
}

fn batches() {
    for threads in [4, 16] {
        let pool = capped_pool(&Host::new());
        contend("batches", threads, |_| timed(|| pool.acquire_many(48).ok(), drop));
    }
}

/// Eight threads park events behind short work, and so keep the pool at its cap.
fn parked(group: &str, ask: impl Fn(&Pool) -> Option<PooledEvent<Host>> + Sync) {
    let host = Host::new();
    let (pool, streams) = (capped_pool(&host), [(); 8].map(|()| host.stream().unwrap()));
    contend(group, streams.len(), |index| {
        let park = |mut event: PooledEvent<Host>| {
            streams[index].launch(|| std::thread::sleep(Duration::from_micros(100))).unwrap();
            event.record(&streams[index]).unwrap();
        };
        timed(|| ask(&pool), park)
    });
}

fn main() {
    run_sections(&[
        ("threads", &threads),
        ("pools", &pools),
        ("streams", &streams),
        ("batches", &batches),
        ("retrying", &|| parked("retrying", |pool| pool.acquire().ok())),
        ("waiting", &|| parked("waiting", |pool| pool.acquire_timeout(Duration::MAX).unwrap())),
    ]);
}
