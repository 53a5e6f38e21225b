//! Thread-local storage whose end a model controls. Loom's own is dropped after `join` returns.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::mem;
use std::rc::Rc;

/// Threads in one execution, the first included.
pub(crate) const MAX_THREADS: usize = 3;

/// One thread's storage. The modelled thread-locals differ in type, so the type is the key.
#[derive(Default)]
pub(crate) struct Storage {
    /// These have no destructor, so they stay usable to the end.
    plain: Vec<Rc<dyn Any>>,
    destructible: Vec<Rc<dyn Any>>,
    is_destroyed: bool,
}

loom::thread_local! {
    static STORAGE: RefCell<Storage> = RefCell::default();
    static INDEX: Cell<usize> = Cell::new(0);
}

// Loom runs all threads of a model on one real thread, so they share this.
std::thread_local! {
    /// Threads spawned and not yet joined.
    pub(crate) static SPAWNED: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn is_racing() -> bool {
    SPAWNED.get() > 0
}

pub(crate) fn thread_index() -> usize {
    INDEX.with(Cell::get)
}

pub(crate) fn set_thread_index(index: usize) {
    assert!(index < MAX_THREADS, "the model has too many threads");
    INDEX.with(|cell| cell.set(index));
}

pub(crate) fn replace_storage(new: Storage) -> Storage {
    STORAGE.with(|storage| storage.replace(new))
}

/// Does what a thread's exit does. Later code runs as in another thread-local's destructor.
pub(crate) fn destroy_thread_locals() {
    drop(STORAGE.with(|storage| {
        let mut storage = storage.borrow_mut();
        storage.is_destroyed = true;
        mem::take(&mut storage.destructible)
    }));
}

pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

pub(crate) struct AccessError;

impl<T: 'static> LocalKey<T> {
    pub(crate) fn try_with<R>(&self, action: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        let value = STORAGE.with(|storage| {
            let storage = &mut *storage.borrow_mut();
            let values = match mem::needs_drop::<T>() {
                true if storage.is_destroyed => return Err(AccessError),
                true => &mut storage.destructible,
                false => &mut storage.plain,
            };
            let known = values.iter().find_map(|value| Rc::clone(value).downcast::<T>().ok());
            Ok(known.unwrap_or_else(|| {
                let value = Rc::new(self.0());
                values.push(value.clone());
                value
            }))
        })?;
        Ok(action(&value))
    }
}

macro_rules! model_thread_local {
    ($(#[$attribute:meta])* static $name:ident: $type:ty = const $init:block;) => {
        $(#[$attribute])*
        static $name: $crate::sync::local::LocalKey<$type> = $crate::sync::local::LocalKey(|| $init);
    };
}
pub(crate) use model_thread_local;
