//! A GPU with a few tiny kernels, for tests and benchmarks.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, result, sys};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::cuda::Cuda;

const WORDS: usize = 4096;
/// The index of a word that stays zero.
const NEVER_SET: usize = 0;
/// A gate gives way after this long, so that a failing test cannot hang the GPU.
const GATE_LIMIT: Duration = Duration::from_secs(20);

const KERNELS: &str = r"
.version 7.0
.target sm_52
.address_size 64

// Spins until *flag is set or the nanoseconds have passed.
.visible .entry spin(.param .u64 flag, .param .u64 nanoseconds) {
    .reg .b64 %flag, %end, %now; .reg .b32 %value; .reg .pred %go;
    ld.param.u64 %flag, [flag];
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    ld.volatile.u32 %value, [%flag];
    mov.u64 %now, %globaltimer;
    setp.eq.u32 %go, %value, 0;
    setp.lt.and.u64 %go, %now, %end, %go;
    @%go bra again;
    ret;
}

// *sum += *term
.visible .entry add(.param .u64 sum, .param .u64 term) {
    .reg .b64 %sum, %term; .reg .b32 %a, %b;
    ld.param.u64 %sum, [sum];
    ld.param.u64 %term, [term];
    ld.volatile.u32 %a, [%sum];
    ld.volatile.u32 %b, [%term];
    add.u32 %a, %a, %b;
    st.volatile.u32 [%sum], %a;
    ret;
}

.visible .entry empty() { ret; }
";

const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

pub struct Gpu {
    pub context: Arc<CudaContext>,
    spin: CudaFunction,
    add: CudaFunction,
    empty: CudaFunction,
    /// Host memory that kernels can reach. It is never freed.
    words: &'static [AtomicU32],
    words_used: AtomicUsize,
    second_context: OnceLock<Arc<CudaContext>>,
    /// One test's shut stream or capture would disturb another's.
    _turn: MutexGuard<'static, ()>,
}

impl Gpu {
    pub fn open() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        static CONTEXT: OnceLock<Arc<CudaContext>> = OnceLock::new();
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        assert!(Cuda::is_available(), "this needs an NVIDIA GPU");
        // Keeping the primary context alive saves each test a restart, and keeps `words` valid.
        CONTEXT.get_or_init(|| CudaContext::new(0).unwrap());
        let context = CudaContext::new(0).unwrap();
        let module = context.load_module(Ptx::from_src(KERNELS)).unwrap();
        let [spin, add, empty] =
            ["spin", "add", "empty"].map(|name| module.load_function(name).unwrap());
        // SAFETY: the allocation is aligned, zeroed before use, and never freed.
        let words = unsafe {
            let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
            let words = result::malloc_host(WORDS * 4, flags).unwrap().cast::<AtomicU32>();
            words.write_bytes(0, WORDS);
            std::slice::from_raw_parts(words, WORDS)
        };
        let (words_used, second_context) = (AtomicUsize::new(NEVER_SET + 1), OnceLock::new());
        let gpu = Self { context, spin, add, empty, words, words_used, second_context, _turn };
        // A kernel's first launch may wait for the whole context, so it must not meet a gate.
        let stream = gpu.context.new_stream().unwrap();
        gpu.delay(&stream, Duration::ZERO);
        gpu.add(&stream, gpu.word(), gpu.word());
        gpu.empty(&stream);
        stream.synchronize().unwrap();
        gpu
    }

    /// A new zero that the host and kernels share.
    pub fn word(&self) -> &'static AtomicU32 {
        &self.words[self.words_used.fetch_add(1, Relaxed)]
    }

    /// A context that is not the primary one. cudarc cannot make one under every CUDA version.
    pub fn second_context(&self) -> &Arc<CudaContext> {
        type Create = unsafe extern "system" fn(*mut sys::CUcontext, c_uint, c_int) -> c_uint;
        // SAFETY: the type is that of `cuCtxCreate_v2`, and cudarc takes over the new context.
        self.second_context.get_or_init(|| unsafe {
            let (mut context, device) = (std::ptr::null_mut(), self.context.cu_device());
            assert_eq!(driver_function::<Create>("cuCtxCreate_v2")(&mut context, 0, device), 0);
            CudaContext::from_raw_context(0, device, context).unwrap()
        })
    }

    pub fn spin_until_set(&self, stream: &CudaStream, flag: &'static AtomicU32) {
        launch(stream, &self.spin, [flag.as_ptr() as u64, GATE_LIMIT.as_nanos() as u64]);
    }

    pub fn delay(&self, stream: &CudaStream, time: Duration) {
        launch(stream, &self.spin, [self.words[NEVER_SET].as_ptr() as u64, time.as_nanos() as u64]);
    }

    /// `*sum += *term`.
    pub fn add(&self, stream: &CudaStream, sum: &'static AtomicU32, term: &'static AtomicU32) {
        launch(stream, &self.add, [sum.as_ptr() as u64, term.as_ptr() as u64]);
    }

    /// Like `add`, on any two addresses.
    ///
    /// # Safety
    /// Each is a `u32` that the device can reach until the kernel has run.
    pub unsafe fn add_at(&self, stream: &CudaStream, sum: u64, term: u64) {
        launch(stream, &self.add, [sum, term]);
    }

    /// Reads an unmapped address, which ends the context for the rest of the process.
    pub fn fault(&self, stream: &CudaStream) {
        launch(stream, &self.add, [8, 8]);
    }

    pub fn empty(&self, stream: &CudaStream) {
        launch(stream, &self.empty, []);
    }

    /// The empty kernel, for callers that launch it through the driver.
    pub fn empty_function(&self) -> sys::CUfunction {
        self.empty.cu_function()
    }
}

/// A function that cudarc binds only under some CUDA versions.
///
/// # Safety
/// `F` is its type.
pub unsafe fn driver_function<F: Copy>(name: &str) -> F {
    let file = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    // SAFETY: passed on from the caller. cudarc keeps the library loaded.
    unsafe { *libloading::Library::new(file).unwrap().get::<F>(name).unwrap() }
}

fn launch<const N: usize>(stream: &CudaStream, kernel: &CudaFunction, arguments: [u64; N]) {
    let mut launch = stream.launch_builder(kernel);
    arguments.iter().for_each(|argument| _ = launch.arg(argument));
    // SAFETY: each kernel takes N 64-bit arguments, and our callers vouch for the addresses.
    unsafe { launch.launch(ONE_THREAD) }.unwrap();
}
