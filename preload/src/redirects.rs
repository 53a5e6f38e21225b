//! Where each of the driver's functions now leads, and the tripwires in front of those that we do not know.
//!
//! An unknown call might record one of our events, or free one of our blocks. We cannot even know its
//! arguments, so its tripwire saves every register that could hold one, has us step aside, and then jumps
//! to the driver as if it had not been there.

use std::arch::global_asm;
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::driver::{Output, Status};
use crate::map::{Map, new_map};
use crate::threads::Lock;
use crate::{lifecycle, process};

const TRIPWIRES: usize = 1024;
const TRIPWIRE_BYTES: usize = 32;

static REDIRECTS: Lock<Redirects> = Lock::new(Redirects { targets: new_map(), names: Vec::new() });
/// The function behind each tripwire. Relaxed: it is set before the program gets the tripwire's address.
static BEHIND: [AtomicUsize; TRIPWIRES] = [const { AtomicUsize::new(0) }; TRIPWIRES];

struct Redirects {
    /// By the address of the driver's function.
    targets: Map<usize, usize>,
    /// Of the function behind each tripwire that is in use.
    names: Vec<String>,
}

/// A driver that had not been used has gone, and another is being loaded.
pub fn clear() {
    *REDIRECTS.lock() = Redirects { targets: new_map(), names: Vec::new() };
}

pub fn add(real: usize, target: usize) {
    REDIRECTS.lock().targets.insert(real, target);
}

/// Where the driver's function leads. One that leads nowhere yet gets a tripwire, if any is left.
pub fn target(real: usize, name: &str) -> Option<usize> {
    let Redirects { targets, names } = &mut *REDIRECTS.lock();
    if let Some(&target) = targets.get(&real) {
        return Some(target);
    }
    BEHIND.get(names.len())?.store(real, Relaxed);
    let tripwire = first_tripwire() + names.len() * TRIPWIRE_BYTES;
    names.push(name.into());
    targets.insert(real, tripwire);
    Some(tripwire)
}

/// Redirects the answer of a `cuGetProcAddress`, which the driver takes from a table of its own.
pub fn swap_answer(status: Status, name: Option<&CStr>, answer: Output<usize>) -> Status {
    if let Some((real, name)) = answer.written(status).filter(|&real| real != 0).zip(name)
        && answer.answer(|| target(real, &name.to_string_lossy())).is_none()
    {
        lifecycle::step_aside(|| "the driver has too many calls that it does not know".into());
    }
    status
}

fn first_tripwire() -> usize {
    unsafe extern "C" {
        safe static gpu_event_pool_tripwires: [u8; 0];
    }
    gpu_event_pool_tripwires.as_ptr().expose_provenance()
}

/// Gives the function behind the tripwire at this address.
extern "C" fn trip(tripwire: usize) -> usize {
    let index = (tripwire - first_tripwire()) / TRIPWIRE_BYTES;
    let reason =
        || format!("the program called {}, which it does not know", REDIRECTS.lock().names[index]);
    process::contain_panic(|| lifecycle::step_aside(reason));
    BEHIND[index].load(Relaxed)
}

#[cfg(target_arch = "x86_64")]
global_asm!(
    ".text",
    ".globl gpu_event_pool_tripwires",
    ".hidden gpu_event_pool_tripwires",
    ".balign {bytes}",
    "gpu_event_pool_tripwires:",
    ".rept {count}",
    "2: endbr64",
    "lea r11, [rip + 2b]",
    "jmp 3f",
    ".balign {bytes}",
    ".endr",
    "3:",
    // With the return address, these seven leave the stack aligned.
    ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
    "push \\register",
    ".endr",
    "sub rsp, 128",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "movaps [rsp + 16 * \\n], xmm\\n",
    ".endr",
    "mov rdi, r11",
    "call {trip}",
    "mov r11, rax",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "movaps xmm\\n, [rsp + 16 * \\n]",
    ".endr",
    "add rsp, 128",
    ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
    "pop \\register",
    ".endr",
    "jmp r11",
    bytes = const TRIPWIRE_BYTES,
    count = const TRIPWIRES,
    trip = sym trip,
);

#[cfg(target_arch = "aarch64")]
global_asm!(
    ".text",
    ".globl gpu_event_pool_tripwires",
    ".hidden gpu_event_pool_tripwires",
    ".balign {bytes}",
    "gpu_event_pool_tripwires:",
    ".rept {count}",
    "2: hint #34", // bti c
    "adr x17, 2b",
    "b 3f",
    ".balign {bytes}",
    ".endr",
    "3: stp x29, x30, [sp, #-224]!",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8",
    "str x\\n, [sp, #16 + 8 * \\n]",
    ".endr",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "str q\\n, [sp, #96 + 16 * \\n]",
    ".endr",
    "mov x0, x17",
    "bl {trip}",
    "mov x16, x0",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "ldr q\\n, [sp, #96 + 16 * \\n]",
    ".endr",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8",
    "ldr x\\n, [sp, #16 + 8 * \\n]",
    ".endr",
    "ldp x29, x30, [sp], #224",
    "br x16",
    bytes = const TRIPWIRE_BYTES,
    count = const TRIPWIRES,
    trip = sym trip,
);
