//! Threads that may borrow, and whose thread-locals end before they are joined.

use std::mem;

use crate::sync::local::{
    SPAWNED, Storage, destroy_thread_locals, replace_storage, set_thread_index,
};

/// Runs `here` on this thread, against `there` on a new one that then exits.
pub(crate) fn race<A, B>(here: impl FnOnce() -> A, there: impl FnOnce() -> B) -> (A, B) {
    let index = SPAWNED.get() + 1;
    SPAWNED.set(index);
    let mut theirs = None;
    let body: Box<dyn FnOnce() + '_> = Box::new(|| {
        set_thread_index(index);
        theirs = Some(there());
        destroy_thread_locals();
    });
    // SAFETY: the thread is joined below, and a panic in between ends the process.
    let body: Box<dyn FnOnce() + 'static> = unsafe { mem::transmute(body) };
    let thread = loom::thread::spawn(body);
    let ours = here();
    thread.join().unwrap();
    SPAWNED.set(index - 1);
    (ours, theirs.unwrap())
}

/// `race`, with its sides exchanged if `swapped`. One preemption can interrupt only the first side.
pub(crate) fn race_either_way<A, B>(
    swapped: bool,
    one: impl FnOnce() -> A,
    other: impl FnOnce() -> B,
) -> (A, B) {
    if swapped {
        let (second, first) = race(other, one);
        return (first, second);
    }
    race(one, other)
}

pub(crate) fn race_three<A, B, C>(
    here: impl FnOnce() -> A,
    second: impl FnOnce() -> B,
    third: impl FnOnce() -> C,
) -> (A, B, C) {
    let ((first, third), second) = race(|| race(here, third), second);
    (first, second, third)
}

/// The thread-locals of a thread that lives on. Any loom thread can act as it for a while, so a
/// model can give a racer a warm cache, or leave one standing, at no cost in schedules.
#[derive(Default)]
pub(crate) struct Persona(Storage);

impl Persona {
    pub(crate) fn run<R>(&mut self, action: impl FnOnce() -> R) -> R {
        let own = replace_storage(mem::take(&mut self.0));
        let result = action();
        self.0 = replace_storage(own);
        result
    }
}
