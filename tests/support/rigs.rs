//! The rigs of the host and CUDA back ends.

use std::sync::{Arc, mpsc};

use gpu_event_pool::host::{Host, HostStream};

use super::{Gate, Rig};

pub struct HostRig(pub Host);

/// Holds back all later work on a host stream.
pub fn shut(stream: &HostStream) -> Gate {
    let (open, opened) = mpsc::channel::<()>();
    stream.launch(move || _ = opened.recv()).unwrap();
    Gate::new(move || drop(open))
}

impl Rig for HostRig {
    type Backend = Host;
    const WAITS_ACROSS_CONTEXTS: bool = true;

    fn new() -> Self {
        Self(Host::new())
    }

    fn backend(&self) -> Host {
        self.0.clone()
    }

    fn stream(&self) -> Arc<HostStream> {
        self.0.stream().unwrap()
    }

    fn foreign_stream(&self) -> Arc<HostStream> {
        Host::new().stream().unwrap()
    }

    fn shut(&self, stream: &HostStream) -> Gate {
        shut(stream)
    }

    fn synchronize(&self, stream: &HostStream) {
        stream.synchronize().unwrap();
    }
}

#[cfg(feature = "cuda")]
#[allow(unused_imports, reason = "each test binary uses its own part")]
pub use cuda::RawCudaRig;

#[cfg(feature = "cuda")]
mod cuda {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::Release;

    use cudarc::driver::CudaStream;
    use gpu_event_pool::cuda::Cuda;
    use gpu_event_pool::cuda_raw::{RawCuda, RawStream};

    use super::super::gpu::Gpu;
    use super::{Gate, Rig};

    impl Rig for Gpu {
        type Backend = Cuda;
        const WAITS_ACROSS_CONTEXTS: bool = true;

        fn new() -> Self {
            Self::open()
        }

        fn backend(&self) -> Cuda {
            Cuda::new(Arc::clone(&self.context))
        }

        fn stream(&self) -> Arc<CudaStream> {
            self.context.new_stream().unwrap()
        }

        fn foreign_stream(&self) -> Arc<CudaStream> {
            self.second_context().new_stream().unwrap()
        }

        fn shut(&self, stream: &CudaStream) -> Gate {
            let flag = self.word();
            self.spin_until_set(stream, flag);
            Gate::new(|| flag.store(1, Release))
        }

        fn synchronize(&self, stream: &CudaStream) {
            stream.synchronize().unwrap();
        }
    }

    /// The raw back end. cudarc stands for the runtime that owns the handles.
    pub struct RawCudaRig(pub Gpu);

    impl RawCudaRig {
        pub fn adopt(&self, stream: &Arc<CudaStream>) -> Arc<RawStream> {
            let handle = stream.cu_stream().cast();
            // SAFETY: the owner keeps the stream and its context alive.
            Arc::new(unsafe { self.backend().stream_with_owner(handle, stream.clone()) }.unwrap())
        }

        fn borrow(&self, stream: &RawStream) -> Arc<CudaStream> {
            // SAFETY: our callers drop the result before the stream.
            unsafe { self.0.context.wrap_borrowed_stream(stream.raw().cast()) }
        }
    }

    impl Rig for RawCudaRig {
        type Backend = RawCuda;
        const WAITS_ACROSS_CONTEXTS: bool = true;

        fn new() -> Self {
            Self(Gpu::open())
        }

        fn backend(&self) -> RawCuda {
            let context = &self.0.context;
            // SAFETY: the owner keeps the context alive.
            unsafe { RawCuda::with_owner(context.cu_ctx().cast(), context.clone()) }.unwrap()
        }

        fn stream(&self) -> Arc<RawStream> {
            self.adopt(&self.0.stream())
        }

        fn foreign_stream(&self) -> Arc<RawStream> {
            self.adopt(&self.0.foreign_stream())
        }

        fn shut(&self, stream: &RawStream) -> Gate {
            self.0.shut(&self.borrow(stream))
        }

        fn synchronize(&self, stream: &RawStream) {
            self.0.synchronize(&self.borrow(stream));
        }
    }
}
