//! Checked access to a caller's pointers.

use std::mem::MaybeUninit;

use crate::abi::{Header, INVALID_ARGUMENT, INVALID_NULL_POINTER};
use crate::error::{Outcome, require};

/// # Safety
/// `pointer` is null or valid for reads.
pub unsafe fn input<T: Copy>(pointer: *const T) -> Outcome<T> {
    require!(!pointer.is_null(), INVALID_NULL_POINTER, "an input pointer is null");
    // SAFETY: not null, so readable by the caller's promise.
    Ok(unsafe { pointer.read() })
}

/// # Safety
/// `pointer` is null, or valid for writes and not otherwise used during `'a`.
pub unsafe fn output<'a, T>(pointer: *mut T) -> Outcome<&'a mut MaybeUninit<T>> {
    require!(!pointer.is_null(), INVALID_NULL_POINTER, "an output pointer is null");
    // SAFETY: not null, so writable by the caller's promise; the contents may be anything.
    Ok(unsafe { &mut *pointer.cast() })
}

/// # Safety
/// `pointer` is null or points to `count` values that do not change during `'a`.
pub unsafe fn array<'a, T>(pointer: *const T, count: u32) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    require!(!pointer.is_null(), INVALID_NULL_POINTER, "an array of {count} is null");
    // SAFETY: not null, so it holds `count` values by the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count as usize) })
}

/// # Safety
/// `pointer` is null or points to a structure that starts with an initialised [`Header`].
pub unsafe fn header<T>(pointer: *const T, stypes: &[u32]) -> Outcome<Header> {
    // SAFETY: the caller promises a leading header.
    let header = unsafe { input(pointer.cast::<Header>()) }?;
    let stype = header.stype;
    require!(stypes.contains(&stype), INVALID_ARGUMENT, "stype {stype:#x} is wrong here");
    Ok(header)
}

/// # Safety
/// As for [`header`], and a structure marked `stype` is a whole `T`.
pub unsafe fn descriptor<T: Copy>(pointer: *const T, stype: u32) -> Outcome<T> {
    // SAFETY: the whole `T` is read only once its header has the right mark.
    unsafe { header(pointer, &[stype]).and_then(|_| input(pointer)) }
}

/// Answers a count-then-fill query, making each item from its source and its destination.
///
/// # Safety
/// `count` is null or valid, and `items` is null or has room for `*count` values.
pub unsafe fn enumerate<S, T>(
    sources: &[S],
    count: *mut u32,
    items: *mut T,
    make: impl Fn(&S, *const T) -> Outcome<T>,
) -> Outcome {
    // SAFETY: the caller promises that `count` is null or valid.
    let room = unsafe { input(count) }? as usize;
    let answer = if room == 0 { sources.len() } else { room.min(sources.len()) };
    if !items.is_null() {
        for (index, source) in sources.iter().take(room).enumerate() {
            let item = items.wrapping_add(index);
            let value = make(source, item)?;
            // SAFETY: `index` is below the room that the caller promised.
            unsafe { item.write(value) };
        }
    }
    // SAFETY: `input` found `count` not null, so it is valid.
    unsafe { count.write(answer as u32) };
    Ok(())
}
