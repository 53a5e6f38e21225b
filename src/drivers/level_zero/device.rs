//! One device in one context, and the driver objects made from them.

use std::collections::HashSet;
use std::sync::{Mutex, Once, OnceLock};
use std::time::Duration;
use std::{fmt, mem, ptr};

use super::abi::*;
use super::discovery;
use super::hang::HangCheck;
use super::list_keeper::Queue;
use super::loader::{Handle, create, enumerate, loader};
use super::memory::Trial;
use crate::Error;
use crate::drivers::exit;
use crate::sync::{Origin, lock};

/// Who keeps a context or a command list alive.
pub(super) enum Ownership {
    /// We made it, and we destroy it.
    Ours,
    /// The owner that the caller handed over. The mutex only makes it `Sync`.
    Owner { _value: Mutex<Box<dyn Send>> },
    /// The caller, for only as long as the safety contract says.
    Borrowed,
}

impl Ownership {
    pub(super) fn by(owner: impl Send + 'static) -> Self {
        Self::Owner { _value: Mutex::new(Box::new(owner)) }
    }

    pub(super) fn is_borrowed(&self) -> bool {
        matches!(self, Self::Borrowed)
    }
}

pub(super) struct Device {
    pub(super) driver: Handle,
    pub(super) handle: Handle,
    pub(super) context: Handle,
    pub(super) clock: Clock,
    /// The device's `maxMemAllocSize`.
    pub(super) largest_allocation: u64,
    memory_size: OnceLock<u64>,
    pub(super) trial: Mutex<Trial>,
    pub(super) hang: HangCheck,
    pub(super) origin: Origin,
    pub(super) ownership: Ownership,
    /// Objects that must stay, because they or their events could not be destroyed. The API forbids
    /// destroying a pool before its events, or a context before any of these.
    leaked: Mutex<HashSet<Handle>>,
}

impl Device {
    pub(super) fn open(ordinal: usize) -> Result<Self, Error> {
        let gpus = discovery::gpus()?;
        let &(driver, handle) = gpus.get(ordinal).ok_or_else(|| {
            let count = gpus.len();
            Error::unavailable(format!("no Level Zero GPU {ordinal}; pick one below {count}"))
        })?;
        // SAFETY: the loader has just given us these, and the context is set before any use.
        let mut device =
            unsafe { Self::adopt(driver, handle, Handle::default(), Ownership::Borrowed) }?;
        let description =
            ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
        // SAFETY: the driver is valid, and so is the description.
        device.context =
            create(|out| unsafe { loader().zeContextCreate(driver, &description, out) })?;
        device.ownership = Ownership::Ours;
        Ok(device)
    }

    /// # Safety
    /// The handles belong together, and are valid whenever the result is used.
    pub(super) unsafe fn adopt(
        driver: Handle,
        handle: Handle,
        context: Handle,
        ownership: Ownership,
    ) -> Result<Self, Error> {
        static WATCHING: Once = Once::new();
        loader().require()?;
        WATCHING.call_once(exit::watch_for_exit);
        // With this type, the resolution is in ticks per second rather than rounded nanoseconds.
        let mut properties = ze_device_properties_t {
            stype: ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2,
            ..Default::default()
        };
        // SAFETY: the device is valid, and `properties` is ours.
        unsafe { loader().zeDeviceGetProperties(handle, &mut properties) }?;
        let clock = Clock {
            ticks_per_second: properties.timerResolution,
            valid_bits: properties.kernelTimestampValidBits,
        };
        // SAFETY: passed on from the caller.
        let hang = unsafe { HangCheck::new(handle) };
        Ok(Self {
            driver,
            handle,
            context,
            clock,
            largest_allocation: properties.maxMemAllocSize,
            memory_size: OnceLock::new(),
            trial: Mutex::default(),
            hang,
            origin: Origin::here(),
            ownership,
            leaked: Mutex::default(),
        })
    }

    /// The bytes of all the device's memory. It is asked for once, when first needed.
    pub(super) fn memory_size(&self) -> Result<u64, Error> {
        if let Some(&size) = self.memory_size.get() {
            return Ok(size);
        }
        let blank = ze_device_memory_properties_t {
            stype: ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES,
            ..Default::default()
        };
        // SAFETY: the device is valid, and `enumerate` passes a count and room for that many.
        let memories = enumerate(blank, |count, out| unsafe {
            loader().zeDeviceGetMemoryProperties(self.handle, count, out)
        })?;
        Ok(*self.memory_size.get_or_init(|| memories.iter().map(|memory| memory.totalSize).sum()))
    }

    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        (self.context, self.handle) == (other.context, other.handle)
    }

    /// Makes an in-order immediate command list.
    pub(super) fn create_list(&self, queue: Queue) -> Result<Handle, Error> {
        let description = ze_command_queue_desc_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: queue.ordinal,
            index: queue.index,
            flags: ZE_COMMAND_QUEUE_FLAG_IN_ORDER,
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            ..Default::default()
        };
        // SAFETY: the handles and the description are valid.
        create(|out| unsafe {
            loader().zeCommandListCreateImmediate(self.context, self.handle, &description, out)
        })
    }

    /// Makes a host-visible event pool.
    pub(super) fn create_pool(
        &self,
        count: usize,
        flags: u32,
        counter_based: bool,
    ) -> Result<Handle, Error> {
        let extension = ze_event_pool_counter_based_exp_desc_t {
            stype: ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC,
            pNext: ptr::null(),
            flags: ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_IMMEDIATE,
        };
        let description = ze_event_pool_desc_t {
            stype: ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            pNext: if counter_based { ptr::from_ref(&extension).cast() } else { ptr::null() },
            flags: flags | ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: count as u32,
        };
        let mut device = self.handle;
        // SAFETY: the handles are valid, and both descriptions outlive the call.
        create(|out| unsafe {
            loader().zeEventPoolCreate(self.context, &description, 1, &mut device, out)
        })
    }

    /// Makes a host-visible counter-based event that belongs to no pool.
    pub(super) fn create_counter_based_event(&self, timing: bool) -> Result<Handle, Error> {
        let description = ze_event_counter_based_desc_t {
            stype: ZE_STRUCTURE_TYPE_EVENT_COUNTER_BASED_DESC,
            pNext: ptr::null(),
            flags: ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE
                | ZE_EVENT_COUNTER_BASED_FLAG_HOST_VISIBLE
                | if timing { ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP } else { 0 },
            signal: ZE_EVENT_SCOPE_FLAG_HOST,
            wait: ZE_EVENT_SCOPE_FLAG_HOST,
        };
        // SAFETY: the handles and the description are valid.
        create(|out| unsafe {
            loader().zeEventCounterBasedCreate(self.context, self.handle, &description, out)
        })
    }

    /// # Safety
    /// The event is from `pool`, no list refers to it, and it is not used again.
    pub(super) unsafe fn destroy_event(
        &self,
        event: Handle,
        pool: Option<Handle>,
    ) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { loader().zeEventDestroy(event) }.inspect_err(|_| self.leak(pool.unwrap_or(event)))
    }

    /// Destroys a pool, unless one of its events is left.
    ///
    /// # Safety
    /// Each of its events has been destroyed, unless the pool was passed to `leak`. It is not used
    /// again.
    pub(super) unsafe fn destroy_pool(&self, pool: Handle) -> Result<(), Error> {
        if lock(&self.leaked).contains(&pool) {
            return Ok(());
        }
        // SAFETY: its events are gone.
        unsafe { loader().zeEventPoolDestroy(pool) }.inspect_err(|_| self.leak(pool))
    }

    /// # Safety
    /// The list is idle or lost, and is not used again.
    pub(super) unsafe fn destroy_list(&self, list: Handle) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { loader().zeCommandListDestroy(list) }.inspect_err(|_| self.leak(list))
    }

    /// Keeps this object, and so the context, from being destroyed.
    pub(super) fn leak(&self, object: Handle) {
        lock(&self.leaked).insert(object);
    }
}

/// # Safety
/// `index` is unused and within the pool, in which no other thread is creating.
pub(super) unsafe fn create_event(pool: Handle, index: usize) -> Result<Handle, Error> {
    let description = ze_event_desc_t {
        stype: ZE_STRUCTURE_TYPE_EVENT_DESC,
        pNext: ptr::null(),
        index: index as u32,
        signal: ZE_EVENT_SCOPE_FLAG_HOST,
        wait: ZE_EVENT_SCOPE_FLAG_HOST,
    };
    // SAFETY: passed on from the caller.
    create(|out| unsafe { loader().zeEventCreate(pool, &description, out) })
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.origin.is_inherited() || !lock(&self.leaked).is_empty() {
            // An owner would destroy the context too.
            mem::forget(mem::replace(&mut self.ownership, Ownership::Borrowed));
        } else if let Ownership::Ours = self.ownership {
            // SAFETY: every block and list that still exists would hold this `Device`.
            let _ = unsafe { loader().zeContextDestroy(self.context) };
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Device"))
            .field("handle", &self.handle.0)
            .field("context", &self.context.0)
            .finish_non_exhaustive()
    }
}

/// The device's timestamp counter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    ticks_per_second: u64,
    valid_bits: u32,
}

impl Clock {
    /// The time between two readings. The counter wraps, so unless their order is known, more than
    /// half its range means that `end` came first.
    pub(super) fn between(self, start: u64, end: u64, is_ordered: bool) -> Option<Duration> {
        let mask = u64::MAX >> (64 - self.valid_bits.clamp(1, 64));
        let ticks = Some(end.wrapping_sub(start) & mask)
            .filter(|&ticks| is_ordered || ticks <= mask / 2)?;
        let rate = self.ticks_per_second.max(1);
        let nanoseconds = u128::from(ticks % rate) * 1_000_000_000 / u128::from(rate);
        Some(Duration::new(ticks / rate, nanoseconds as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: Clock = Clock { ticks_per_second: 19_200_000, valid_bits: 32 };

    #[test]
    fn an_interval_may_span_the_wrap() {
        assert_eq!(CLOCK.between((1 << 32) - 96, 96, false), Some(Duration::from_micros(10)));
    }

    #[test]
    fn only_a_known_order_allows_more_than_half_the_range() {
        assert_eq!(CLOCK.between(0, 200 * 19_200_000, true), Some(Duration::from_secs(200)));
        assert_eq!(CLOCK.between(0, 200 * 19_200_000, false), None);
    }
}
