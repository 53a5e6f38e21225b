//! Statics that a model can make afresh, as a new process would. A checker's locks last one run.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::rc::Rc;

// All threads of a model run on one real thread, so they share this.
std::thread_local! {
    /// By the address of the static.
    static VALUES: RefCell<BTreeMap<usize, Rc<dyn Any>>> = const { RefCell::new(BTreeMap::new()) };
}

/// # Safety
/// Nothing uses a reference from `PerProcess::get` again.
pub(crate) unsafe fn end_process() {
    drop(VALUES.take());
}

pub(crate) struct PerProcess<T> {
    /// Gives each static an address of its own.
    _size: u8,
    _makes: PhantomData<fn() -> T>,
}

impl<T: Default + 'static> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { _size: 0, _makes: PhantomData }
    }

    pub(crate) fn get(&self) -> &'static T {
        VALUES.with_borrow_mut(|values| {
            let value = values.entry((&raw const *self).addr());
            let value = value.or_insert_with(|| Rc::new(T::default()));
            // SAFETY: the value stays in place until `end_process`.
            unsafe { &*std::ptr::from_ref(value.downcast_ref::<T>().unwrap()) }
        })
    }
}
