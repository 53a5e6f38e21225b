//! What every hook has in common.

use crate::driver::{self, Handle, OUT_OF_MEMORY, SUCCESS, Status};
use crate::memory::shortage::{self, Need};
use crate::process::{self, Phase};
use crate::{give_way, order};

/// The program's call, as its handler sees it.
#[derive(Clone, Copy)]
pub struct Call<Forward, Real> {
    /// Makes the call as the program made it.
    pub as_made: Forward,
    /// The driver's function, for a call with other arguments. Its status needs to be `checked`.
    pub real: Real,
    /// What a null stream means to this function.
    pub default_stream: Handle,
}

impl<Forward: Fn() -> Status, Real> Call<Forward, Real> {
    #[inline(always)]
    pub fn stream(&self, stream: Handle) -> Handle {
        if stream == Handle::NULL { self.default_stream } else { stream }
    }

    #[inline(always)]
    pub fn forward(&self) -> Status {
        checked(&self.as_made)
    }

    /// Forwards a call that queues something on that stream.
    #[inline(always)]
    pub fn queue(&self, stream: Handle) -> Status {
        let status = self.forward();
        order::take_turn(self.stream(stream));
        status
    }

    /// Like `queue`, for a batch, whose first part must not run twice.
    pub fn queue_once(&self, stream: Handle) -> Status {
        let status = note_fault((self.as_made)());
        order::take_turn(self.stream(stream));
        status
    }

    /// Forwards an allocation of device memory.
    ///
    /// # Safety
    /// `stream` is the call's own, if it has one.
    #[inline(always)]
    pub unsafe fn allocate(&self, bytes: usize, stream: Option<Handle>) -> Status {
        let stream = stream.map(|stream| self.stream(stream));
        let status = match (self.as_made)() {
            // SAFETY: passed on from the caller.
            OUT_OF_MEMORY => unsafe {
                shortage::retry(Need { device_bytes: Some(bytes), stream }, &self.as_made)
            },
            status => note_fault(status),
        };
        stream.map(order::take_turn);
        status
    }

    #[inline(always)]
    pub fn launch(&self, stream: Handle) -> Status {
        give_way::before_launch();
        self.queue(stream)
    }
}

/// Makes a call of the driver's, and acts on an error that concerns us.
#[inline(always)]
pub fn checked(call: impl Fn() -> Status) -> Status {
    match call() {
        // SAFETY: the need names no stream.
        OUT_OF_MEMORY => unsafe { shortage::retry(Need::default(), &call) },
        status => note_fault(status),
    }
}

/// Once the program knows of a fault, it must get the driver's error from every later call.
#[inline(always)]
fn note_fault(status: Status) -> Status {
    if status != SUCCESS && driver::is_fault(status) {
        process::enter(Phase::SteppingAside, || format!("the driver reported fault {status}"));
    }
    status
}

/// Defines the hooks, and `install`. The names in a row share its signature.
///
/// An argument with no type is an integer or a pointer, which we pass on in its register or stack slot
/// without knowing its width. A stream is one of those.
macro_rules! hooks {
    ($($($name:ident)|+ ($($signature:tt)*) => |$call:ident| $handler:expr;)*) => {
        $(hook_row!([$($name)+] ($($signature)*) |$call| $handler);)*

        /// Gives the hook for a call, which from now on forwards to `real`.
        ///
        /// # Safety
        /// `real` is the driver's function of that name: its form for per-thread default streams, or the other.
        pub unsafe fn install(name: &str, is_per_thread: bool, real: usize) -> Option<usize> {
            let (reals, hooks) = match name {
                $($(stringify!($name) => (&$name::REAL, $name::HOOKS.map(|hook| hook as usize)),)+)*
                _ => return None,
            };
            reals[usize::from(is_per_thread)].store(real, std::sync::atomic::Ordering::Relaxed);
            Some(hooks[usize::from(is_per_thread)])
        }
    };
}

macro_rules! hook_row {
    ([$($name:ident)+] $signature:tt |$call:ident| $handler:expr) => {
        $(hook!($name $signature |$call| $handler);)+
    };
}

macro_rules! type_or_word {
    () => {
        Handle
    };
    ($type:ty) => {
        $type
    };
}

macro_rules! hook {
    ($name:ident ($($argument:ident $(: $type:ty)?),* $(,)?) |$call:ident| $handler:expr) => {
        #[allow(non_snake_case, unused_unsafe)]
        mod $name {
            use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

            // The row's own types and handlers.
            use super::*;
            use crate::driver::UNKNOWN;
            use crate::hooks::call::Call;
            use crate::process::{self, Phase};

            type Function = unsafe extern "C" fn($(type_or_word!($($type)?)),*) -> Status;

            /// Relaxed: they are written under the loader's lock, before the program can reach a hook.
            pub static REAL: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
            pub const HOOKS: [Function; 2] = [hook::<false>, hook::<true>];

            unsafe extern "C" fn hook<const IS_PER_THREAD: bool>(
                $($argument: type_or_word!($($type)?)),*
            ) -> Status {
                let real = REAL[usize::from(IS_PER_THREAD)].load(Relaxed);
                // SAFETY: `install` stored it before it gave out this hook, and the signature follows `cuda.h`.
                let real = unsafe { std::mem::transmute::<usize, Function>(real) };
                // SAFETY: these are the program's arguments.
                let as_made = move || unsafe { real($($argument),*) };
                if process::has_reached(Phase::Off) {
                    return as_made();
                }
                let default_stream =
                    if IS_PER_THREAD { Handle::PER_THREAD_STREAM } else { Handle::LEGACY_STREAM };
                let $call = Call { as_made, real, default_stream };
                // SAFETY: a handler needs only that its arguments are those of the program's call.
                process::contain_panic(|| unsafe { $handler }).unwrap_or(UNKNOWN)
            }
        }
    };
}
