//! Closures as the test driver's kernels, launched through the `append` hook.

use std::ffi::c_void;
use std::sync::mpsc;

use gpu_event_pool::level_zero::{Append, LevelZero, LevelZeroStream};
use gpu_event_pool::{Error, PooledEvent};

use crate::support::Gate;
use crate::support::level_zero::loader::LOADER;

/// What the test driver takes a kernel handle to point to.
#[repr(C)]
struct Kernel {
    run: extern "C" fn(*mut c_void),
    data: *mut c_void,
}

pub fn launch<F: FnOnce() + Send + 'static>(
    stream: &LevelZeroStream,
    signal: Option<&mut PooledEvent<LevelZero>>,
    waits: &[&PooledEvent<LevelZero>],
    work: F,
) -> Result<(), Error> {
    extern "C" fn run<F: FnOnce()>(work: *mut c_void) {
        // SAFETY: this is the box leaked below, and the driver runs a kernel at most once.
        let work = unsafe { Box::from_raw(work.cast::<F>()) };
        work();
    }
    let call = |Append { list, signal, wait_count, waits, .. }| {
        let mut kernel = Kernel { run: run::<F>, data: Box::into_raw(Box::new(work)).cast() };
        let kernel = (&raw mut kernel).cast();
        // SAFETY: the handles are lent to us, and the test driver copies the kernel.
        unsafe {
            (LOADER.zeCommandListAppendLaunchKernel)(
                list, kernel, &[1; 3], signal, wait_count, waits,
            )
        }
    };
    // SAFETY: `call` makes one append with exactly the lent events, and returns its result.
    unsafe { stream.append(signal, waits, call) }
}

/// Launches a kernel that runs until the gate opens. Unlike `Rig::shut`, this makes no driver call
/// that the back end also makes, so it disturbs no count and no injected failure.
pub fn launch_gate(
    stream: &LevelZeroStream,
    signal: Option<&mut PooledEvent<LevelZero>>,
    waits: &[&PooledEvent<LevelZero>],
) -> Gate {
    let (open, opened) = mpsc::channel::<()>();
    launch(stream, signal, waits, move || _ = opened.recv()).unwrap();
    Gate::new(move || drop(open))
}

pub fn occupy(stream: &LevelZeroStream) -> Gate {
    launch_gate(stream, None, &[])
}
