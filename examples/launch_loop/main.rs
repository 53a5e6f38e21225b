//! A launch loop on several threads: first alone, then with every launch tracked by a fresh event,
//! a pooled event and a lazy mark.
//!
//! On a GPU it prints their speeds. With none it counts the calls that each would make to a driver.

#[cfg(feature = "cuda")]
mod on_cuda;
mod on_host;
mod worker;

use std::collections::VecDeque;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum, value_parser};
use gpu_event_pool::EventPool;
use worker::{Calls, Device, Result, Worker};

const IN_FLIGHT: usize = 64;

/// Compares ways of tracking every launch in a loop.
#[derive(Parser)]
struct Options {
    /// `auto` is CUDA if there is a GPU, and otherwise the host
    #[arg(long, value_enum, default_value = "auto")]
    backend: BackendChoice,
    /// Launching threads, each with its own stream
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u64).range(1..=256))]
    threads: u64,
    /// Launches for each thread
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    launches: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum BackendChoice {
    Auto,
    Cuda,
    Host,
}

/// Launches with a fence for each launch, and at most `IN_FLIGHT` of them outstanding.
fn tracked_loop<W: Worker, F>(
    worker: &mut W,
    launches: u64,
    record: impl Fn(&W) -> Result<F>,
    synchronize: impl Fn(&F) -> Result<()>,
) -> Result<()> {
    let mut fences = VecDeque::new();
    for number in 1..=launches {
        worker.launch(number)?;
        fences.push_back(record(worker)?);
        if fences.len() == IN_FLIGHT {
            // The stream runs in order, so one wait retires half the window.
            synchronize(&fences[IN_FLIGHT / 2 - 1])?;
            fences.drain(..IN_FLIGHT / 2);
        }
    }
    fences.back().map_or(Ok(()), synchronize)
}

fn untracked_loop(worker: &mut impl Worker, launches: u64) -> Result<()> {
    for number in 1..=launches {
        worker.launch(number)?;
    }
    worker.synchronize()
}

/// Runs a loop on each thread, checks what its launches computed, and gives the rate of them all.
fn launches_per_second<D: Device>(
    options: &Options,
    device: &D,
    run: impl Fn(&mut D::Worker) -> Result<()> + Sync,
) -> Result<f64> {
    let mut workers = (0..options.threads).map(|_| device.worker()).collect::<Result<Vec<_>>>()?;
    let begun = Instant::now();
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            workers.iter_mut().map(|worker| scope.spawn(|| run(worker))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?)
    })?;
    let rate = (options.threads * options.launches) as f64 / begun.elapsed().as_secs_f64();

    let expected = options.launches * (options.launches + 1) / 2;
    for worker in workers {
        if let Some(sum) = worker.sums()?.into_iter().find(|&sum| sum != expected) {
            return Err(format!("wrong result: {sum} instead of {expected}").into());
        }
    }
    Ok(rate)
}

fn compare<D: Device>(options: &Options, device: &D) -> Result<()> {
    let Options { threads, launches, .. } = *options;
    println!("back end: {}", device.name()?);
    println!(
        "{threads} threads, {launches} launches each, and a wait for one in {}",
        IN_FLIGHT / 2
    );

    let alone = || launches_per_second(options, device, |worker| untracked_loop(worker, launches));
    // The first run only warms up, so that the baseline does not pay for that.
    let alone = alone().and_then(|_| alone())?;
    let report = |name: &str, rate: f64| match device.take_calls() {
        Some(Calls { creates, records, waits }) => {
            let [records, waits] = [records, waits].map(|n| n as f64 / (threads * launches) as f64);
            let each = format!("{records:.3} records and {waits:.3} waits for each launch");
            println!("{name:<14} {creates:>8} events created, {each}");
        }
        None => println!("{name:<14} {rate:>10.0} launches/s ({:.2}x the time)", alone / rate),
    };
    report("no tracking:", alone);

    let fresh = launches_per_second(options, device, |worker| {
        tracked_loop(worker, launches, Worker::record_fresh, D::Worker::synchronize_fresh)
    })?;
    report("fresh events:", fresh);

    let pool = EventPool::new(device.backend())?;
    let pooled = launches_per_second(options, device, |worker| {
        let record = |worker: &D::Worker| Ok(pool.record(worker.stream())?);
        tracked_loop(worker, launches, record, |event| Ok(event.synchronize()?))
    })?;
    pool.close()?;
    report("pooled events:", pooled);

    let pool = EventPool::new(device.backend())?;
    let lazy = launches_per_second(options, device, |worker| {
        let timeline = pool.lazy_timeline(worker.stream().clone())?;
        tracked_loop(worker, launches, |_| Ok(timeline.mark()?), |mark| Ok(mark.synchronize()?))
    })?;
    pool.close()?;
    report("lazy marks:", lazy);

    println!("results checked: correct");
    Ok(())
}

fn run(options: &Options) -> Result<()> {
    #[cfg(feature = "cuda")]
    if options.backend != BackendChoice::Host && gpu_event_pool::cuda::Cuda::is_available() {
        return compare(options, &on_cuda::Gpu::open()?);
    }
    if options.backend == BackendChoice::Cuda {
        return Err(
            "CUDA needs the `cuda` feature, an NVIDIA driver and a GPU; try --backend host".into(),
        );
    }
    compare(options, &on_host::Cpu::default())
}

fn main() -> ExitCode {
    let outcome = run(&Options::parse()).inspect_err(|error| eprintln!("error: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
