//! `Tracked` and `used_on`, with real kernels and in captures.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cudarc::driver::{CudaSlice, DevicePtr};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Error, Recycler, Timeline, Tracked};

use crate::support::Rig;
use crate::support::checks::{Witness, assert_error, on_threads};
use crate::support::gpu::Gpu;
use crate::{both_timelines, capture, eventually, replay, settle, word};

/// A device value, and what it must hold once the work so far has run.
struct Modelled {
    value: Tracked<CudaSlice<u32>, Cuda>,
    expected: u32,
}

impl Modelled {
    fn new(expected: u32, timeline: &Timeline<Cuda>) -> Self {
        let slice = timeline.stream().clone_htod(&[expected]).unwrap();
        Self { value: Tracked::new(slice, timeline), expected }
    }
}

fn address(slice: &CudaSlice<u32>) -> u64 {
    slice.device_ptr(slice.stream()).0
}

/// Random sums among a few values, on streams that random delays keep far apart.
fn run_model(gpu: &Gpu, timelines: &[Timeline<Cuda>], seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values: Vec<_> = (1..=5).map(|start| Modelled::new(start, &timelines[0])).collect();
    let mut timeline = &timelines[0];
    let check = |modelled: &mut Modelled| {
        let slice = modelled.value.host().unwrap();
        // An idle stream, so that only `host` has waited.
        let seen = gpu.context.per_thread_stream().clone_dtoh(slice).unwrap();
        assert_eq!(seen, [modelled.expected], "seed {seed}");
    };
    for _ in 0..1500 {
        if random.u8(..3) == 0 {
            timeline = random.choice(timelines).unwrap();
        }
        random.shuffle(&mut values);
        let [sum, term, ..] = &mut values[..] else { unreachable!() };
        match random.u8(..40) {
            0 => check(sum),
            // The allocator hands the freed memory straight to a later value.
            1 | 2 => *sum = Modelled::new(random.u32(..), timeline),
            _ => {
                let from = address(term.value.read(timeline).unwrap());
                let to = address(sum.value.write(timeline).unwrap());
                if random.u8(..4) == 0 {
                    gpu.delay(timeline.stream(), Duration::from_micros(random.u64(..200)));
                }
                // SAFETY: `Tracked` keeps both until the kernel has run.
                unsafe { gpu.add_at(timeline.stream(), to, from) };
                sum.expected = sum.expected.wrapping_add(term.expected);
            }
        }
    }
    values.iter_mut().for_each(check);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn random_reads_and_writes_on_four_streams_match_a_model() {
    let gpu = &Gpu::new();
    // SAFETY: `Tracked` orders every use.
    unsafe { gpu.context.disable_event_tracking() };
    let timelines: Vec<_> =
        [both_timelines(gpu), both_timelines(gpu)].into_iter().flatten().collect();
    (0..6).for_each(|seed| run_model(gpu, &timelines, seed));
    on_threads(4, |index| run_model(gpu, &timelines, 100 + index as u64));
    drop(timelines);
    settle();
    gpu.context.check_err().unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn tracked_values_give_captured_and_work_again_afterwards() {
    let gpu = &Gpu::new();
    let (one, witness) = (word(gpu, 1), Witness::default());
    for (capturing, other) in both_timelines(gpu).iter().zip(&both_timelines(gpu)) {
        let (stream, count) = (capturing.stream(), gpu.word());
        let [mut own, mut foreign, mut leaving, mut for_host] =
            [capturing, other, capturing, capturing].map(|home| Tracked::new((), home));
        let unused_in_capture = Tracked::new(witness.value(), capturing);
        let graph = capture(stream, || {
            gpu.add(stream, count, one);
            for (value, timeline) in
                [(&mut own, capturing), (&mut foreign, capturing), (&mut leaving, other)]
            {
                assert_error!(value.read(timeline), Captured);
                assert_error!(value.write(timeline), Captured);
            }
            assert_error!(for_host.host(), Captured);
            drop((unused_in_capture, Tracked::new((), capturing)));
        });
        replay(&graph, stream);
        assert_eq!(count.load(SeqCst), 1);
        for value in [&mut own, &mut foreign, &mut leaving, &mut for_host] {
            value.write(other).unwrap();
            value.host().unwrap();
        }
    }
    settle();
    assert_eq!(witness.alive(), 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_buffer_released_before_a_capture_returns_once_its_work_ends() {
    let gpu = &Gpu::new();
    for timeline in both_timelines(gpu) {
        let (stream, buffers) = (timeline.stream(), Recycler::new(1, || Ok(())));
        let gate = gpu.shut(stream);
        buffers.take().unwrap().used_on(&timeline);
        let assert_withheld = || {
            let taken = buffers.take_timeout(Duration::from_millis(5));
            assert!(matches!(taken, Ok(None) | Err(Error::Captured { .. })));
        };
        capture(stream, || {
            gpu.empty(stream);
            assert_withheld();
            on_threads(1, |_| assert_withheld());
        });
        assert_withheld();
        gate.open();
        eventually(|| matches!(buffers.try_take(), Ok(Some(_))));
    }
}
