//! The loader's functions that tests call for themselves, bound apart from the crate's own binding.

use std::ffi::c_void;
use std::ptr;
use std::sync::LazyLock;

use gpu_event_pool::level_zero::LevelZero;

pub type Handle = *mut c_void;

/// Declares a table of a library's functions, and `bind` to fill it.
macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: libloading::Library,
        }

        impl $table {
            /// # Safety
            /// What the library exports under these names has these types.
            unsafe fn bind(library: libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the caller's promise. The table keeps the library loaded.
                unsafe {
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }
        }
    };
}
pub(super) use functions;

/// The layout of `ze_event_pool_desc_t` and `ze_event_desc_t`: a type, a chain, and `N` words.
#[repr(C)]
pub struct Description<const N: usize>(u32, *const c_void, [u32; N]);

functions!(Loader {
    zeEventPoolCreate(Handle, &Description<2>, u32, *mut Handle, &mut Handle) -> u32;
    zeEventPoolDestroy(Handle) -> u32;
    zeEventCreate(Handle, &Description<3>, &mut Handle) -> u32;
    zeEventDestroy(Handle) -> u32;
    zeEventHostSignal(Handle) -> u32;
    zeEventHostReset(Handle) -> u32;
    zeEventQueryStatus(Handle) -> u32;
    zeEventQueryKernelTimestamp(Handle, &mut [u64; 4]) -> u32;
    zeCommandListAppendBarrier(Handle, Handle, u32, *mut Handle) -> u32;
    zeCommandListAppendLaunchKernel(Handle, Handle, &[u32; 3], Handle, u32, *mut Handle) -> u32;
});

// Old loaders lack these.
functions!(NewLoader {
    zeEventGetEventPool(Handle, &mut Handle) -> u32;
    zeCommandListHostSynchronize(Handle, u64) -> u32;
});

// SAFETY: the declarations follow `ze_api.h`.
pub static LOADER: LazyLock<Loader> = LazyLock::new(|| unsafe { Loader::bind(open()) }.unwrap());
// SAFETY: as above.
pub static NEW_LOADER: LazyLock<NewLoader> =
    LazyLock::new(|| unsafe { NewLoader::bind(open()) }.unwrap());

fn open() -> libloading::Library {
    let name = if cfg!(windows) { "ze_loader.dll" } else { "libze_loader.so.1" };
    // SAFETY: this is the Level Zero loader.
    unsafe { libloading::Library::new(name) }.expect("this needs the Level Zero loader")
}

/// Makes a host-visible event pool, or gives the result code.
pub fn create_pool(gpu: &LevelZero, count: u32) -> Result<Handle, u32> {
    const EVENT_POOL_DESC: u32 = 0x10;
    const HOST_VISIBLE: u32 = 1;
    let description = Description(EVENT_POOL_DESC, ptr::null(), [HOST_VISIBLE, count]);
    let (context, mut device, mut pool) = (gpu.raw_context(), gpu.raw_device(), ptr::null_mut());
    // SAFETY: `gpu` keeps its context and device alive.
    match unsafe { (LOADER.zeEventPoolCreate)(context, &description, 1, &mut device, &mut pool) } {
        0 => Ok(pool),
        code => Err(code),
    }
}

/// # Safety
/// `index` is unused and within the pool, which no other thread uses.
pub unsafe fn create_event(pool: Handle, index: u32) -> Handle {
    const EVENT_DESC: u32 = 0x11;
    const HOST_SCOPE: u32 = 4;
    let description = Description(EVENT_DESC, ptr::null(), [index, HOST_SCOPE, HOST_SCOPE]);
    let mut event = ptr::null_mut();
    // SAFETY: passed on from the caller.
    assert_eq!(unsafe { (LOADER.zeEventCreate)(pool, &description, &mut event) }, 0);
    event
}
