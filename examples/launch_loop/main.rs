//! A launch loop on several threads, with an event for each launch: first fresh ones, then pooled.

#[cfg(feature = "cuda")]
mod on_cuda;
mod on_host;
mod options;

use std::collections::VecDeque;
use std::process::ExitCode;
use std::time::Instant;

use gpu_event_pool::{Backend, EventPool};
use options::{BackendChoice, Options};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const IN_FLIGHT: usize = 64;
/// Each launch adds its number to every one of this many sums.
const SUMS: usize = 256;

/// One thread's stream and the sums that it works on.
trait Worker: Send {
    type Backend: Backend;
    type FreshEvent;

    fn stream(&self) -> &<Self::Backend as Backend>::Stream;
    fn launch(&mut self, number: u64) -> Result<()>;
    /// Creates and records an event that no shared pool supplies.
    fn record_fresh(&self) -> Result<Self::FreshEvent>;
    fn synchronize_fresh(event: &Self::FreshEvent) -> Result<()>;
    fn sums(&self) -> Result<Vec<u64>>;
}

/// Launches with at most `IN_FLIGHT` events outstanding, then checks the result.
fn launch_loop<W: Worker, E>(
    mut worker: W,
    launches: u64,
    record: impl Fn(&W) -> Result<E>,
    synchronize: impl Fn(&E) -> Result<()>,
) -> Result<()> {
    let mut events = VecDeque::new();
    for number in 1..=launches {
        worker.launch(number)?;
        events.push_back(record(&worker)?);
        if events.len() == IN_FLIGHT {
            // The stream runs in order, so one wait retires half the window.
            synchronize(&events[IN_FLIGHT / 2 - 1])?;
            events.drain(..IN_FLIGHT / 2);
        }
    }
    events.back().map_or(Ok(()), synchronize)?;
    let expected = launches * (launches + 1) / 2;
    match worker.sums()?.into_iter().find(|&sum| sum != expected) {
        Some(sum) => Err(format!("wrong result: {sum} instead of {expected}").into()),
        None => Ok(()),
    }
}

fn launches_per_second<W: Worker>(
    options: &Options,
    new_worker: impl Fn() -> Result<W>,
    run: impl Fn(W) -> Result<()> + Sync,
) -> Result<f64> {
    let workers = (0..options.threads).map(|_| new_worker()).collect::<Result<Vec<_>>>()?;
    let begun = Instant::now();
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            workers.into_iter().map(|worker| scope.spawn(|| run(worker))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?)
    })?;
    Ok((options.threads * options.launches) as f64 / begun.elapsed().as_secs_f64())
}

fn compare<W: Worker>(
    options: &Options,
    backend: W::Backend,
    new_worker: impl Fn() -> Result<W>,
) -> Result<()> {
    let Options { threads, launches, .. } = *options;
    println!("{threads} threads, {launches} launches each");
    let pool = EventPool::new(backend)?;
    let fresh = launches_per_second(options, &new_worker, |worker| {
        launch_loop(worker, launches, W::record_fresh, W::synchronize_fresh)
    })?;
    println!("fresh events:  {fresh:>10.0} launches/s");
    let pooled = launches_per_second(options, &new_worker, |worker| {
        launch_loop(
            worker,
            launches,
            |worker| Ok(pool.record(worker.stream())?),
            |event| Ok(event.synchronize()?),
        )
    })?;
    let created = pool.stats().created;
    println!(
        "pooled events: {pooled:>10.0} launches/s ({:.2}x, {created} events created)",
        pooled / fresh
    );
    println!("results checked: correct");
    Ok(pool.close()?)
}

fn run(options: &Options) -> Result<()> {
    #[cfg(feature = "cuda")]
    if options.backend != BackendChoice::Host && gpu_event_pool::cuda::Cuda::is_available() {
        return on_cuda::run(options);
    }
    if options.backend == BackendChoice::Cuda {
        return Err(
            "CUDA needs the `cuda` feature, an NVIDIA driver and a GPU; try --backend host".into(),
        );
    }
    on_host::run(options)
}

fn main() -> ExitCode {
    let outcome = match Options::parse(std::env::args_os().skip(1)) {
        Ok(Some(options)) => run(&options),
        Ok(None) => {
            println!("{}", options::USAGE);
            Ok(())
        }
        Err(problem) => Err(format!("{problem}\n\n{}", options::USAGE).into()),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
