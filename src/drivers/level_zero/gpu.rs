//! Opening or adopting a GPU, choosing its kind of event, and making its streams.

use std::ffi::c_void;
use std::sync::Arc;

use super::device::{Device, Ownership};
use super::discovery::{self, CounterBasedSupport};
use super::list_keeper::ListKeeper;
use super::loader::Handle;
use super::stream::LevelZeroStream;
use crate::Error;

/// The events of one device in one context.
#[derive(Clone, Debug)]
pub struct LevelZero {
    pub(super) device: Arc<Device>,
    pub(super) pool_flags: u32,
    /// `None` for ordinary events.
    pub(super) counter_based: Option<CounterBasedSupport>,
}

impl LevelZero {
    /// Opens a GPU, counted from 0 across all drivers, in a new context.
    ///
    /// # Errors
    /// [`Error::Unavailable`] with no loader, too old a one, or no such device, and
    /// [`Error::Driver`] if a driver call fails.
    pub fn new(ordinal: usize) -> Result<Self, Error> {
        Device::open(ordinal).map(Self::on)
    }

    /// Uses a runtime's own driver, device and context, and never destroys them.
    ///
    /// To keep to the contract below, a teardown that starts on your thread ends there, even inside
    /// a call that does not otherwise wait. [`adopt_with_owner`](Self::adopt_with_owner) has no such
    /// cost.
    ///
    /// # Errors
    /// [`Error::Unavailable`] with no loader or too old a one, and [`Error::Driver`] if the
    /// driver refuses the device.
    ///
    /// # Safety
    /// The handles are valid and belong together. They outlive the result and everything made from
    /// it, including a teardown that a host stream or the reactor has handed to another thread.
    /// [`wait_for_cleanup`](crate::wait_for_cleanup) waits for those.
    pub unsafe fn adopt(
        driver: *mut c_void,
        device: *mut c_void,
        context: *mut c_void,
    ) -> Result<Self, Error> {
        let [driver, device, context] = [driver, device, context].map(Handle);
        // SAFETY: passed on from the caller.
        unsafe { Device::adopt(driver, device, context, Ownership::Borrowed) }.map(Self::on)
    }

    /// Like [`adopt`](Self::adopt), and keeps `owner` for as long as the handles are needed.
    ///
    /// It may be dropped on any thread. If something made in the context has to be leaked, so is it.
    ///
    /// ```no_run
    /// use gpu_event_pool::level_zero::LevelZero;
    ///
    /// if LevelZero::is_available() {
    ///     let runtime = LevelZero::new(0)?; // stands for whatever owns your context
    ///     let (driver, device) = (runtime.raw_driver(), runtime.raw_device());
    ///     // SAFETY: the owner keeps its own handles alive.
    ///     unsafe { LevelZero::adopt_with_owner(driver, device, runtime.raw_context(), runtime) }?;
    /// }
    /// # Ok::<(), gpu_event_pool::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`adopt`](Self::adopt).
    ///
    /// # Safety
    /// The handles belong together, and are valid until `owner` is dropped.
    pub unsafe fn adopt_with_owner(
        driver: *mut c_void,
        device: *mut c_void,
        context: *mut c_void,
        owner: impl Send + 'static,
    ) -> Result<Self, Error> {
        let [driver, device, context] = [driver, device, context].map(Handle);
        // SAFETY: passed on from the caller.
        unsafe { Device::adopt(driver, device, context, Ownership::by(owner)) }.map(Self::on)
    }

    fn on(device: Device) -> Self {
        Self { device: Arc::new(device), pool_flags: 0, counter_based: None }
    }

    /// Whether there is a recent enough loader with a GPU.
    pub fn is_available() -> bool {
        discovery::gpus().is_ok()
    }

    /// Adds these `ze_event_pool_flags_t` to every block. The driver judges them when a pool is built.
    #[must_use]
    pub fn with_pool_flags(mut self, flags: u32) -> Self {
        self.pool_flags |= flags;
        self
    }

    /// Uses counter-based events, which are never reset or parked.
    ///
    /// Each record also signals a private ordinary event, so that "complete" means that the work's
    /// writes are visible. They are not destroyed in flight, so `trim` and teardown hold off.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the driver has no such events, and [`Error::Driver`] if it cannot
    /// be asked.
    pub fn with_counter_based_events(mut self) -> Result<Self, Error> {
        // SAFETY: a `Device` has a valid driver.
        let support = unsafe { CounterBasedSupport::of(self.device.driver) }?;
        if !support.without_pool && !support.in_pool {
            return Err(Error::unsupported(
                "the driver has no counter-based events; update it and the loader, or use ordinary events",
            ));
        }
        self.counter_based = Some(support);
        Ok(self)
    }

    /// Makes an in-order immediate command list, on the compute queue that has the fewest streams.
    ///
    /// Many GPUs offer only one such queue. Streams that share a queue run in turn, so a blocked one
    /// holds back the later work of the others.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device has no compute queue, and [`Error::Driver`] if a driver
    /// call fails.
    pub fn stream(&self) -> Result<Arc<LevelZeroStream>, Error> {
        ListKeeper::create(Arc::clone(&self.device)).map(LevelZeroStream::new)
    }

    /// Uses a runtime's own command list, and never destroys it.
    ///
    /// The stream's drop is the list's last use, so it waits for the events recorded and awaited on
    /// it, on whichever thread it runs. [`adopt_stream_with_owner`](Self::adopt_stream_with_owner)
    /// has no such cost.
    ///
    /// On Intel's driver, a `zeCommandListHostSynchronize` that overlaps an append can mark that
    /// append as finished. Going through [`LevelZeroStream::append`] and
    /// [`LevelZeroStream::synchronize`] rules this out.
    ///
    /// # Safety
    /// `list` is an in-order immediate list of this device and context. It is adopted only once, and
    /// outlives the result's drop. Timelines, marks and allocators hold the result too, and so do the values
    /// and blocks that were used on it. After a callback has dropped any, the cleanup thread may hold it.
    /// Your own appends go through [`LevelZeroStream::append`], or never overlap with a record, wait or
    /// mark on the stream.
    pub unsafe fn adopt_stream(&self, list: *mut c_void) -> Arc<LevelZeroStream> {
        let device = Arc::clone(&self.device);
        // SAFETY: passed on from the caller.
        LevelZeroStream::new(unsafe {
            ListKeeper::adopt(device, Handle(list), Ownership::Borrowed)
        })
    }

    /// Like [`adopt_stream`](Self::adopt_stream), and keeps `owner` until the stream has been dropped
    /// and the list is idle.
    ///
    /// It may be dropped on any thread. If the list cannot be seen to go idle, it is leaked.
    ///
    /// # Safety
    /// As for [`adopt_stream`](Self::adopt_stream), except that `list` is valid until `owner` is
    /// dropped. Any thread may ask whether the list is idle until then, so append nothing to it
    /// between the stream's drop and the owner's.
    pub unsafe fn adopt_stream_with_owner(
        &self,
        list: *mut c_void,
        owner: impl Send + 'static,
    ) -> Arc<LevelZeroStream> {
        let (device, ownership) = (Arc::clone(&self.device), Ownership::by(owner));
        // SAFETY: passed on from the caller.
        LevelZeroStream::new(unsafe { ListKeeper::adopt(device, Handle(list), ownership) })
    }

    /// The `ze_driver_handle_t`, borrowed.
    pub fn raw_driver(&self) -> *mut c_void {
        self.device.driver.0
    }

    /// The `ze_device_handle_t`, borrowed.
    pub fn raw_device(&self) -> *mut c_void {
        self.device.handle.0
    }

    /// The `ze_context_handle_t`, borrowed.
    pub fn raw_context(&self) -> *mut c_void {
        self.device.context.0
    }

    pub(super) fn check_context(&self, stream: &LevelZeroStream) -> Result<(), Error> {
        if self.device.is(&stream.list.device) { Ok(()) } else { Err(Error::WrongContext) }
    }
}
