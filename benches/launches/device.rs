//! The GPU, and streams that launch with nothing between us and the driver.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaFunction, CudaStream, result, sys};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::EventPool;
use gpu_event_pool::cuda::Cuda;

use crate::common::gpu::Gpu;
use crate::common::time_each;

/// Thread counts, each with the launches that a thread makes in a turn of a few milliseconds.
pub const THREADS_AND_LAUNCHES: [(usize, usize); 3] = [(1, 1024), (4, 512), (16, 320)];

const KERNELS: &str = r"
.version 7.0
.target sm_52
.address_size 64

// Runs for that long.
.visible .entry busy(.param .u64 nanoseconds) {
    .reg .b64 %end, %now; .reg .pred %go;
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %go, %now, %end;
    @%go bra again;
    ret;
}

.visible .entry ignore_three(.param .u64 first, .param .u64 second, .param .u64 third) { ret; }
";

pub struct Device {
    pub gpu: Gpu,
    busy: CudaFunction,
    /// Takes three slices, and touches none.
    pub ignore_three: CudaFunction,
}

impl Device {
    pub fn open() -> Self {
        let gpu = Gpu::open();
        let module = gpu.context.load_module(Ptx::from_src(KERNELS)).unwrap();
        let [busy, ignore_three] =
            ["busy", "ignore_three"].map(|name| module.load_function(name).unwrap());
        let device = Self { gpu, busy, ignore_three };
        // The first launch loads the kernel.
        let launcher = device.launcher();
        launcher.launch_for(Duration::ZERO);
        launcher.synchronize();
        device
    }

    pub fn backend(&self) -> Cuda {
        Cuda::new(self.gpu.context.clone())
    }

    pub fn pool(&self) -> EventPool<Cuda> {
        EventPool::new(self.backend()).unwrap()
    }

    /// A new stream. This also makes the context current on the calling thread.
    pub fn launcher(&self) -> Launcher<'_> {
        Launcher { device: self, stream: self.gpu.context.new_stream().unwrap() }
    }
}

pub struct Launcher<'a> {
    device: &'a Device,
    pub stream: Arc<CudaStream>,
}

impl Launcher<'_> {
    /// Launches an empty kernel.
    #[inline]
    pub fn launch(&self) {
        self.launch_kernel(self.device.gpu.empty_function(), []);
    }

    pub fn launch_for(&self, time: Duration) {
        self.launch_kernel(self.device.busy.cu_function(), [time.as_nanos() as u64]);
    }

    #[inline]
    fn launch_kernel<const N: usize>(&self, kernel: sys::CUfunction, mut arguments: [u64; N]) {
        let mut pointers = arguments.each_mut().map(|value| (&raw mut *value).cast::<c_void>());
        let (one, stream) = ((1, 1, 1), self.stream.cu_stream());
        // SAFETY: the device keeps the kernel alive, and each caller passes that kernel's arguments.
        unsafe { result::launch_kernel(kernel, one, one, 0, stream, &mut pointers) }.unwrap();
    }

    pub fn synchronize(&self) {
        // SAFETY: the stream is alive.
        unsafe { result::stream::synchronize(self.stream.cu_stream()) }.unwrap();
    }

    /// The nanoseconds for each of the `count` launches in `work`, until the device has run them.
    pub fn time(&self, count: usize, work: impl FnOnce()) -> f64 {
        time_each(count, || {
            work();
            self.synchronize();
        })
    }

    /// The same for `count` empty launches, each followed by `after`.
    pub fn time_launches(&self, count: usize, after: impl Fn()) -> f64 {
        self.time(count, || {
            for _ in 0..count {
                self.launch();
                after();
            }
        })
    }
}
