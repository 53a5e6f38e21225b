//! What every public type promises the compiler, and what errors tell the user.

use std::cell::Cell;

use gpu_event_pool::backend::{BlockSpec, ReuseRule, StreamInfo, WaitSpec};
use gpu_event_pool::host::{Call, Host, HostStream};
use gpu_event_pool::*;

/// It compiles only if each type is `Send` and `Sync`.
macro_rules! assert_send_and_sync {
    ($($type:ty),+ $(,)?) => {{
        const fn check<T: Send + Sync + 'static>() {}
        $(check::<$type>();)+
    }};
}

const fn handles_are_send_and_sync<B: Backend>() {
    assert_send_and_sync!(B, B::Stream, Builder<B>, EventPool<B>, PooledEvent<B>, Timer<B>);
    assert_send_and_sync!(Timeline<B>, Mark<B>, Tracked<u8, B>);
    assert_send_and_sync!(MemoryPool<B>, MemoryPoolBuilder<B>, Allocator<B>, Allocation<B>);
}

const _: () = {
    handles_are_send_and_sync::<Host>();
    assert_send_and_sync!(Error, Stats, Status, StreamId, HostStream, Call);
    assert_send_and_sync!(BlockSpec, ReuseRule, StreamInfo, WaitSpec);
    assert_send_and_sync!(Reactor, ReactorBuilder, ReactorStats, Completion, Box<dyn Fence>);
    assert_send_and_sync!(FnFence<fn() -> Result<bool, Error>>, RecyclerStats, Recycled<u8>);
    // A recycler never shares a value, so the value need not be `Sync`.
    assert_send_and_sync!(Recycler<Cell<u8>>, SizedRecycler<Cell<u8>>);
};

#[test]
fn async_takes_of_a_value_that_is_not_sync_cross_threads() {
    let (reactor, runtime) = (Reactor::new().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let plain = Recycler::new(1, || Ok(Cell::new(1)));
    let sized = SizedRecycler::new(64, |bytes| Ok(Cell::new(bytes)));
    let task = runtime.spawn(async move {
        let first = plain.take_async(&reactor).await.unwrap();
        sized.take_async(1, &reactor).await.unwrap().get() + first.get()
    });
    assert_eq!(runtime.block_on(task).unwrap(), 65);
}

#[test]
fn a_driver_error_gives_advice_that_fits_it() {
    let cases = [
        ("CUDA_ERROR_OUT_OF_MEMORY", "free some memory"),
        ("ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY", "free some memory"),
        ("ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY", "free some memory"),
        ("CUDA_ERROR_ILLEGAL_ADDRESS", "replace the context"),
        ("CUDA_ERROR_TENSOR_MEMORY_LEAK", "replace the context"),
        ("ZE_RESULT_ERROR_DEVICE_LOST", "replace the context"),
        ("CUDA_ERROR_INVALID_HANDLE", "still alive"),
        ("CUDA_ERROR_INVALID_VALUE", "(1)"),
    ];
    for (name, ending) in cases {
        let message = Error::driver("call", 1, name).to_string();
        assert!(
            message.starts_with(&format!("call failed with {name}")) && message.contains(ending)
        );
        assert_eq!(message.contains("replace"), ending.contains("replace"), "{message}");
    }
}
