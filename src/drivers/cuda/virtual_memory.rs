//! CUDA's virtual memory, for the device and for pinned host memory.
//!
//! Unlike the driver's allocators, these calls neither stall launches nor disturb a capture. They also
//! belong to no context, so pages outlive a reset and can still be freed afterwards.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::LazyLock;

use super::backend::CudaBackend;
use super::driver::{DRIVER, LIBRARY, is_fault};
use super::memory::{available, device_of, unless_full};
use crate::backend::{MemoryKind, VirtualMemory};
use crate::drivers::symbols::driver_functions;
use crate::error::Error;

const ALLOCATION_TYPE_PINNED: c_uint = 1;
const LOCATION_DEVICE: c_uint = 1;
const LOCATION_HOST_NUMA: c_uint = 3;
const ACCESS_READ_WRITE: c_uint = 3;
const GRANULARITY_MINIMUM: c_uint = 0;
const ATTRIBUTE_HAS_VIRTUAL_MEMORY: c_uint = 102;
const ATTRIBUTE_HOST_NUMA_ID: c_uint = 134;

/// Mapping stops only when memory runs out, so above this size we first ask whether it will.
const LARGE: u64 = 256 << 20;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Location {
    kind: c_uint,
    id: c_int,
}

#[repr(C)]
pub(super) struct Properties {
    kind: c_uint,
    handle_types: c_uint,
    location: Location,
    windows_attributes: *mut c_void,
    flags: [u8; 8],
}

#[repr(C)]
pub(super) struct AccessRight {
    location: Location,
    flags: c_uint,
}

driver_functions!(Mapper {
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    fn cuMemGetAllocationGranularity(bytes: *mut usize, of: *const Properties, option: c_uint);
    fn cuMemAddressReserve(address: *mut u64, bytes: usize, alignment: usize, hint: u64, flags: u64);
    fn cuMemAddressFree(address: u64, bytes: usize);
    fn cuMemCreate(memory: *mut u64, bytes: usize, properties: *const Properties, flags: u64);
    fn cuMemRelease(memory: u64);
    fn cuMemMap(address: u64, bytes: usize, offset: usize, memory: u64, flags: u64);
    fn cuMemUnmap(address: u64, bytes: usize);
    fn cuMemSetAccess(address: u64, bytes: usize, rights: *const AccessRight, count: usize);
});

// SAFETY: the declarations follow `cuda.h`.
static MAPPER: LazyLock<Mapper> = LazyLock::new(|| unsafe { Mapper::bind(*LIBRARY) });

impl Mapper {
    fn error(&self, call: &'static str, code: u32) -> Error {
        DRIVER.error(call, code)
    }
}

pub(super) struct Pages<B> {
    backend: B,
    kind: MemoryKind,
    device: Location,
    home: Location,
    granule: u64,
}

impl<B: CudaBackend> Pages<B> {
    /// `None` if the device or the driver cannot map this kind. Pinned memory needs CUDA 12.2.
    pub(super) fn open(backend: &B, kind: MemoryKind) -> Option<Self> {
        let device =
            Location { kind: LOCATION_DEVICE, id: device_of(backend.core_context()).ok()? };
        let attribute = |name| {
            let mut value = 0;
            // SAFETY: `value` is ours.
            unsafe { MAPPER.cuDeviceGetAttribute(&mut value, name, device.id) }.ok().map(|()| value)
        };
        attribute(ATTRIBUTE_HAS_VIRTUAL_MEMORY).filter(|&has_it| has_it != 0)?;
        let home = match kind {
            MemoryKind::Device => device,
            // A machine with only one node gives -1.
            MemoryKind::Pinned => {
                Location { kind: LOCATION_HOST_NUMA, id: attribute(ATTRIBUTE_HOST_NUMA_ID)?.max(0) }
            }
        };
        let (mut pages, mut granule) =
            (Self { backend: backend.clone(), kind, device, home, granule: 0 }, 0);
        // SAFETY: `granule` is ours, and the properties are valid.
        unsafe {
            MAPPER.cuMemGetAllocationGranularity(
                &mut granule,
                &pages.properties(),
                GRANULARITY_MINIMUM,
            )
        }
        .ok()?;
        pages.granule = granule as u64;
        granule.is_power_of_two().then_some(pages)
    }

    fn properties(&self) -> Properties {
        Properties {
            kind: ALLOCATION_TYPE_PINNED,
            handle_types: 0,
            location: self.home,
            windows_attributes: std::ptr::null_mut(),
            flags: [0; 8],
        }
    }

    /// The driver unmaps only what one call has mapped, so each granule is memory of its own.
    ///
    /// # Safety
    /// The granule is reserved, and not mapped.
    unsafe fn map_granule(&self, address: u64) -> Result<(), Error> {
        let (mut memory, bytes) = (0, self.granule as usize);
        // SAFETY: passed on from the caller, and `memory` is ours.
        unsafe {
            MAPPER.cuMemCreate(&mut memory, bytes, &self.properties(), 0)?;
            let outcome = MAPPER.cuMemMap(address, bytes, 0, memory, 0);
            // The mapping is now its only owner, so unmapping will free it.
            let _ = MAPPER.cuMemRelease(memory);
            outcome
        }
    }
}

// SAFETY: each call does what the driver documents for it, and `map` undoes a partial success.
unsafe impl<B: CudaBackend> VirtualMemory for Pages<B> {
    fn granule(&self) -> u64 {
        self.granule
    }

    fn usual_reservation(&self) -> u64 {
        match self.kind {
            MemoryKind::Device => 512 << 30,
            MemoryKind::Pinned => 64 << 30,
        }
    }

    fn reserve(&self, bytes: u64) -> Result<Option<u64>, Error> {
        let (mut address, granule) = (0, self.granule as usize);
        // SAFETY: `address` is ours.
        let reserve =
            || unsafe { MAPPER.cuMemAddressReserve(&mut address, bytes as usize, granule, 0, 0) };
        // The driver has more than one code for too many addresses, and has passed our other checks.
        Ok(DRIVER.relaxed(reserve).ok().map(|()| address))
    }

    unsafe fn map(&self, address: u64, bytes: u64) -> Result<bool, Error> {
        self.backend.core_context().check_alive()?;
        let room = || available(self.backend.core_context(), self.kind);
        if bytes > LARGE && room().is_some_and(|room| bytes > room as u64) {
            return Ok(false);
        }
        let rights = [self.device, self.home]
            .map(|location| AccessRight { location, flags: ACCESS_READ_WRITE });
        let (count, mut mapped) = (1 + usize::from(self.kind == MemoryKind::Pinned), 0);
        // SAFETY: passed on from the caller, and there are at least `count` rights.
        let outcome = DRIVER.relaxed(|| unsafe {
            while mapped < bytes {
                self.map_granule(address + mapped)?;
                mapped += self.granule;
            }
            MAPPER.cuMemSetAccess(address, bytes as usize, rights.as_ptr(), count)
        });
        if outcome.is_err() && mapped > 0 {
            // SAFETY: nobody has seen these pages. If this fails too, the next map here reports it.
            let _ = unsafe { self.unmap(address, mapped) };
        }
        Ok(unless_full(outcome)?.is_some())
    }

    unsafe fn unmap(&self, address: u64, bytes: u64) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        DRIVER.relaxed(|| unsafe { MAPPER.cuMemUnmap(address, bytes as usize) })
    }

    unsafe fn release(&self, address: u64, bytes: u64) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        DRIVER.relaxed(|| unsafe { MAPPER.cuMemAddressFree(address, bytes as usize) })
    }

    fn ends_all_work(&self, error: &Error) -> bool {
        is_fault(error) || self.backend.core_context().check_alive().is_err()
    }
}
