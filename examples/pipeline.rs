//! Uploads, computes and downloads on three CUDA streams, with recycled pinned buffers and async
//! completion. It checks every output value, and times a version that synchronizes at each step.

use std::collections::VecDeque;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, PinnedHostSlice};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Completion, EventPool, Reactor, Recycled, Recycler};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CHUNKS: u32 = 400;
const CHUNK_LEN: usize = 1 << 18;
/// Chunks in flight, and so buffers of each kind.
const DEPTH: usize = 4;
/// The kernel takes this many steps of `x * 3 + 1` from each value, which gives the device about as
/// much to do as the host. Overlap gains nothing when one side dominates.
const STEPS: u32 = 16_000;

/// In PTX, which the driver compiles without a toolkit.
const KERNEL: &str = r"
.version 7.0
.target sm_52
.address_size 64
.visible .entry iterate(.param .u64 values, .param .u32 steps) {
    .reg .b64 %address; .reg .b32 %block, %size, %index, %x, %steps; .reg .pred %more;
    ld.param.u64 %address, [values];
    ld.param.u32 %steps, [steps];
    mov.u32 %block, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %index, %tid.x;
    mad.lo.u32 %index, %block, %size, %index;
    mad.wide.u32 %address, %index, 4, %address;
    ld.global.u32 %x, [%address];
step:
    mad.lo.u32 %x, %x, 3, 1;
    sub.u32 %steps, %steps, 1;
    setp.ne.u32 %more, %steps, 0;
    @%more bra step;
    st.global.u32 [%address], %x;
    ret;
}";

fn inputs(chunk: u32) -> impl Iterator<Item = u32> {
    chunk * CHUNK_LEN as u32..(chunk + 1) * CHUNK_LEN as u32
}

fn fill(chunk: u32, values: &mut [u32]) {
    values.iter_mut().zip(inputs(chunk)).for_each(|(value, input)| *value = input);
}

fn check(chunk: u32, values: &[u32]) -> Result<()> {
    let scale = 3u32.wrapping_pow(STEPS);
    let offset = (0..STEPS).fold(0u32, |x, _| x.wrapping_mul(3).wrapping_add(1));
    let expected = inputs(chunk).map(|input| input.wrapping_mul(scale).wrapping_add(offset));
    match values.iter().zip(expected).filter(|&(&value, expected)| value != expected).count() {
        0 => Ok(()),
        wrong => Err(format!("chunk {chunk} has {wrong} wrong values").into()),
    }
}

struct Pipeline {
    upload: Arc<CudaStream>,
    compute: Arc<CudaStream>,
    download: Arc<CudaStream>,
    kernel: CudaFunction,
    pool: EventPool<Cuda>,
    reactor: Reactor,
    inputs: Recycler<PinnedHostSlice<u32>>,
    scratch: Recycler<CudaSlice<u32>>,
    outputs: Recycler<PinnedHostSlice<u32>>,
}

impl Pipeline {
    fn new() -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: we order the streams ourselves, and fence every buffer before it is reused.
        unsafe { context.disable_event_tracking() };
        let pinned = || {
            let context = context.clone();
            Recycler::new(DEPTH, move || {
                // SAFETY: each buffer is written in full before it is read.
                Ok(unsafe { context.alloc_pinned_with_flags(CHUNK_LEN, 0) }?)
            })
        };
        let upload = context.new_stream()?;
        let allocator = upload.clone();
        Ok(Self {
            upload,
            compute: context.new_stream()?,
            download: context.new_stream()?,
            kernel: context.load_module(Ptx::from_src(KERNEL))?.load_function("iterate")?,
            pool: EventPool::new(Cuda::new(context.clone()))?,
            reactor: Reactor::new()?,
            inputs: pinned(),
            scratch: Recycler::new(DEPTH, move || Ok(allocator.alloc_zeros(CHUNK_LEN)?)),
            outputs: pinned(),
        })
    }

    fn launch(&self, values: &mut CudaSlice<u32>) -> Result<()> {
        let shape = LaunchConfig::for_num_elems(CHUNK_LEN as u32);
        // SAFETY: the arguments match the kernel, and there is one value for each thread.
        unsafe { self.compute.launch_builder(&self.kernel).arg(values).arg(&STEPS).launch(shape) }?;
        Ok(())
    }

    /// Queues one chunk's three steps. The output is ready when the future resolves.
    fn submit(&self, chunk: u32) -> Result<(Completion, Recycled<PinnedHostSlice<u32>>)> {
        let (mut input, mut values, mut output) =
            (self.inputs.take()?, self.scratch.take()?, self.outputs.take()?);
        fill(chunk, input.as_mut_slice()?);

        self.upload.memcpy_htod(&*input, &mut *values)?;
        let uploaded = self.pool.record(&self.upload)?;
        uploaded.enqueue_wait(&self.compute)?;
        input.release_after(uploaded);

        self.launch(&mut values)?;
        self.pool.order(&self.compute, &self.download)?;

        self.download.memcpy_dtoh(&*values, &mut *output)?;
        let downloaded = Arc::new(self.pool.record(&self.download)?);
        values.release_after(downloaded.clone());
        Ok((self.reactor.wait(downloaded), output))
    }

    async fn overlapped(&self) -> Result<()> {
        let mut in_flight = VecDeque::new();
        let mut chunks = 0..CHUNKS;
        loop {
            for chunk in chunks.by_ref().take(DEPTH - in_flight.len()) {
                in_flight.push_back((chunk, self.submit(chunk)?));
            }
            let Some((chunk, (done, output))) = in_flight.pop_front() else { return Ok(()) };
            done.await?;
            check(chunk, output.as_slice()?)?;
        }
    }

    fn step_by_step(&self) -> Result<()> {
        let (mut input, mut values, mut output) =
            (self.inputs.take()?, self.scratch.take()?, self.outputs.take()?);
        (0..CHUNKS).try_for_each(|chunk| {
            fill(chunk, input.as_mut_slice()?);
            self.upload.memcpy_htod(&*input, &mut *values)?;
            self.upload.synchronize()?;
            self.launch(&mut values)?;
            self.compute.synchronize()?;
            self.download.memcpy_dtoh(&*values, &mut *output)?;
            self.download.synchronize()?;
            check(chunk, output.as_slice()?)
        })
    }
}

async fn run() -> Result<()> {
    if !Cuda::is_available() {
        return Err(
            "this needs an NVIDIA GPU; docs/guide.md shows the same ideas on the host".into()
        );
    }
    let pipeline = Pipeline::new()?;
    // Untimed, so that neither version pays for making the buffers or loading the kernel.
    pipeline.overlapped().await?;

    let begun = Instant::now();
    pipeline.step_by_step()?;
    println!("synchronizing at each step: {:.1?}", begun.elapsed());
    let begun = Instant::now();
    pipeline.overlapped().await?;
    println!("pipelined:                  {:.1?}", begun.elapsed());
    println!("{CHUNKS} chunks of {CHUNK_LEN} values checked in each: correct");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = run().await.inspect_err(|error| eprintln!("error: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
