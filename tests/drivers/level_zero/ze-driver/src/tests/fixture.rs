//! Safe wrappers over the entry points.

use std::ffi::{CStr, c_void};
use std::ptr::{from_ref, null};
use std::time::{Duration, Instant};

pub use crate::abi::*;
pub use crate::api::{context, controls, event, list};
pub use crate::handle::Handle;

/// Long enough never to expire on a busy machine.
pub const PATIENT_NS: u64 = 30_000_000_000;
/// Long enough for a list to do what it should not.
pub const BRIEF_NS: u64 = 20_000_000;
pub const TIMED: u32 = POOL_FLAG_HOST_VISIBLE | POOL_FLAG_KERNEL_TIMESTAMP;

pub fn header(stype: u32) -> Header {
    Header { stype, next: null() }
}

#[track_caller]
pub fn ok(status: Status) {
    assert_eq!(status, SUCCESS, "status {status:#x}");
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_nanos(PATIENT_NS));
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn created(create: impl FnOnce(&mut Handle) -> Status) -> Result<Handle, Status> {
    let mut handle = Handle::NULL;
    match create(&mut handle) {
        SUCCESS => Ok(handle),
        status => Err(status),
    }
}

pub fn queue_desc() -> QueueDesc {
    QueueDesc {
        header: header(STYPE_QUEUE_DESC),
        ordinal: 1,
        index: 0,
        flags: QUEUE_FLAG_IN_ORDER,
        mode: 0,
        priority: 0,
    }
}

pub fn pool_desc(flags: u32) -> PoolDesc {
    PoolDesc { header: header(STYPE_POOL_DESC), flags, count: 1 << 20 }
}

pub fn event_desc(index: u32) -> EventDesc {
    EventDesc { header: header(STYPE_EVENT_DESC), index, signal_scope: 0, wait_scope: 0 }
}

pub fn counter_desc(flags: u32) -> CounterBasedDesc {
    CounterBasedDesc { header: header(STYPE_COUNTER_BASED_DESC), flags }
}

pub struct Gpu(pub Handle);

impl Gpu {
    pub fn new() -> Self {
        let desc = ContextDesc { header: header(STYPE_CONTEXT_DESC), flags: 0 };
        // SAFETY: both pointers come from references.
        Self(created(|out| unsafe { context::create(Handle::DRIVER, &desc, out) }).unwrap())
    }

    pub fn try_pool(
        &self,
        mut desc: PoolDesc,
        next: Option<CounterBasedDesc>,
    ) -> Result<Handle, Status> {
        desc.header.next = next.as_ref().map_or(null(), |next| from_ref(next).cast());
        // SAFETY: the pointers come from references to values that outlive the call.
        created(|out| unsafe { event::create_pool(self.0, &desc, 1, &Handle::DEVICE, out) })
    }

    pub fn try_list(&self, desc: QueueDesc) -> Result<Handle, Status> {
        // SAFETY: both pointers come from references.
        created(|out| unsafe { list::create_immediate(self.0, Handle::DEVICE, &desc, out) })
    }

    pub fn pool(&self, flags: u32) -> Handle {
        self.try_pool(pool_desc(flags), None).unwrap()
    }

    pub fn list(&self) -> Handle {
        self.try_list(queue_desc()).unwrap()
    }

    /// A list, and the event that holds it shut until the host signals it.
    pub fn gated_list(&self) -> (Handle, Handle) {
        let (list, gate) = (self.list(), self.event());
        ok(wait(list, gate));
        (list, gate)
    }

    pub fn event(&self) -> Handle {
        try_event(self.pool(TIMED), event_desc(0)).unwrap()
    }

    pub fn counter_event(&self, flags: u32) -> Handle {
        let pool = self.try_pool(pool_desc(TIMED), Some(counter_desc(flags)));
        try_event(pool.unwrap(), event_desc(0)).unwrap()
    }

    pub fn breaches(&self) -> u64 {
        controls::breaches(self.0)
    }

    pub fn calls(&self, name: &CStr) -> u64 {
        // SAFETY: the name is a C string.
        unsafe { controls::calls(self.0, name.as_ptr()) }
    }

    pub fn fail_nth(&self, name: &CStr, nth: u64) {
        // SAFETY: the name is a C string.
        unsafe { controls::fail_nth(self.0, name.as_ptr(), nth) }
    }

    #[track_caller]
    pub fn assert_breach(&self, expected: Status, call: impl FnOnce() -> Status) {
        let before = self.breaches();
        assert_eq!(call(), expected);
        assert_eq!(self.breaches(), before + 1);
    }
}

pub fn try_event(pool: Handle, desc: EventDesc) -> Result<Handle, Status> {
    // SAFETY: both pointers come from references.
    created(|out| unsafe { event::create(pool, &desc, out) })
}

pub fn wait(list: Handle, event: Handle) -> Status {
    // SAFETY: the pointer refers to one handle.
    unsafe { list::append_waits(list, 1, &event) }
}

pub fn barrier(list: Handle, signal: Handle, waits: &[Handle]) -> Status {
    // SAFETY: the pointer and count describe one slice.
    unsafe { list::append_barrier(list, signal, waits.len() as u32, waits.as_ptr()) }
}

pub fn launch(
    list: Handle,
    signal: Handle,
    waits: &[Handle],
    body: impl FnOnce() + Send + 'static,
) -> Status {
    type Body = Box<dyn FnOnce() + Send>;
    extern "C" fn run(data: *mut c_void) {
        // SAFETY: `data` is the box made below, and a kernel runs at most once.
        unsafe { Box::from_raw(data.cast::<Body>())() }
    }
    let kernel = Kernel { run, data: Box::into_raw(Box::<Body>::new(Box::new(body))).cast() };
    // SAFETY: the pointers come from references, and the kernel's body is `Send` and `'static`.
    unsafe {
        list::append_launch(list, &kernel, &[1; 3], signal, waits.len() as u32, waits.as_ptr())
    }
}

pub fn timestamps(event: Handle) -> Result<TickSpan, Status> {
    let mut answer = KernelTimestamps::default();
    // SAFETY: the pointer comes from a reference.
    match unsafe { event::query_timestamps(event, &mut answer) } {
        SUCCESS => Ok(answer.global),
        status => Err(status),
    }
}

#[track_caller]
pub fn drain(list: Handle) {
    ok(list::host_synchronize(list, PATIENT_NS));
}
