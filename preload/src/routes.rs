//! How a program's calls reach us, and how we find the driver behind them.
//!
//! A program that links the driver binds to our exports, since a preloaded library comes first. The
//! two other routes ask for an address: `dlsym`, and the driver's own `cuGetProcAddress`. For both we
//! let the real function answer, and swap the answer if it is a function that we replace.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{hint, mem, ptr};

use crate::driver::{SUCCESS, Status};
use crate::exports::EXPORTS;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// A function's name as a C string.
macro_rules! c_name {
    ($name:ident) => {
        const {
            match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }
        }
    };
}
pub(crate) use c_name;

/// One function that we replace.
pub struct Export {
    name: &'static CStr,
    /// Our version, under a private name that no other library can take over.
    replacement: *const (),
    /// What the loader binds the public name to.
    public: *const (),
    /// The driver's version, once found. Relaxed, because racing threads store the same address.
    real: AtomicPtr<c_void>,
}

// SAFETY: the pointers are addresses of functions.
unsafe impl Sync for Export {}

impl Export {
    pub const fn new(name: &'static CStr, replacement: *const (), public: *const ()) -> Self {
        Self { name, replacement, public, real: AtomicPtr::new(ptr::null_mut()) }
    }

    /// The driver's version, or null if there is no driver yet or it lacks this function.
    #[inline]
    pub fn real(&self) -> *mut c_void {
        let mut real = self.real.load(Relaxed);
        if real.is_null() {
            real = find_in_driver(self.name);
            self.real.store(real, Relaxed);
        }
        real
    }

    /// The version that ours hides, or null. An import library has one before it loads the driver.
    #[cold]
    #[inline(never)]
    pub fn hidden(&self) -> *mut c_void {
        // SAFETY: the name is a C string. As a tail call, it would count from our caller's library.
        hint::black_box(unsafe { real_dlsym()(libc::RTLD_NEXT, self.name.as_ptr()) })
    }
}

/// Looks in the driver that the program has loaded, which then stays loaded. It never loads one.
#[cold]
#[inline(never)]
pub fn find_in_driver(name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings, and `RTLD_NOLOAD` runs no initialiser.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let found = if driver.is_null() { driver } else { real_dlsym()(driver, name.as_ptr()) };
        // The program must not find an error of ours there.
        libc::dlerror();
        found
    }
}

/// It takes no lock and allocates nothing, because allocators and sanitizers call `dlsym` as they start.
fn real_dlsym() -> Dlsym {
    /// The oldest version, which every glibc keeps.
    const VERSION: &CStr =
        if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    /// Relaxed, because racing threads store the same address.
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let mut real = REAL.load(Relaxed);
    if real.is_null() {
        // SAFETY: both names are C strings.
        real = unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), VERSION.as_ptr()) };
        REAL.store(real, Relaxed);
    }
    // SAFETY: that is the type of `dlsym`.
    unsafe { mem::transmute::<*mut c_void, Option<Dlsym>>(real) }.expect("glibc has dlsym")
}

/// Jumps to the function that `choose_dlsym` picks. glibc's `dlsym` reads its return address to learn
/// who is asking, so after an ordinary call `RTLD_NEXT` would mean the library after ours.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax", // Aligns the stack.
        "call {choose}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        choose = sym choose_dlsym,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, #-32]!",
        "stp x0, x1, [sp, #16]",
        "bl {choose}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "br x16",
        choose = sym choose_dlsym,
    );
}

/// # Safety
/// As for `dlsym`.
unsafe extern "C" fn choose_dlsym(library: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: the caller passes a C string.
    let is_ours = library != libc::RTLD_NEXT && unsafe { export_named(name) }.is_some();
    if is_ours { dlsym_of_export } else { real_dlsym() }
}

/// # Safety
/// `name` is a C string.
unsafe fn export_named(name: *const c_char) -> Option<&'static Export> {
    // SAFETY: passed on from the caller.
    let name = unsafe { CStr::from_ptr(name) };
    EXPORTS.iter().copied().find(|export| export.name == name)
}

/// # Safety
/// As for `dlsym`.
unsafe extern "C" fn dlsym_of_export(library: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: these are the caller's arguments.
    unsafe {
        let Some(export) = export_named(name) else { return real_dlsym()(library, name) };
        // In this order, so that `dlerror` tells of the program's own lookup.
        let (real, found) = (export.real(), real_dlsym()(library, name));
        if !real.is_null() && found == real {
            export.replacement.cast_mut().cast()
        } else if real.is_null() && ptr::addr_eq(found, export.public) {
            // A program that probes for CUDA must not take us for a driver.
            export.hidden()
        } else {
            found
        }
    }
}

/// Swaps the answer of `cuGetProcAddress`. The driver has chosen among the function's versions, so
/// one that is newer than this library is left alone.
///
/// # Safety
/// `answer` is the output of a call that gave `status`.
pub unsafe fn swap_answer(status: Status, answer: *mut *mut c_void) -> Status {
    if status == SUCCESS
        // SAFETY: the driver has just written there.
        && let Some(answer) = unsafe { answer.as_mut() }.filter(|answer| !answer.is_null())
        && let Some(export) = EXPORTS.iter().find(|export| export.real() == *answer)
    {
        *answer = export.replacement.cast_mut().cast();
    }
    status
}
