//! Slices of pinned host memory, and their views.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::{fmt, ptr};

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaStream, DeviceRepr, HostSlice, SyncOnDrop, ValidAsZeroBits};

use super::super::owned::Cuda;
use super::part::{Caller, Memory, Part};
use super::views::{exclusive_methods, shared_methods, within};
use crate::completion::{Fence, Timeline};
use crate::error::Error;
use crate::memory::Allocator;

/// Values of `T` in pooled pinned memory, which the device copies while the host goes on.
///
/// Like a [`PooledSlice`](super::PooledSlice), it orders its own uses. Dropping it never waits, and its
/// memory is reused only once its copies have finished.
///
/// To copy part of it, pass a view from [`slice`](Self::slice). A plain `&[T]` hides the copy from the
/// slice. The drop still covers such a copy on the allocator's stream, but nothing else waits for it.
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
/// let mut host = allocator.pinned_from(&[1_u32, 2, 3, 4])?;
/// let tail = allocator.clone_htod(&host.slice(2..))?;
/// stream.memcpy_dtoh(&tail, &mut host.slice_mut(..2))?;
/// assert_eq!(host.as_slice()?, [3, 4, 3, 4]); // this waits for the copy
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct PinnedSlice<T> {
    memory: Memory,
    address: CUdeviceptr,
    len: usize,
    values: PhantomData<T>,
}

/// Part of a [`PinnedSlice`], which orders its uses in the same way.
pub struct PinnedView<'a, T> {
    memory: &'a Memory,
    address: CUdeviceptr,
    len: usize,
    values: PhantomData<&'a [T]>,
}

/// Like [`PinnedView`], for work that may write the values.
pub struct PinnedViewMut<'a, T> {
    memory: &'a Memory,
    address: CUdeviceptr,
    len: usize,
    values: PhantomData<&'a mut [T]>,
}

shared_methods!(PinnedSlice, PinnedView<'_>);
shared_methods!(PinnedView<'a>, PinnedView<'a>);
shared_methods!(PinnedViewMut<'a>, PinnedView<'_>);
exclusive_methods!(PinnedSlice, PinnedViewMut);
exclusive_methods!(PinnedViewMut<'a>, PinnedViewMut);

impl Allocator<Cuda> {
    /// Allocates a pinned copy of `values`, for use on any stream of this device.
    ///
    /// # Errors
    /// As for [`alloc_pinned`](Self::alloc_pinned).
    pub fn pinned_from<T: DeviceRepr + Copy>(&self, values: &[T]) -> Result<PinnedSlice<T>, Error> {
        let slice = self.pinned_unset::<T>(values.len())?;
        // SAFETY: the block is ours alone, aligned and large enough, and no work uses it.
        unsafe {
            start_of::<T>(slice.address).copy_from_nonoverlapping(values.as_ptr(), slice.len)
        };
        Ok(slice)
    }

    /// Allocates `len` pinned values that are zero, for use on any stream of this device.
    ///
    /// # Errors
    /// As for [`alloc_pinned`](Self::alloc_pinned).
    pub fn pinned_zeros<T: DeviceRepr + ValidAsZeroBits>(
        &self,
        len: usize,
    ) -> Result<PinnedSlice<T>, Error> {
        let slice = self.pinned_unset::<T>(len)?;
        // SAFETY: as in `pinned_from`.
        unsafe { start_of::<T>(slice.address).write_bytes(0, len) };
        Ok(slice)
    }

    /// The caller writes every value before it lets the slice out.
    fn pinned_unset<T>(&self, len: usize) -> Result<PinnedSlice<T>, Error> {
        const { assert!(align_of::<T>() <= crate::backend::MEMORY_ALIGNMENT) };
        let allocation = self.alloc_pinned_for_no_stream(len.saturating_mul(size_of::<T>()))?;
        let (address, memory) = (allocation.address(), Memory::unused(allocation));
        Ok(PinnedSlice { memory, address, len, values: PhantomData })
    }
}

fn start_of<T>(address: CUdeviceptr) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

macro_rules! readable {
    ($($name:ty),*) => {$(
        impl<T> $name {
            /// Waits until no queued work writes the values, and lends them to the host.
            ///
            /// # Errors
            /// [`Error::Captured`] if such a stream is capturing, and [`Error::Driver`] after a fault.
            pub fn as_slice(&self) -> Result<&[T], Error> {
                self.part(false).before_host()?;
                // SAFETY: the values are set, and a new write needs a mutable borrow.
                Ok(unsafe { std::slice::from_raw_parts(start_of(self.address), self.len) })
            }
        }
    )*};
}

macro_rules! writable {
    ($($name:ty),*) => {$(
        impl<T> $name {
            /// Waits until no queued work uses the values, and lends them to the host.
            ///
            /// # Errors
            /// As for [`as_slice`](Self::as_slice).
            pub fn as_mut_slice(&mut self) -> Result<&mut [T], Error> {
                self.part(true).before_host()?;
                // SAFETY: the values are set, and a new use needs a borrow.
                Ok(unsafe { std::slice::from_raw_parts_mut(start_of(self.address), self.len) })
            }
        }
    )*};
}

/// cudarc has one trait for both directions. `$is_writable` is false for a shared view.
macro_rules! copyable {
    ($($name:ty: $is_writable:literal),*) => {$(
        impl<T> HostSlice<T> for $name {
            fn len(&self) -> usize {
                self.len
            }

            unsafe fn stream_synced_slice<'a>(&'a self, stream: &'a CudaStream) -> (&'a [T], SyncOnDrop<'a>) {
                let guard = self.part(false).before_call_on(stream, Caller::PinnedCopy);
                // SAFETY: the memory is ours, and the caller uses it only in the stream's order.
                (unsafe { std::slice::from_raw_parts(start_of(self.address), self.len) }, guard)
            }

            unsafe fn stream_synced_mut_slice<'a>(
                &'a mut self,
                stream: &'a CudaStream,
            ) -> (&'a mut [T], SyncOnDrop<'a>) {
                if !$is_writable {
                    panic!("a copy cannot write to a shared view; take the view with slice_mut");
                }
                let guard = self.part(true).before_call_on(stream, Caller::PinnedCopy);
                // SAFETY: as above, and our borrow is the only one.
                (unsafe { std::slice::from_raw_parts_mut(start_of(self.address), self.len) }, guard)
            }
        }
    )*};
}

readable!(PinnedSlice<T>, PinnedView<'_, T>, PinnedViewMut<'_, T>);
writable!(PinnedSlice<T>, PinnedViewMut<'_, T>);
copyable!(PinnedSlice<T>: true, PinnedView<'_, T>: false, PinnedViewMut<'_, T>: true);
