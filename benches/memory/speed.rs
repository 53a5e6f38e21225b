//! What allocation costs by itself, and what it adds to a launch.

use std::cell::RefCell;
use std::ffi::c_void;
use std::hint::black_box;

use cudarc::driver::{CudaFunction, result};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Allocation, Allocator, EventPool, MemoryPool};

use crate::common::gpu::Gpu;
use crate::common::{paired, publish, time_each};
use crate::contenders::{Contender, DriverPool, Nothing, Ours, Streams, Torch};

const BYTES: usize = 1024;
const LARGE_BYTES: usize = 64 << 20;
const HOLES: usize = 100_000;
const STEPS_ON_A_STREAM: usize = 16;
/// Thread counts, each with its steps in a turn and the seconds that give it 100 rounds or more.
const SCHEDULE: [(usize, usize, f64); 3] = [(1, 256, 0.8), (4, 64, 1.2), (16, 32, 2.5)];

const KERNEL: &str = r"
.version 7.0
.target sm_52
.address_size 64
.visible .entry ignore_three(.param .u64 first, .param .u64 second, .param .u64 third) { ret; }
";

#[derive(Clone, Copy, PartialEq)]
pub enum Loop {
    /// Allocate and free, with no launch.
    Pair,
    /// Allocate, launch with the newest three blocks and free the oldest. The two streams take turns,
    /// and each has blocks of its own.
    Step,
    /// The same steps, with blocks so large that each drop records an event.
    LargeStep,
    /// The same steps, with one chain of blocks that moves from stream to stream.
    Chain,
    /// Allocate and launch on one stream, have the other wait and launch, and free.
    HandOver,
}

/// One thread's streams.
struct Launcher<'a> {
    kernel: &'a CudaFunction,
    events: &'a EventPool<Cuda>,
    streams: Streams,
}

impl Launcher<'_> {
    #[inline]
    fn launch<C: Contender>(&self, stream: usize, blocks: [&C::Block; 3]) {
        let mut addresses = blocks.map(C::address);
        let mut arguments =
            addresses.each_mut().map(|address| (&raw mut *address).cast::<c_void>());
        let (kernel, stream, one) =
            (self.kernel.cu_function(), self.streams[stream].cu_stream(), (1, 1, 1));
        // SAFETY: the kernel takes three addresses, and touches none.
        unsafe { result::launch_kernel(kernel, one, one, 0, stream, &mut arguments) }.unwrap();
    }

    fn order(&self, first: usize, then: usize) {
        self.events.order(&self.streams[first], &self.streams[then]).unwrap();
    }

    /// The nanoseconds for each step of `work`, until the device has run them.
    fn time(&self, steps: usize, work: impl FnOnce()) -> f64 {
        time_each(steps, || {
            work();
            self.streams.iter().for_each(|stream| stream.synchronize().unwrap());
        })
    }

    fn turn<C: Contender>(&self, kind: Loop, steps: usize, contender: &C) -> f64 {
        let bytes = if kind == Loop::LargeStep { LARGE_BYTES } else { BYTES };
        let alloc = |stream| contender.alloc(bytes, stream).unwrap();
        let stream_of = |step| step / STEPS_ON_A_STREAM % 2;
        match kind {
            Loop::Pair => {
                let pair = |_| contender.free(black_box(alloc(0)), 0);
                time_each(2 * steps, || (0..2 * steps).for_each(pair))
            }
            Loop::Step | Loop::LargeStep => {
                let mut chains = [0, 1].map(|stream| [alloc(stream), alloc(stream)]);
                let time = self.time(steps, || {
                    for stream in (0..steps).map(stream_of) {
                        let ([older, newer], new) = (&mut chains[stream], alloc(stream));
                        self.launch::<C>(stream, [older, newer, &new]);
                        contender
                            .free(std::mem::replace(older, std::mem::replace(newer, new)), stream);
                    }
                });
                for (stream, chain) in chains.into_iter().enumerate() {
                    chain.into_iter().for_each(|block| contender.free(block, stream));
                }
                time
            }
            Loop::Chain => {
                let mut chain = [(alloc(0), 0), (alloc(0), 0)];
                let time = self.time(steps, || {
                    for stream in (0..steps).map(stream_of) {
                        let [older, newer] = &mut chain;
                        if newer.1 != stream {
                            self.order(newer.1, stream);
                        }
                        let new = (alloc(stream), stream);
                        self.launch::<C>(stream, [&older.0, &newer.0, &new.0]);
                        match std::mem::replace(older, std::mem::replace(newer, new)) {
                            (block, own) if own == stream => contender.free(block, own),
                            (block, _) => contender.free_after(block, stream),
                        }
                    }
                });
                chain.into_iter().for_each(|(block, stream)| contender.free(block, stream));
                time
            }
            Loop::HandOver => self.time(steps / 2, || {
                for _ in 0..steps / 2 {
                    let block = alloc(0);
                    self.launch::<C>(0, [&block; 3]);
                    self.order(0, 1);
                    self.launch::<C>(1, [&block; 3]);
                    contender.free_after(block, 1);
                }
            }),
        }
    }
}

pub fn run(gpu: &Gpu, kind: Loop) {
    let group = match kind {
        Loop::Pair => "memory-pair",
        Loop::Step => "memory-step",
        Loop::LargeStep => "memory-large-step",
        Loop::Chain => "memory-chain",
        Loop::HandOver => "memory-hand-over",
    };
    let module = gpu.context.load_module(Ptx::from_src(KERNEL)).unwrap();
    let kernel = &module.load_function("ignore_three").unwrap();
    let events = &gpu_events(gpu);
    for (threads, steps, seconds) in SCHEDULE {
        let memory = MemoryPool::new(events).unwrap();
        let rounds = paired(threads, seconds, |turns| {
            let streams = [(); 2].map(|()| gpu.context.new_stream().unwrap());
            let (ours, driver) = (Ours::new(events, &memory, &streams), DriverPool::new(&streams));
            let torch = Torch::is_available().then(|| Torch::new(&streams));
            let launcher = Launcher { kernel, events, streams };
            let variants: [(_, &dyn Fn() -> f64); 4] = [
                ("alone", &|| launcher.turn(kind, steps, &Nothing)),
                ("ours", &|| launcher.turn(kind, steps, &ours)),
                ("driver", &|| launcher.turn(kind, steps, &driver)),
                ("torch", &|| launcher.turn(kind, steps, torch.as_ref().unwrap())),
            ];
            turns.take(&variants[usize::from(kind == Loop::Pair)..3 + usize::from(torch.is_some())])
        });
        rounds.publish(group);
        publish(group, "misses", threads, memory.stats().misses as f64);
        publish(group, "mebibytes-held", threads, (memory.stats().peak_held >> 20) as f64);
    }
}

/// Allocating and freeing blocks of random sizes, with no holes in the arena and with very many.
pub fn holes(gpu: &Gpu) {
    let events = &gpu_events(gpu);
    for (threads, steps, seconds) in SCHEDULE {
        let memory = MemoryPool::new(events).unwrap();
        let rounds = paired(threads, seconds / 4.0, |turns| {
            let [plain, riddled] =
                [(); 2].map(|()| memory.allocator(gpu.context.new_stream().unwrap()).unwrap());
            let size = || 256 * fastrand::usize(1..=8);
            let pair = |_| [(); 2].map(|()| riddled.alloc(size()).unwrap());
            let _walls = Vec::from_iter(
                Vec::from_iter((0..HOLES).map(pair)).into_iter().map(|[wall, _]| wall),
            );
            let turn = |allocator: &Allocator<Cuda>| {
                let pair = |_| drop(black_box(allocator.alloc(size()).unwrap()));
                time_each(8 * steps, || (0..8 * steps).for_each(pair))
            };
            turns.take(&[("none", &|| turn(&plain)), ("many", &|| turn(&riddled))])
        });
        rounds.publish("memory-holes");
    }
}

/// A miss that maps one page, in a pool where that many other streams each hold a block.
pub fn misses(gpu: &Gpu) {
    let events = &gpu_events(gpu);
    let rounds = paired(1, 0.1, |turns| {
        let [few, many] = [100, 1000].map(|count| {
            let memory = MemoryPool::new(events).unwrap();
            let block = |_| {
                memory.allocator(gpu.context.new_stream().unwrap()).unwrap().alloc(BYTES).unwrap()
            };
            RefCell::new(Vec::from_iter((0..count).map(block)))
        });
        let turn = |blocks: &RefCell<Vec<Allocation<Cuda>>>| {
            let allocator = blocks.borrow()[0].allocator().clone();
            time_each(1, || blocks.borrow_mut().push(allocator.alloc(2 << 20).unwrap()))
        };
        turns.take(&[("100", &|| turn(&few)), ("1000", &|| turn(&many))])
    });
    rounds.publish("memory-miss");
}

fn gpu_events(gpu: &Gpu) -> EventPool<Cuda> {
    EventPool::builder(Cuda::new(gpu.context.clone())).prewarm(1024).build().unwrap()
}
