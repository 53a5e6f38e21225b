//! A tokio server that uploads, computes and downloads each request on three CUDA streams.
//!
//! Some requests time out while the device is still using their buffers, and no code here guards
//! against that: `used_on` and `Tracked` do. Every answer that arrives is checked.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Parser;
use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, PinnedHostSlice};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{EventPool, Reactor, SizedRecycler, Timeline, Tracked, wait_for_cleanup};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CLIENTS: usize = 32;
const PINNED_BYTES: usize = 32 << 20;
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
    upload: Timeline<Cuda>,
    compute: Timeline<Cuda>,
    download: Timeline<Cuda>,
    kernel: CudaFunction,
    staging: SizedRecycler<PinnedHostSlice<u32>>,
    timers: EventPool<Cuda>,
    reactor: Reactor,
}

impl Server {
    fn new() -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: `Tracked` orders the device's buffers, and `used_on` protects the pinned ones.
        unsafe { context.disable_event_tracking() };
        let pool = EventPool::new(Cuda::new(context.clone()))?;
        let timeline = || -> Result<_> { Ok(pool.lazy_timeline(context.new_stream()?)?) };
        Ok(Self {
            upload: timeline()?,
            compute: timeline()?,
            download: timeline()?,
            kernel: context.load_module(Ptx::from_src(KERNEL))?.load_function("answer")?,
            timers: EventPool::builder(Cuda::new(context.clone())).timing(true).build()?,
            reactor: Reactor::new()?,
            staging: SizedRecycler::new(PINNED_BYTES, move |bytes| {
                // SAFETY: a request reads only the part that it has written.
                Ok(unsafe { context.alloc_pinned_with_flags(bytes.div_ceil(4), 0) }?)
            }),
        })
    }

    /// Gives the answer and the kernel's time. The future may be dropped at any `await`.
    async fn serve(&self, input: &[u32], stall: Duration) -> Result<(Vec<u32>, Duration)> {
        let Self { upload, compute, download, .. } = self;

        // While the budget is spent, this waits without blocking the executor.
        let mut buffer = self.staging.take_async(size_of_val(input), &self.reactor).await?;
        // However the buffer is dropped from here on, nobody else gets it while these streams use it.
        buffer.used_on(upload);
        buffer.used_on(download);
        let pinned = &mut buffer.as_mut_slice()?[..input.len()];
        pinned.copy_from_slice(input);

        // SAFETY: the upload fills the slice before anything reads it.
        let mut values = Tracked::new(unsafe { upload.stream().alloc(input.len()) }?, upload);
        upload.stream().memcpy_htod(&*pinned, values.write(upload)?)?;

        // Each `write` and `read` makes its stream wait for the last one's use.
        let (on_compute, mut timer) = (values.write(compute)?, self.timers.timer()?);
        timer.start(compute.stream())?;
        self.launch(on_compute, stall)?;
        timer.stop(compute.stream())?;

        download.stream().memcpy_dtoh(values.read(download)?, pinned)?;
        self.reactor.wait(download.mark()?).await?;
        Ok((pinned.to_vec(), timer.elapsed()?))
    }

    fn launch(&self, values: &mut CudaSlice<u32>, stall: Duration) -> Result<()> {
        let (len, stall) = (values.len() as u32, stall.as_nanos() as u64);
        let mut launch = self.compute.stream().launch_builder(&self.kernel);
        // SAFETY: the arguments match the kernel, which stays within `len`.
        unsafe {
            launch.arg(values).arg(&len).arg(&stall).launch(LaunchConfig::for_num_elems(len))
        }?;
        Ok(())
    }

    /// Returns once the device is done with every buffer, and the crate's threads are joined.
    fn shutdown(self) -> Result<()> {
        let Self { upload, compute, download, staging, timers, reactor, .. } = self;
        reactor.shutdown(SHUTDOWN_LIMIT)?;
        drop((staging, upload, compute, download));
        if !wait_for_cleanup(SHUTDOWN_LIMIT) {
            return Err("the device is still busy".into());
        }
        Ok(timers.close()?)
    }
}

#[derive(Default)]
struct Tally {
    correct: u32,
    wrong: u32,
    timed_out: u32,
    kernel_time: Duration,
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
        let (answer, kernel_time) = reply?;
        tally.kernel_time += kernel_time;
        if answer.into_iter().eq(input.iter().map(|x| x.wrapping_mul(3).wrapping_add(1))) {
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

// One thread submits, so no other request's kernel gets between a timer's start and its stop.
#[tokio::main(flavor = "current_thread")]
async fn run_clients(server: &Arc<Server>, requests: u32) -> Result<Tally> {
    let clients: JoinSet<_> = (0..CLIENTS as u32)
        .map(|first| client(server.clone(), (first..requests).step_by(CLIENTS)))
        .collect();
    let mut total = Tally::default();
    for tally in clients.join_all().await {
        let Tally { correct, wrong, timed_out, kernel_time } = tally?;
        total.correct += correct;
        total.wrong += wrong;
        total.timed_out += timed_out;
        total.kernel_time += kernel_time;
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
    let Tally { correct, wrong, timed_out, kernel_time } = run_clients(&server, requests)?;
    let seconds = begun.elapsed().as_secs_f64();
    println!(
        "{requests} requests in {seconds:.2} s: {correct} correct, {wrong} wrong, {timed_out} timed out"
    );
    println!("mean kernel time: {:.1?}", kernel_time / (correct + wrong).max(1));

    Arc::into_inner(server).ok_or("a client is still running")?.shutdown()?;
    println!("shut down cleanly");
    if wrong == 0 { Ok(()) } else { Err("some answers were wrong".into()) }
}

fn main() -> ExitCode {
    let outcome = run(Options::parse()).inspect_err(|error| eprintln!("error: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
