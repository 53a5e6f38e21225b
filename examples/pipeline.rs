//! A tokio server that uploads, computes and downloads each request on three CUDA streams.
//!
//! Some requests time out while the device is still using their slices, and no code here guards against
//! that: the slices do. Every answer that arrives is checked. In a package of your own, it needs:
//!
//! ```toml
//! [dependencies]
//! gpu-event-pool = { git = "<this repository's URL>" }
//! # `nvrtc` brings `Ptx` and `load_module`. Loading PTX text needs no toolkit.
//! cudarc = { version = "0.19", default-features = false, features = ["nvrtc"] }
//! tokio = { version = "1", features = ["rt-multi-thread", "macros", "time"] }
//! clap = { version = "4", features = ["derive"] }
//! fastrand = "2"
//! ```

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Parser;
use cudarc::driver::{CudaContext, CudaFunction, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Allocator, EventPool, MemoryPool, Reactor, Timeline, wait_for_cleanup};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CLIENTS: usize = 32;
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(10);

/// Stalls for a time, then turns each `x` into `3x + 1`. The driver compiles PTX without a toolkit.
const KERNEL: &str = r"
.version 7.0
.target sm_52
.address_size 64
.visible .entry answer(.param .u64 values, .param .u32 len, .param .u64 nanoseconds) {
    .reg .b64 %address, %end, %now; .reg .b32 %block, %size, %index, %len, %x; .reg .pred %p;
    ld.param.u64 %address, [values];
    ld.param.u32 %len, [len];
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
stall:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %p, %now, %end;
    @%p bra stall;
    mov.u32 %block, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %index, %tid.x;
    mad.lo.u32 %index, %block, %size, %index;
    setp.ge.u32 %p, %index, %len;
    @%p ret;
    mad.wide.u32 %address, %index, 4, %address;
    ld.global.u32 %x, [%address];
    mad.lo.u32 %x, %x, 3, 1;
    st.global.u32 [%address], %x;
    ret;
}";

struct Server {
    /// Its stream does the uploads.
    allocator: Allocator<Cuda>,
    compute: Timeline<Cuda>,
    download: Timeline<Cuda>,
    kernel: CudaFunction,
    reactor: Reactor,
}

impl Server {
    fn new() -> Result<Self> {
        let context = CudaContext::new(0)?;
        let pool = EventPool::new(Cuda::new(context.clone()))?;
        Ok(Self {
            allocator: MemoryPool::new(&pool)?.allocator(context.new_stream()?)?,
            compute: pool.lazy_timeline(context.new_stream()?)?,
            download: pool.lazy_timeline(context.new_stream()?)?,
            kernel: context.load_module(Ptx::from_src(KERNEL))?.load_function("answer")?,
            reactor: Reactor::new()?,
        })
    }

    /// The future may be dropped at any `await`. Each step waits on the device for the one before it.
    async fn serve(&self, input: &[u32], stall: Duration) -> Result<Vec<u32>> {
        let mut host = self.allocator.pinned_from(input)?;
        let mut values = self.allocator.clone_htod(&host)?;
        {
            let (len, stall) = (input.len() as u32, stall.as_nanos() as u64);
            let mut launch = self.compute.stream().launch_builder(&self.kernel);
            launch.arg(values.write(&self.compute)?).arg(&len).arg(&stall);
            // SAFETY: the arguments match the kernel, which stays within `len`.
            unsafe { launch.launch(LaunchConfig::for_num_elems(len)) }?;
        }
        self.download.stream().memcpy_dtoh(&values, &mut host)?;
        self.reactor.wait(host.fence()?).await?;
        Ok(host.as_slice()?.to_vec())
    }

    /// Returns once the device is done with every slice, and the crate's threads are joined.
    fn shutdown(self) -> Result<()> {
        let Self { allocator, compute, download, reactor, .. } = self;
        reactor.shutdown(SHUTDOWN_LIMIT)?;
        drop((allocator, compute, download));
        if wait_for_cleanup(SHUTDOWN_LIMIT) {
            Ok(())
        } else {
            Err("the device is still busy".into())
        }
    }
}

#[derive(Default)]
struct Tally {
    correct: u32,
    wrong: u32,
    timed_out: u32,
}

/// Sends its requests one after another. A few are slow, and some are too impatient for those.
async fn client(server: Arc<Server>, ids: impl Iterator<Item = u32>) -> Result<Tally> {
    let mut tally = Tally::default();
    for id in ids {
        let mut random = fastrand::Rng::with_seed(id.into());
        let (first, len) = (random.u32(..), random.u32(1..=16_384));
        let input: Vec<_> = (0..len).map(|index| first.wrapping_add(index)).collect();
        let stall = Duration::from_millis(if id % 200 == 0 { 5 } else { 0 });
        let patience = Duration::from_millis(if id % 5 == 0 { 2 } else { 10_000 });

        let Ok(reply) = tokio::time::timeout(patience, server.serve(&input, stall)).await else {
            tally.timed_out += 1;
            continue;
        };
        if reply?.into_iter().eq(input.iter().map(|x| x.wrapping_mul(3).wrapping_add(1))) {
            tally.correct += 1;
        } else {
            tally.wrong += 1;
        }
    }
    Ok(tally)
}

/// Serves requests on a GPU while timeouts fire, and checks every answer.
#[derive(Parser)]
struct Options {
    /// How many requests the clients send in all
    #[arg(long, default_value_t = 20_000)]
    requests: u32,
}

#[tokio::main(worker_threads = 4)]
async fn run_clients(server: &Arc<Server>, requests: u32) -> Result<Tally> {
    let clients: JoinSet<_> = (0..CLIENTS as u32)
        .map(|first| client(server.clone(), (first..requests).step_by(CLIENTS)))
        .collect();
    let mut total = Tally::default();
    for tally in clients.join_all().await {
        let Tally { correct, wrong, timed_out } = tally?;
        total.correct += correct;
        total.wrong += wrong;
        total.timed_out += timed_out;
    }
    Ok(total)
}

fn run(Options { requests }: Options) -> Result<()> {
    if !Cuda::is_available() {
        return Err(
            "this needs an NVIDIA GPU; docs/guide.md shows the same ideas on the host".into()
        );
    }
    let (server, begun) = (Arc::new(Server::new()?), Instant::now());
    let Tally { correct, wrong, timed_out } = run_clients(&server, requests)?;
    let seconds = begun.elapsed().as_secs_f64();
    println!(
        "{requests} requests in {seconds:.2} s: {correct} correct, {wrong} wrong, {timed_out} timed out"
    );

    Arc::into_inner(server).ok_or("a client is still running")?.shutdown()?;
    println!("shut down cleanly");
    if wrong == 0 { Ok(()) } else { Err("some answers were wrong".into()) }
}

fn main() -> ExitCode {
    let outcome = run(Options::parse()).inspect_err(|error| eprintln!("error: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
