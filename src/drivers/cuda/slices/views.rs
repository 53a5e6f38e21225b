//! The methods that slices and views of both kinds share.
//!
//! Each of the six types has the fields `memory`, `address`, `len` and `values`. A launch takes its
//! arguments by reference, which is why the address is a field.

use std::ops::{Bound, Range, RangeBounds};

/// The indices that `bounds` means among `len` values.
pub(super) fn within(bounds: impl RangeBounds<usize>, len: usize) -> Option<Range<usize>> {
    let start = match bounds.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.checked_add(1)?,
        Bound::Unbounded => 0,
    };
    let end = match bounds.end_bound() {
        Bound::Included(&last) => last.checked_add(1)?,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    (start <= end && end <= len).then_some(start..end)
}

/// What every slice and view has. `$view` is its kind's shared view, and `$life` how long one may last.
macro_rules! shared_methods {
    ($name:ident $(<$own:lifetime>)?, $view:ident<$life:lifetime>) => {
        impl<$($own,)? T> $name<$($own,)? T> {
            /// The number of values.
            pub fn len(&self) -> usize {
                self.len
            }

            /// Whether there are no values.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            /// A view of all the values.
            pub fn as_view(&self) -> $view<$life, T> {
                $view { memory: &self.memory, address: self.address, len: self.len, values: PhantomData }
            }

            /// A view of some of the values.
            ///
            /// # Panics
            /// If they are out of range.
            #[track_caller]
            pub fn slice(&self, bounds: impl RangeBounds<usize>) -> $view<$life, T> {
                self.try_slice(bounds).expect("the range is within the slice")
            }

            /// Like [`slice`](Self::slice), with `None` for a range that is not within this one.
            pub fn try_slice(&self, bounds: impl RangeBounds<usize>) -> Option<$view<$life, T>> {
                let range = within(bounds, self.len)?;
                let address = self.address + (range.start * size_of::<T>()) as u64;
                Some($view { address, len: range.len(), ..self.as_view() })
            }

            /// Views of the first `mid` values, and of the rest.
            ///
            /// # Panics
            /// If there are fewer.
            #[track_caller]
            pub fn split_at(&self, mid: usize) -> ($view<$life, T>, $view<$life, T>) {
                (self.slice(..mid), self.slice(mid..))
            }

            /// The argument for a launch on `timeline` that only reads the values. That launch comes
            /// after every earlier write, on any stream. In a capture, the graph keeps the memory.
            ///
            /// # Errors
            /// [`Error::Captured`] if it must wait for a stream that is in a capture which this one is
            /// not, and the driver's errors.
            #[inline]
            pub fn read(&self, timeline: &Timeline<Cuda>) -> Result<&CUdeviceptr, Error> {
                self.part(false).before_launch_on(timeline).map(|()| &self.address)
            }

            /// A fence for every use of these values so far, to wait on or give to a
            /// [`Reactor`](crate::Reactor). This call itself waits for any copy to another context.
            ///
            /// # Errors
            /// [`Error::Captured`] if one of those streams is capturing, and the driver's errors.
            pub fn fence(&self) -> Result<impl Fence + use<$($own,)? T>, Error> {
                self.part(false).fence()
            }

            #[inline]
            fn part(&self, is_write: bool) -> Part<'_> {
                let start = (self.address - self.memory.allocation().address()) as usize;
                self.memory.part(start..start + self.len * size_of::<T>(), is_write)
            }
        }

        impl<$($own,)? T> fmt::Debug for $name<$($own,)? T> {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                (formatter.debug_struct(stringify!($name)))
                    .field("address", &format_args!("{:#x}", self.address))
                    .field("len", &self.len)
                    .finish()
            }
        }
    };
}

/// What a slice and a mutable view have besides.
macro_rules! exclusive_methods {
    ($name:ident $(<$own:lifetime>)?, $view:ident) => {
        impl<$($own,)? T> $name<$($own,)? T> {
            /// A mutable view of all the values.
            pub fn as_view_mut(&mut self) -> $view<'_, T> {
                self.slice_mut(..)
            }

            /// A mutable view of some of the values.
            ///
            /// # Panics
            /// If they are out of range.
            #[track_caller]
            pub fn slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> $view<'_, T> {
                self.try_slice_mut(bounds).expect("the range is within the slice")
            }

            /// Like [`slice_mut`](Self::slice_mut), with `None` for a range that is not within this one.
            pub fn try_slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> Option<$view<'_, T>> {
                let view = self.try_slice(bounds)?;
                Some($view { memory: view.memory, address: view.address, len: view.len, values: PhantomData })
            }

            /// Mutable views of the first `mid` values, and of the rest. Work on one does not wait for
            /// work on the other.
            ///
            /// # Panics
            /// If there are fewer.
            #[track_caller]
            pub fn split_at_mut(&mut self, mid: usize) -> ($view<'_, T>, $view<'_, T>) {
                let [first, rest] = <[_; 2]>::from(self.split_at(mid))
                    .map(|it| $view { memory: it.memory, address: it.address, len: it.len, values: PhantomData });
                (first, rest)
            }

            /// The argument for a launch on `timeline` that may write the values. That launch comes
            /// after every earlier use, on any stream. In a capture, the graph keeps the memory.
            ///
            /// # Errors
            /// As for [`read`](Self::read).
            #[inline]
            pub fn write(&mut self, timeline: &Timeline<Cuda>) -> Result<&CUdeviceptr, Error> {
                self.part(true).before_launch_on(timeline).map(|()| &self.address)
            }
        }
    };
}

pub(super) use {exclusive_methods, shared_methods};
