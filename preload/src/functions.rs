//! Remembering the answers of `cuModuleGetFunction`.
//!
//! candle asks at every launch. The driver answers only while no other thread is launching, so with several
//! threads this one call can cost more than all the rest.

use std::ffi::CStr;

use crate::driver::{Handle, Output, Status};
use crate::map::{Map, new_map};
use crate::threads::{self, Lock, SHARDS};
use crate::{context, give_way, report, settings};

/// By the asker's device and the module, and then by name.
type Answers = Map<(usize, Handle), Map<Box<[u8]>, Handle>>;

static ANSWERS: [Lock<Answers>; SHARDS] = [const { Lock::new(new_map()) }; SHARDS];

#[inline]
pub fn get(
    function: Output<Handle>,
    module: Handle,
    name: Option<&CStr>,
    call: impl FnOnce() -> Status,
) -> Status {
    let context = settings::FUNCTIONS.is_on().then(context::current).flatten();
    let question =
        context.zip(name).map(|(context, name)| ((context.device, module), name.to_bytes()));
    let answers = &ANSWERS[threads::shard()];
    let recall = || question.and_then(|(key, name)| answers.lock().get(&key)?.get(name).copied());
    let ask = || {
        let Some((key, name)) = question else { return call() };
        let status = give_way::while_creating(call);
        if let Some(found) = function.written(status) {
            answers.lock().entry(key).or_default().insert(name.into(), found);
        }
        status
    };
    report::FUNCTIONS.uses.serve(|| function.answer(recall), ask)
}

/// This must come before a module goes, since a new one may get its handle at once. Modules go rarely,
/// and also with their libraries and contexts, so we do not work out which.
pub fn forget_all() {
    ANSWERS.iter().for_each(|answers| answers.lock().clear());
}
