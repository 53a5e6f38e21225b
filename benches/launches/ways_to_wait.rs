//! Each way to wait for the work on a stream.

use std::ffi::c_void;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaStream, result};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{EventPool, Reactor};

use crate::device::Device;

/// A name, and a wait that gives the moment at which the user's code heard of the end.
pub type Way = (&'static str, fn(&Waiter, &CudaStream) -> Instant);

pub const SPINNING: Way = ("spinning", |waiter, stream| synchronize(&waiter.pool, stream));
pub const BLOCKING: Way = ("blocking", |waiter, stream| synchronize(&waiter.blocking_pool, stream));
pub const HOST_FUNC: Way = ("host-func", |_, stream| host_function(stream));
pub const CALLBACK: Way = ("callback", Waiter::callback);
pub const WAIT_TIMEOUT: Way = ("wait-timeout", Waiter::wait_timeout);

pub struct Waiter {
    pool: EventPool<Cuda>,
    blocking_pool: EventPool<Cuda>,
    reactor: Reactor,
}

impl Waiter {
    pub fn new(device: &Device) -> Self {
        Self {
            pool: device.pool(),
            blocking_pool: EventPool::builder(device.backend())
                .blocking_sync(true)
                .build()
                .unwrap(),
            reactor: Reactor::new().unwrap(),
        }
    }

    fn callback(&self, stream: &CudaStream) -> Instant {
        let (sender, heard) = mpsc::sync_channel(1);
        let callback = move |outcome: Result<_, _>| {
            sender.send(outcome.map(|()| Instant::now())).unwrap();
        };
        self.reactor.on_complete(self.pool.record(stream).unwrap(), callback).unwrap();
        heard.recv().unwrap().unwrap()
    }

    fn wait_timeout(&self, stream: &CudaStream) -> Instant {
        assert!(self.pool.record(stream).unwrap().wait_timeout(Duration::from_secs(60)).unwrap());
        Instant::now()
    }
}

fn synchronize(pool: &EventPool<Cuda>, stream: &CudaStream) -> Instant {
    pool.record(stream).unwrap().synchronize().unwrap();
    Instant::now()
}

fn host_function(stream: &CudaStream) -> Instant {
    unsafe extern "C" fn send_time(sender: *mut c_void) {
        // SAFETY: this is the box made below, and the driver calls once.
        let sender = unsafe { Box::from_raw(sender.cast::<mpsc::SyncSender<Instant>>()) };
        sender.send(Instant::now()).unwrap();
    }
    let (sender, heard) = mpsc::sync_channel::<Instant>(1);
    let sender = Box::into_raw(Box::new(sender)).cast();
    // SAFETY: the stream is alive, and the argument is what the function expects.
    unsafe { result::stream::launch_host_function(stream.cu_stream(), send_time, sender) }.unwrap();
    heard.recv().unwrap()
}
