//! Thread-local storage whose end a model controls. Loom's own is dropped after `join` returns.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Threads in one execution, the first included.
pub(crate) const MAX_THREADS: usize = 3;

/// One thread's storage. The modelled sources have a single thread-local.
#[derive(Default)]
pub(crate) enum Storage {
    #[default]
    Unused,
    Live(Rc<dyn Any>),
    Destroyed,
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

pub(super) fn thread_index() -> usize {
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
    drop(replace_storage(Storage::Destroyed));
}

pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

pub(crate) struct AccessError;

impl<T: 'static> LocalKey<T> {
    pub(crate) fn try_with<R>(&self, action: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        let value = STORAGE.with(|storage| match &mut *storage.borrow_mut() {
            Storage::Destroyed => Err(AccessError),
            Storage::Live(value) => Ok(Rc::clone(value)),
            unused @ Storage::Unused => {
                let value: Rc<dyn Any> = Rc::new(self.0());
                *unused = Storage::Live(Rc::clone(&value));
                Ok(value)
            }
        })?;
        Ok(action(value.downcast_ref().expect("`Storage` holds only one thread-local")))
    }
}

macro_rules! model_thread_local {
    ($(#[$attribute:meta])* static $name:ident: $type:ty = const $init:block;) => {
        $(#[$attribute])*
        static $name: $crate::sync::local::LocalKey<$type> = $crate::sync::local::LocalKey(|| $init);
    };
}
pub(crate) use model_thread_local;
