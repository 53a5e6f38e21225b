use std::sync::{Arc, Barrier};
use std::thread;

use cudarc::driver::CudaContext;
use gpu_event_pool::cuda::Pools;

use crate::support::Rig;
use crate::support::checks::assert_error;
use crate::support::gpu::Gpu;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn racing_first_uses_make_one_pool_for_each_context() {
    let gpu = &Gpu::new();
    let (pools, start) = (Pools::new(), Barrier::new(8));
    // The second is another `Arc` of the same primary context.
    let streams =
        [gpu.stream(), CudaContext::new(0).unwrap().default_stream(), gpu.foreign_stream()];
    let record_all = || {
        start.wait();
        streams.each_ref().map(|stream| pools.record(stream).unwrap())
    };
    let events = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(record_all)).map(|thread| thread.join().unwrap())
    });
    events.iter().flatten().for_each(|event| event.synchronize().unwrap());
    assert_eq!(pools.pool(&gpu.context).unwrap().stats().leased, 16);
    assert_eq!(pools.pool(gpu.second_context()).unwrap().stats().leased, 8);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn removing_an_entry_lets_its_context_go() {
    let gpu = &Gpu::new();
    let (pools, stream) = (Pools::new(), gpu.stream());
    let users = Arc::strong_count(&gpu.context);
    let event = pools.record(&stream).unwrap();
    assert!(pools.remove(gpu.second_context()).is_none());
    assert_error!(pools.remove(&gpu.context).unwrap().close(), InUse);
    event.synchronize().unwrap();
    drop(event);
    assert_eq!(Arc::strong_count(&gpu.context), users);
    pools.record(&stream).unwrap().synchronize().unwrap();
}
