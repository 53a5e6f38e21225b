use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaEvent, CudaFunction, CudaSlice, CudaStream};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::cuda::Cuda;

use crate::{Options, Result, SUMS, Worker, compare};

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

struct CudaWorker {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    sums: CudaSlice<u64>,
}

impl Worker for CudaWorker {
    type Backend = Cuda;
    type FreshEvent = CudaEvent;

    fn stream(&self) -> &CudaStream {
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

pub fn run(options: &Options) -> Result<()> {
    let context = CudaContext::new(0)?;
    println!("back end: cuda ({})", context.name()?);
    // SAFETY: each buffer stays on one stream, so cudarc's per-allocation events are not needed.
    unsafe { context.disable_event_tracking() };
    let kernel = context.load_module(Ptx::from_src(KERNEL))?.load_function("add")?;
    compare(options, Cuda::new(context.clone()), || {
        let stream = context.new_stream()?;
        let mut worker =
            CudaWorker { sums: stream.alloc_zeros(SUMS)?, stream, kernel: kernel.clone() };
        // The first launch loads the kernel, which should not count against fresh events.
        worker.launch(0)?;
        worker.stream.synchronize()?;
        Ok(worker)
    })
}
