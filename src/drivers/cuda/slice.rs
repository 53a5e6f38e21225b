//! Pooled memory as a typed slice that cudarc accepts.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::{CUdeviceptr, CUresult};
use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, DriverError, HostSlice,
    LaunchArgs, PushKernelArg, SyncOnDrop, ValidAsZeroBits,
};

use super::owned::Cuda;
use crate::backend::Backend;
use crate::completion::Timeline;
use crate::error::Error;
use crate::memory::{Allocation, Allocator};

/// An [`Allocation`] that holds values of `T`. It goes where a `CudaSlice` does: in a launch's
/// arguments, in copies, and in cuBLAS and whatever else takes a `DevicePtr`.
///
/// It has no events, and costs nothing to use on its allocator's stream. A copy or a library call on
/// another stream is correct too, but makes the host wait, unless you [`assume_ordered`](Self::assume_ordered).
/// For a launch on another stream, order the two streams and call [`used_on`](Self::used_on).
///
/// ```no_run
/// use gpu_event_pool::cuda::{Cuda, cudarc::driver::CudaContext};
/// use gpu_event_pool::{EventPool, MemoryPool};
///
/// let context = CudaContext::new(0)?;
/// let stream = context.new_stream()?;
/// let memory = MemoryPool::new(&EventPool::new(Cuda::new(context))?)?;
/// let allocator = memory.allocator(stream.clone())?;
///
/// let x = allocator.clone_htod(&[1.0_f32, 2.0, 3.0])?;
/// let mut y = allocator.alloc_zeros::<f32>(3)?;
/// stream.memcpy_dtod(&x, &mut y)?;
/// assert_eq!(stream.clone_dtoh(&y)?, [1.0, 2.0, 3.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct PooledSlice<T> {
    /// A launch takes its arguments by reference, so it needs a place that holds the address.
    address: CUdeviceptr,
    len: usize,
    allocation: Allocation<Cuda>,
    is_ordered_by_caller: bool,
    _values: PhantomData<fn() -> T>,
}

impl Allocator<Cuda> {
    /// Allocates `len` values and leaves them unset, which saves a call for the output of a kernel.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    ///
    /// # Safety
    /// Each value is written before it is read, unless any bits are a valid `T`.
    #[inline]
    pub unsafe fn alloc_uninit<T: DeviceRepr>(&self, len: usize) -> Result<PooledSlice<T>, Error> {
        const { assert!(align_of::<T>() <= crate::backend::MEMORY_ALIGNMENT) };
        let allocation = self.alloc(len.saturating_mul(size_of::<T>()))?;
        Ok(PooledSlice {
            address: allocation.address(),
            len,
            allocation,
            is_ordered_by_caller: false,
            _values: PhantomData,
        })
    }

    /// Allocates `len` values, and has the stream set them to zero.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    pub fn alloc_zeros<T: DeviceRepr + ValidAsZeroBits>(
        &self,
        len: usize,
    ) -> Result<PooledSlice<T>, Error> {
        // SAFETY: the next line writes every value.
        let mut slice = unsafe { self.alloc_uninit(len) }?;
        self.stream().memset_zeros(&mut slice).map_err(failure_of("cuMemsetD8Async"))?;
        Ok(slice)
    }

    /// Allocates a copy of `values`.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    pub fn clone_htod<T: DeviceRepr>(
        &self,
        values: &(impl HostSlice<T> + ?Sized),
    ) -> Result<PooledSlice<T>, Error> {
        // SAFETY: the next line writes every value.
        let mut slice = unsafe { self.alloc_uninit(values.len()) }?;
        self.stream().memcpy_htod(values, &mut slice).map_err(failure_of("cuMemcpyHtoDAsync"))?;
        Ok(slice)
    }
}

fn failure_of(call: &'static str) -> impl FnOnce(DriverError) -> Error {
    move |error| super::memory::error(call, error.0 as u32)
}

impl<T> PooledSlice<T> {
    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory that holds the values.
    pub fn allocation(&self) -> &Allocation<Cuda> {
        &self.allocation
    }

    /// As [`Allocation::used_on`].
    pub fn used_on(&self, timeline: &Timeline<Cuda>) {
        self.allocation.used_on(timeline);
    }

    /// Stops copies and library calls on other streams from making the host wait.
    ///
    /// # Safety
    /// From now on, you treat each of them as you must a launch. Its stream first waits for the
    /// allocator's and for any conflicting use, and is given to [`used_on`](Self::used_on).
    pub unsafe fn assume_ordered(&mut self) {
        self.is_ordered_by_caller = true;
    }

    /// Keeps safe code right on another stream: the call comes after the work of our stream and of each
    /// `used_on` stream, and has finished before anything else can touch the slice.
    #[inline]
    fn address_on<'a>(&self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        let allocator = self.allocation.allocator();
        let mut others = self.allocation.other_streams();
        others.retain(|other| **other != *stream);
        let is_own = **allocator.stream() == *stream && allocator.is_reachable();
        if self.is_ordered_by_caller || (is_own && others.is_empty()) {
            return (self.address, SyncOnDrop::Sync(None));
        }
        // The host cannot wait in a capture, where the caller has forked the streams and must join them.
        if matches!(allocator.events().backend().capture(stream), Ok(Some(_))) {
            return (self.address, SyncOnDrop::Sync(None));
        }
        let own = (!is_own).then(|| allocator.stream_from_here());
        for earlier in others.iter().map(|other| &**other).chain(own) {
            let waited = match allocator.events().record(earlier).and_then(|end| end.synchronize())
            {
                Ok(()) => Ok(()),
                // The call goes ahead whatever we return, so a full pool must not skip the wait.
                Err(Error::Exhausted { .. } | Error::WrongContext) => {
                    earlier.record_event(None).and_then(|end| end.synchronize())
                }
                Err(Error::Captured) => {
                    Err(DriverError(CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION))
                }
                Err(_) => Err(DriverError(CUresult::CUDA_ERROR_UNKNOWN)),
            };
            // cudarc's next call reports a failure, as it does its own failures here.
            stream.context().record_err(waited);
        }
        (self.address, SyncOnDrop::Sync(Some(stream)))
    }
}

impl<T> DeviceSlice<T> for PooledSlice<T> {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.allocation.allocator().stream()
    }
}

impl<T> DevicePtr<T> for PooledSlice<T> {
    #[inline]
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.address_on(stream)
    }
}

impl<T> DevicePtrMut<T> for PooledSlice<T> {
    #[inline]
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.address_on(stream)
    }
}

// SAFETY: a kernel takes a slice as its address, which is borrowed for as long as the arguments.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b PooledSlice<T>> for LaunchArgs<'a> {
    #[inline(always)]
    fn arg(&mut self, slice: &'b PooledSlice<T>) -> &mut Self {
        self.arg(&slice.address)
    }
}

// SAFETY: as for a shared slice.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut PooledSlice<T>> for LaunchArgs<'a> {
    #[inline(always)]
    fn arg(&mut self, slice: &'b mut PooledSlice<T>) -> &mut Self {
        self.arg(&slice.address)
    }
}

impl<T> fmt::Debug for PooledSlice<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("PooledSlice"))
            .field("len", &self.len)
            .field("allocation", &self.allocation)
            .finish()
    }
}
