//! Slices of device memory, and their views.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, DriverError, HostSlice,
    LaunchArgs, PushKernelArg, SyncOnDrop, ValidAsZeroBits,
};

use super::super::driver::DRIVER;
use super::super::owned::Cuda;
use super::part::{Caller, Memory, Part};
use super::views::{exclusive_methods, shared_methods, within};
use crate::completion::{Fence, Timeline};
use crate::error::Error;
use crate::memory::{Allocation, Allocator};

/// Values of `T` in pooled device memory. It goes where a `CudaSlice` does: in a launch's arguments,
/// in copies, and in cuBLAS and whatever else takes a `DevicePtr`.
///
/// It orders its own uses, and records an event only when it changes stream. A copy or a library call
/// comes after every use that it conflicts with. Only the device waits, if that stream has a timeline
/// or an allocator. On any other stream, or if a graph has used the slice elsewhere, the host waits too.
///
/// A launch does not show its stream to its arguments. So pass the slice itself only to a launch on
/// the allocator's stream, and [`read`](Self::read) or [`write`](Self::write) to any other.
///
/// Drop it as soon as its work is queued. A graph that has used it keeps the memory. After a copy to
/// another context, the host waits for all of that context's work before those values are next written,
/// fenced, exposed by [`allocation`](Self::allocation) or dropped.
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
/// stream.memcpy_dtod(&x.slice(1..), &mut y.slice_mut(..2))?;
/// assert_eq!(stream.clone_dtoh(&y)?, [2.0, 3.0, 0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct PooledSlice<T> {
    memory: Memory,
    address: CUdeviceptr,
    len: usize,
    values: PhantomData<fn() -> T>,
}

/// Part of a [`PooledSlice`], which orders its uses in the same way.
pub struct PooledView<'a, T> {
    memory: &'a Memory,
    address: CUdeviceptr,
    len: usize,
    values: PhantomData<fn() -> T>,
}

/// Like [`PooledView`], for work that may write the values.
pub struct PooledViewMut<'a, T> {
    memory: &'a Memory,
    address: CUdeviceptr,
    len: usize,
    values: PhantomData<fn(T) -> T>,
}

shared_methods!(PooledSlice, PooledView<'_>);
shared_methods!(PooledView<'a>, PooledView<'a>);
shared_methods!(PooledViewMut<'a>, PooledView<'_>);
exclusive_methods!(PooledSlice, PooledViewMut);
exclusive_methods!(PooledViewMut<'a>, PooledViewMut);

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
        let bytes = len.saturating_mul(size_of::<T>());
        let allocation = self.alloc(bytes)?;
        let (address, memory) = (allocation.address(), Memory::on_device(allocation, bytes));
        Ok(PooledSlice { memory, address, len, values: PhantomData })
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

    /// Allocates a copy of `values`, which may be a [`PinnedSlice`](super::PinnedSlice).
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
    move |error| DRIVER.error(call, error.0 as u32)
}

impl<T> PooledSlice<T> {
    /// The memory that holds the values. The allocator's stream first waits for their uses so far, and
    /// from now on counts as a stream that [`used_on`](Self::used_on) has named.
    ///
    /// ```no_run
    /// # fn launch_on_own_stream(address: u64) {}
    /// # fn step(x: &gpu_event_pool::cuda::PooledSlice<f32>) {
    /// launch_on_own_stream(x.allocation().address());
    /// # }
    /// ```
    pub fn allocation(&self) -> &Allocation<Cuda> {
        self.memory.expose();
        self.memory.allocation()
    }

    /// Names another stream whose launches may take the slice itself as an argument. You order those
    /// against each other and the allocator's. Copies, `read` and `write` wait for all of them.
    pub fn used_on(&self, timeline: &Timeline<Cuda>) {
        self.memory.allocation().used_on(timeline);
    }

    /// Stops copies and library calls on other streams from waiting for anything.
    ///
    /// # Safety
    /// From now on, you treat each of them as you must a launch. Its stream first waits for the
    /// allocator's and for any conflicting use, and is given to [`used_on`](Self::used_on).
    pub unsafe fn assume_ordered(&mut self) {
        self.memory.is_ordered_by_caller = true;
    }
}

macro_rules! readable {
    ($($name:ty),*) => {$(
        impl<T> DeviceSlice<T> for $name {
            fn len(&self) -> usize {
                self.len
            }

            fn stream(&self) -> &Arc<CudaStream> {
                self.memory.readers.note_asked_for_stream();
                self.memory.stream()
            }
        }

        impl<T> DevicePtr<T> for $name {
            #[inline]
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (self.address, self.part(false).before_call_on(stream, Caller::Seen))
            }
        }

        // SAFETY: a kernel takes a slice as its address, which is borrowed for as long as the arguments.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b $name> for LaunchArgs<'a> {
            #[inline]
            fn arg(&mut self, slice: &'b $name) -> &mut Self {
                slice.part(false).before_plain_launch(self);
                self.arg(&slice.address)
            }
        }
    )*};
}

macro_rules! writable {
    ($($name:ty),*) => {$(
        impl<T> DevicePtrMut<T> for $name {
            #[inline]
            fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (self.address, self.part(true).before_call_on(stream, Caller::Seen))
            }
        }

        // SAFETY: as for a shared slice.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut $name> for LaunchArgs<'a> {
            #[inline]
            fn arg(&mut self, slice: &'b mut $name) -> &mut Self {
                slice.part(true).before_plain_launch(self);
                self.arg(&slice.address)
            }
        }
    )*};
}

readable!(PooledSlice<T>, PooledView<'_, T>, PooledViewMut<'_, T>);
writable!(PooledSlice<T>, PooledViewMut<'_, T>);
