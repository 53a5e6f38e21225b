//! The loop's work on an NVIDIA GPU.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaEvent, CudaFunction, CudaSlice, CudaStream};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::cuda::Cuda;

use crate::worker::{Calls, Device, Result, SUMS, Worker};

/// `sums[threadIdx.x] += number`, in PTX, which the driver compiles without a toolkit.
const KERNEL: &str = r"
.version 7.0
.target sm_52
.address_size 64
.visible .entry add(.param .u64 sums, .param .u64 number) {
    .reg .b64 %address, %number; .reg .b32 %thread;
    ld.param.u64 %address, [sums];
    ld.param.u64 %number, [number];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %address, %thread, 8, %address;
    red.global.add.u64 [%address], %number;
    ret;
}";

pub struct CudaWorker {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    sums: CudaSlice<u64>,
}

impl Worker for CudaWorker {
    type Backend = Cuda;
    type FreshEvent = CudaEvent;

    fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    fn launch(&mut self, number: u64) -> Result<()> {
        let shape = LaunchConfig {
            grid_dim: (1, 1, 1),
            block_dim: (SUMS as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the arguments match the kernel, and there is one sum for each thread.
        unsafe {
            self.stream.launch_builder(&self.kernel).arg(&mut self.sums).arg(&number).launch(shape)
        }?;
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn record_fresh(&self) -> Result<CudaEvent> {
        Ok(self.stream.record_event(None)?)
    }

    fn synchronize_fresh(event: &CudaEvent) -> Result<()> {
        Ok(event.synchronize()?)
    }

    fn sums(&self) -> Result<Vec<u64>> {
        let sums = self.stream.clone_dtoh(&self.sums)?;
        self.stream.synchronize()?;
        Ok(sums)
    }
}

pub struct Gpu {
    context: Arc<CudaContext>,
    kernel: CudaFunction,
}

impl Gpu {
    pub fn open() -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: each buffer stays on one stream, so cudarc's per-allocation events are not needed.
        unsafe { context.disable_event_tracking() };
        let kernel = context.load_module(Ptx::from_src(KERNEL))?.load_function("add")?;
        Ok(Self { context, kernel })
    }
}

impl Device for Gpu {
    type Worker = CudaWorker;

    fn name(&self) -> Result<String> {
        Ok(format!("cuda ({})", self.context.name()?))
    }

    fn backend(&self) -> Cuda {
        Cuda::new(self.context.clone())
    }

    fn worker(&self) -> Result<CudaWorker> {
        let stream = self.context.new_stream()?;
        let sums = stream.alloc_zeros(SUMS)?;
        stream.synchronize()?;
        Ok(CudaWorker { stream, kernel: self.kernel.clone(), sums })
    }

    fn take_calls(&self) -> Option<Calls> {
        None
    }
}
