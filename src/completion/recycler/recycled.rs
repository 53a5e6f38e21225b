//! A value on loan, and its way back.

use std::fmt;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::held::{Awaited, Held};
use super::store::{Home, Round};
use crate::backend::Backend;
use crate::completion::fence::{Fence, Private};
use crate::completion::timeline::{AnyFollower, Timeline};
use crate::deferred::{Disposable, ThreadRole, finish_or_defer};
use crate::pool::HolderKey;
use crate::sync::Ordering::Relaxed;
use crate::sync::lock;

/// The first, and any others.
type Timelines = (Option<Arc<dyn AnyFollower>>, Vec<Arc<dyn AnyFollower>>);

/// A value on loan from a [`Recycler`](crate::Recycler) or a [`SizedRecycler`](crate::SizedRecycler).
///
/// Call [`used_on`](Self::used_on) before each stream first uses it. Without that, a drop makes the
/// value reusable at once, even a drop by `?`, a panic or a cancelled task.
pub struct Recycled<T: Send + 'static> {
    /// `None` only while being released.
    value: Option<T>,
    size: usize,
    /// The shard of the thread that took it, which is the likeliest to want it again.
    home: Arc<Home<T>>,
    /// The timelines given to `used_on`. There is seldom more than one.
    timelines: AssertUnwindSafe<Timelines>,
    /// A graph may use the value at any replay, so it must never come back.
    is_captured: bool,
}

impl<T: Send + 'static> Recycled<T> {
    #[inline]
    pub(super) fn new(value: T, size: usize, home: Arc<Home<T>>) -> Self {
        Self { value: Some(value), size, home, timelines: Default::default(), is_captured: false }
    }

    /// Says that work on `timeline` uses the value. However the loan ends, the value then stays out
    /// of use until that stream has finished all that it holds at the end of the loan.
    ///
    /// That holds even if the pool is exhausted or the timeline has been dropped. If the stream is
    /// capturing a graph now or at the end of the loan, a replay might use the value. It is then
    /// leaked, and no longer counts against the recycler's capacity or budget.
    #[inline]
    pub fn used_on<B: Backend>(&mut self, timeline: &Timeline<B>) {
        let timeline = &timeline.follower;
        self.is_captured |= !self.home.origin.is_inherited() && timeline.may_be_capturing();
        let is_same = |other: &Arc<_>| std::ptr::addr_eq(Arc::as_ptr(other), Arc::as_ptr(timeline));
        match &mut self.timelines.0 {
            (first @ None, _) => *first = Some(Arc::clone(timeline) as _),
            (Some(first), others) if is_same(first) || others.iter().any(is_same) => {}
            (_, others) => others.push(Arc::clone(timeline) as _),
        }
        timeline.catch_up();
    }

    /// Returns the value, which is not reissued or dropped before `fence` completes. If the fence
    /// never stops failing, the value is leaked. An event that was recorded in a graph capture counts
    /// as a use in that capture, as under [`used_on`](Self::used_on). This call does not wait.
    pub fn release_after(self, fence: impl Fence) {
        self.release_after_all([fence]);
    }

    /// Like [`release_after`](Self::release_after), for a value used on several streams. Use
    /// `Arc<dyn Fence>` to mix kinds of fence.
    pub fn release_after_all(mut self, fences: impl IntoIterator<Item = impl Fence>) {
        // From here, even a panic in the iterator leaks the value rather than reissue it.
        if let Some(value) = self.value.take() {
            let mut held = Held::new(value);
            for fence in fences {
                self.is_captured |= fence.is_captured(Private);
                held.add(Awaited::fence(fence));
            }
            self.release(held);
        }
    }

    #[inline]
    fn release(&mut self, mut held: Held<T>) {
        let (first, others) = &mut self.timelines.0;
        if self.home.origin.is_inherited() {
            return match (held.is_free(), first.take()) {
                (true, None) => drop(held.into_value()),
                (_, first) => mem::forget((held, first, mem::take(others))),
            };
        }
        while let Some(timeline) = first.take().or_else(|| others.pop()) {
            self.is_captured |= timeline.may_be_capturing();
            let number = timeline.issue_for_loan();
            held.add(Awaited::Mark(timeline, number));
        }
        if self.is_captured {
            return self.home.store.upgrade().into_iter().for_each(|it| it.write_off(1, self.size));
        }
        self.put_in_shard(held);
        if self.home.has_waiters.load(Relaxed)
            && let Some(store) = self.home.store.upgrade()
        {
            let mut round = Round::idle_only();
            store.announce(&mut lock(&store.takers), &mut round);
        }
    }

    #[inline]
    fn put_in_shard(&self, held: Held<T>) {
        let home = &self.home;
        // Somebody needs it soon, and may be waiting on a reactor, which cannot record.
        if home.has_waiters.load(Relaxed) && ThreadRole::may_record() {
            held.record_marks();
        }
        let mut shard = lock(&home.shard);
        if shard.is_closed {
            drop(shard);
            if held.is_free() {
                return drop(Disposable::new(held.into_value()));
            }
            // Dropping a value reports nothing.
            return ThreadRole::NoWaiting.run(|| _ = finish_or_defer(home.origin, held));
        }
        for holders in held.fences().filter_map(Awaited::pool_holders) {
            if mem::replace(&mut shard.last_pool, holders.id) != holders.id
                && let Some(store) = home.store.upgrade()
            {
                holders.get_or_add(HolderKey::Recycler(Arc::as_ptr(&store).addr()), || store);
            }
        }
        shard.put(self.size, held);
    }
}

impl<T: Send + 'static> Drop for Recycled<T> {
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            self.release(Held::new(value));
        }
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
