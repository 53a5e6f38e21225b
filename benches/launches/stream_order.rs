//! What it costs to keep slices in order across streams: `Tracked`, cudarc's tracking, and by hand.
//!
//! Each step allocates a slice, launches a kernel that writes it from the last step's slice and a
//! lasting one, and frees the last step's. Every 16 steps the work moves to the other stream.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{EventPool, Timeline, Tracked};

use crate::common::{paired, time_each};
use crate::device::Device;

const STEPS_ON_A_STREAM: usize = 16;

type Slice = CudaSlice<f32>;
type Streams = [Arc<CudaStream>; 2];

fn allocate(stream: &Arc<CudaStream>) -> Slice {
    // SAFETY: nothing ever reads the slice.
    unsafe { stream.alloc(256) }.unwrap()
}

struct Steps<'a> {
    device: &'a Device,
    count: usize,
}

impl Steps<'_> {
    fn launch(&self, stream: &CudaStream, inputs: [&Slice; 2], output: &mut Slice) {
        let shape = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        let mut launch = stream.launch_builder(&self.device.ignore_three);
        // SAFETY: the kernel takes three pointers, and uses none.
        unsafe { launch.arg(inputs[0]).arg(inputs[1]).arg(output).launch(shape) }.unwrap();
    }

    /// Plain slices, which cudarc tracks if the streams' context says so. `order` is called at each
    /// change of stream.
    fn plain(
        &self,
        (streams, weights): (&Streams, &Slice),
        order: impl Fn(&CudaStream, &CudaStream),
    ) -> f64 {
        time_each(self.count, || {
            let mut last = allocate(&streams[0]);
            for step in 0..self.count {
                let side = step / STEPS_ON_A_STREAM % 2;
                if step > 0 && step % STEPS_ON_A_STREAM == 0 {
                    order(&streams[1 - side], &streams[side]);
                }
                let mut next = allocate(&streams[side]);
                self.launch(&streams[side], [weights, &last], &mut next);
                last = next;
            }
            drop(last);
            streams.iter().for_each(|stream| stream.synchronize().unwrap());
        })
    }

    fn tracked(
        &self,
        timelines: &[Timeline<Cuda>; 2],
        weights: &Tracked<Slice, Cuda>,
        track: impl Fn(Slice, &Timeline<Cuda>) -> Tracked<Slice, Cuda>,
    ) -> f64 {
        time_each(self.count, || {
            let mut last = track(allocate(timelines[0].stream()), &timelines[0]);
            for step in 0..self.count {
                let timeline = &timelines[step / STEPS_ON_A_STREAM % 2];
                let mut next = track(allocate(timeline.stream()), timeline);
                let inputs = [weights.read(timeline).unwrap(), last.read(timeline).unwrap()];
                self.launch(timeline.stream(), inputs, next.write(timeline).unwrap());
                last = next;
            }
            drop(last);
            // On the clock, so that every deferred free is paid for.
            timelines.iter().for_each(|timeline| timeline.flush().unwrap());
            timelines.iter().for_each(|timeline| timeline.stream().synchronize().unwrap());
            timelines.iter().for_each(|timeline| timeline.poll().unwrap());
        })
    }
}

pub fn run(device: &Device) {
    // Two handles on the one primary context, since the setting belongs to the handle.
    let [tracking, untracked] = [(); 2].map(|()| CudaContext::new(0).unwrap());
    // SAFETY: no kernel here touches a slice.
    unsafe { untracked.disable_event_tracking() };
    let pool = EventPool::new(Cuda::new(untracked.clone())).unwrap();
    for (threads, count, seconds) in [(1, 512, 3.0), (4, 256, 7.0)] {
        paired(threads, seconds, |turns| {
            let steps = Steps { device, count };
            let [off, on] = [&untracked, &tracking]
                .map(|context| [(); 2].map(|()| context.new_stream().unwrap()));
            let [off_weights, on_weights] = [&off[0], &on[0]].map(allocate);
            let lazy = off.clone().map(|stream| pool.lazy_timeline(stream).unwrap());
            let lazy_weights = Tracked::new(allocate(&off[0]), &lazy[0]);
            let by_hand = |first: &CudaStream, then: &CudaStream| pool.order(first, then).unwrap();
            turns.take(&[
                ("off", &|| steps.plain((&off, &off_weights), |_, _| {})),
                ("by-hand", &|| steps.plain((&off, &off_weights), by_hand)),
                ("stream-ordered", &|| {
                    steps.tracked(&lazy, &lazy_weights, Tracked::stream_ordered)
                }),
                ("tracked", &|| steps.tracked(&lazy, &lazy_weights, Tracked::new)),
                ("cudarc", &|| steps.plain((&on, &on_weights), |_, _| {})),
            ])
        })
        .publish("order");
    }
}
