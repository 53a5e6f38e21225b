//! A value on loan, and its way back.

use std::fmt;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use smallvec::SmallVec;

use super::held::{AnyFollower, Awaited, Held};
use super::store::Store;
use crate::backend::Backend;
use crate::completion::fence::{Fence, Private, disposable};
use crate::completion::timeline::Timeline;
use crate::deferred::{ThreadRole, is_disposing};
use crate::sync::{Mutex, lock, thread_index};

/// A value on loan from a [`Recycler`](crate::Recycler) or a [`SizedRecycler`](crate::SizedRecycler).
///
/// Call [`used_on`](Self::used_on) before each stream first uses it. Without that, a drop makes the
/// value reusable at once, even a drop by `?`, a panic or a cancelled task.
pub struct Recycled<T: Send + 'static> {
    /// `None` only while being released.
    value: Option<T>,
    size: usize,
    store: Arc<Store<T>>,
    users: SmallVec<[User; 1]>,
    /// Shared with each graph that uses the value. The loan's end leaves the value there, and the last
    /// to let go sends it home.
    graphs: Option<Arc<Mutex<Option<Returning<T>>>>>,
    /// A graph that we cannot follow may use the value, so it must never come back.
    is_lost: bool,
}

/// A stream that `used_on` has named.
struct User {
    follower: Arc<dyn AnyFollower>,
    /// The capture in which all those calls were made, if there is one.
    capture: Option<u64>,
    /// The `thread_index` of the last call.
    thread: usize,
}

/// A value that graphs keep. Its drop takes it back to the recycler.
struct Returning<T: Send + 'static>(Arc<Store<T>>, usize, Option<Held<T>>);

impl<T: Send + 'static> Drop for Returning<T> {
    fn drop(&mut self) {
        let Some(mut held) = self.2.take().filter(|_| !self.0.origin.is_inherited()) else {
            return;
        };
        // A graph may outlive a stream that was only lent to us, which must then be left alone.
        held.fences.retain(|fence| {
            !(fence.is_passed_mark()
                && matches!(fence, Awaited::Mark(it, _) if it.may_have_lost_stream()))
        });
        self.0.put(self.1, held, false);
    }
}

impl<T: Send + 'static> Recycled<T> {
    #[inline]
    pub(super) fn new(value: T, size: usize, store: Arc<Store<T>>) -> Self {
        let (value, users) = (Some(value), SmallVec::new());
        Self { value, size, store, users, graphs: None, is_lost: false }
    }

    /// Says that work on `timeline` uses the value. However the loan ends, the value then stays out
    /// of use until that stream has finished all that it holds at the end of the loan. That holds even
    /// if the timeline has been dropped.
    ///
    /// In a graph capture, the graph keeps the value too, until that graph, its executables and their
    /// replays have all gone. Meanwhile the recycler may make another in its place. Call this in each
    /// capture that uses the value, from the thread that is capturing.
    #[inline]
    pub fn used_on<B: Backend>(&mut self, timeline: &Timeline<B>) {
        let (follower, thread) = (&timeline.follower, thread_index());
        let capture = if self.store.origin.is_inherited() { Ok(None) } else { follower.capture() };
        self.is_lost |= capture.is_err();
        let capture = capture.ok().flatten();
        let is_same = |it: &&mut User| std::ptr::addr_eq(&*it.follower, &**follower);
        match self.users.iter_mut().find(is_same) {
            Some(user) => {
                (user.capture, user.thread) =
                    (user.capture.filter(|&it| Some(it) == capture), thread);
            }
            None => self.users.push(User { follower: Arc::clone(follower) as _, capture, thread }),
        }
        match capture {
            Some(_) => self.share_with_graph(&**follower),
            None => follower.catch_up(),
        }
    }

    #[cold]
    fn share_with_graph(&mut self, follower: &dyn AnyFollower) {
        let graphs = self.graphs.get_or_insert_with(|| Arc::new(Mutex::new(None)));
        self.is_lost |= follower.keep_in_capture(Box::new(Arc::clone(graphs))).is_err();
    }

    /// Returns the value, which is not reissued or dropped before `fence` completes. This call does
    /// not wait.
    ///
    /// If the fence never stops failing, the value is leaked. So it is after an event that was recorded
    /// in a graph capture, which never completes; the recycler then makes another. In a capture, use
    /// [`used_on`](Self::used_on).
    pub fn release_after(mut self, fence: impl Fence) {
        self.is_lost |= fence.is_captured(Private);
        fence.pool_holders(Private).inspect(|holders| self.store.register_with(holders));
        self.release(Some(Awaited::Fence(disposable(Arc::new(fence) as Arc<dyn Fence>))));
    }

    #[inline]
    fn release(&mut self, fence: Option<Awaited>) {
        // From here, even a panic leaks the value rather than reissue it.
        let Some(mut held) = self.value.take().map(Held::new) else { return };
        if self.store.origin.is_inherited() {
            return match (fence, mem::take(&mut self.users)) {
                (None, users) if users.is_empty() => drop(held.into_value()),
                in_use => mem::forget(in_use),
            };
        }
        while let Some(User { follower, capture, thread }) = self.users.pop() {
            // A capture that has begun since `used_on` may use the value too. We can add to it only
            // from the thread that is launching, and a drop anywhere else is no sign of such a use.
            let is_launcher =
                thread == thread_index() && ThreadRole::may_record() && !is_disposing();
            let mut is_graph_only = false;
            match if is_launcher { follower.capture() } else { Ok(None) } {
                Ok(None) => {}
                Ok(now) if now == capture => is_graph_only = true,
                Ok(Some(_)) => self.share_with_graph(&*follower),
                Err(_) => self.is_lost = true,
            }
            // Number 0 has always passed. It only remembers the stream, where a drop may free memory.
            let number = if is_graph_only { 0 } else { follower.issue_for_loan() };
            held.fences.push(Awaited::Mark(follower, number));
        }
        // Fences are asked from the last to the first. The user's event should go back to its pool as
        // soon as it is complete, and not wait behind a mark.
        held.fences.extend(fence);
        if self.graphs.is_none() && !self.is_lost {
            return self.store.put(self.size, held, true);
        }
        // A graph may live for ever, and one capture may need more values than the capacity. So no take
        // waits for this one.
        self.store.update(|state, _| state.stock.count_out(1, self.size));
        if let Some(graphs) = self.graphs.take().filter(|_| !self.is_lost) {
            *lock(&graphs) = Some(Returning(Arc::clone(&self.store), self.size, Some(held)));
        }
    }
}

impl<T: Send + 'static> Drop for Recycled<T> {
    fn drop(&mut self) {
        self.release(None);
    }
}

impl<T: Send + 'static> Deref for Recycled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("a value is only taken by its release")
    }
}

impl<T: Send + 'static> DerefMut for Recycled<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("a value is only taken by its release")
    }
}

impl<T: Send + fmt::Debug + 'static> fmt::Debug for Recycled<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Recycled").field(&**self).finish()
    }
}
