//! A record with no launch beside it, and the driver calls that it is made of.

use std::hint::black_box;

use gpu_event_pool::Backend;
use gpu_event_pool::EventPool;
use gpu_event_pool::cuda_raw::RawCuda;

use crate::common::paired;
use crate::device::Device;
use crate::trackers::BareEvent;

const COUNT: usize = 2000;

pub fn run(device: &Device) {
    let (backend, pool) = (device.backend(), device.pool());
    // SAFETY: the context outlives every benchmark.
    let raw = unsafe { RawCuda::new(device.gpu.context.cu_ctx().cast()) }.unwrap();
    let raw_pool = EventPool::new(raw.clone()).unwrap();
    paired(1, 3.0, |turns| {
        let launcher = device.launcher();
        let (stream, event) = (&launcher.stream, BareEvent::new());
        // SAFETY: the stream belongs to that context, and the launcher outlives this wrapper.
        let raw_stream = unsafe { raw.stream(stream.cu_stream().cast()) }.unwrap();
        let eager = pool.timeline(stream.clone()).unwrap();
        let lazy = pool.lazy_timeline(stream.clone()).unwrap();
        let time = |call: &dyn Fn()| launcher.time(COUNT, || (0..COUNT).for_each(|_| call()));
        turns.take(&[
            ("cudarc", &|| time(&|| drop(pool.record(stream).unwrap()))),
            ("raw", &|| time(&|| drop(raw_pool.record(&raw_stream).unwrap()))),
            ("driver", &|| time(&|| event.record(stream))),
            ("capture-check", &|| time(&|| _ = black_box(backend.capture(stream).unwrap()))),
            ("stream-info", &|| time(&|| _ = black_box(backend.stream_info(stream).unwrap()))),
            ("eager-mark", &|| time(&|| drop(eager.mark().unwrap()))),
            ("lazy-mark", &|| time(&|| drop(lazy.mark().unwrap()))),
        ])
    })
    .publish("record");
}
