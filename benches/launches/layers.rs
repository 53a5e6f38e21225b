//! A host that runs far ahead of the device: the memory that it holds, and the overlap that it keeps.

use std::time::{Duration, Instant};

use cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH as PEAK;
use cudarc::driver::{CudaContext, CudaSlice, sys};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{EventPool, Timeline, Tracked};

use crate::common::publish;
use crate::device::Device;

const MIB: usize = 1 << 20;
const LAYER_TIME: Duration = Duration::from_millis(4);
const TRANSFER_TIME: Duration = Duration::from_millis(5);

type Slice = CudaSlice<u8>;
type Track = fn(Slice, &Timeline<Cuda>) -> Tracked<Slice, Cuda>;

fn allocate(timeline: &Timeline<Cuda>, bytes: usize) -> Slice {
    // SAFETY: nothing ever reads the slice.
    unsafe { timeline.stream().alloc(bytes) }.unwrap()
}

/// The most that the driver's pool reserves over 100 layers.
fn peak_mib(timeline: &Timeline<Cuda>, layer: impl Fn(Slice)) -> f64 {
    let (mut pool, mut bytes) = (std::ptr::null_mut(), 0u64);
    let device = timeline.stream().context().cu_device();
    // SAFETY: the outputs are ours, and that attribute is a `u64`.
    unsafe {
        sys::cuDeviceGetMemPool(&mut pool, device).result().unwrap();
        sys::cuMemPoolTrimTo(pool, 0).result().unwrap();
        sys::cuMemPoolSetAttribute(pool, PEAK, (&raw mut bytes).cast()).result().unwrap();
        (0..100).for_each(|_| layer(allocate(timeline, 64 * MIB)));
        sys::cuMemPoolGetAttribute(pool, PEAK, (&raw mut bytes).cast()).result().unwrap();
    }
    timeline.stream().synchronize().unwrap();
    timeline.poll().unwrap();
    timeline.stream().synchronize().unwrap();
    bytes as f64 / MIB as f64
}

/// The time for 20 layers, which take turns with two buffers.
fn milliseconds<T>(
    [copy, compute]: &[Timeline<Cuda>; 2],
    wrap: impl Fn(Slice) -> T,
    layer: impl Fn(&mut T),
) -> f64 {
    let (mut buffers, began) = ([(); 2].map(|()| wrap(allocate(copy, MIB))), Instant::now());
    (0..20).for_each(|index| layer(&mut buffers[index % 2]));
    compute.stream().synchronize().unwrap();
    began.elapsed().as_secs_f64() * 1e3
}

pub fn run(device: &Device) {
    let context = CudaContext::new(0).unwrap();
    // SAFETY: no kernel here touches a slice.
    unsafe { context.disable_event_tracking() };
    let pool = EventPool::new(Cuda::new(context.clone())).unwrap();
    let ours = [(); 2].map(|()| pool.lazy_timeline(context.new_stream().unwrap()).unwrap());
    let work = |timeline: &Timeline<Cuda>, time| device.gpu.delay(timeline.stream(), time);

    let ways: [(&str, Track); 2] =
        [("stream-ordered", Tracked::stream_ordered), ("tracked", Tracked::new)];
    for (name, track) in ways {
        let layer = |slice| {
            let _slice = track(slice, &ours[0]);
            work(&ours[0], LAYER_TIME);
        };
        publish("layers-peak-mib", name, 1, peak_mib(&ours[0], layer));
    }

    let [copy, compute] = &ours;
    for (name, records) in [("recorded", true), ("tracked", false)] {
        let layer = |slice: &mut Tracked<Slice, Cuda>| {
            slice.write(copy).unwrap();
            work(copy, TRANSFER_TIME);
            slice.read(compute).unwrap();
            work(compute, TRANSFER_TIME);
            if records {
                slice.record().unwrap();
            }
        };
        let wrap = |slice| Tracked::stream_ordered(slice, copy);
        publish("layers-ms", name, 1, milliseconds(&ours, wrap, layer));
    }
}
