//! Giving everything back, for a call that the driver has refused for want of memory.
//!
//! Some blocks must wait for the device first. We poll for that and give up in the end, because a kernel may
//! be waiting for this very thread.

use std::thread;
use std::time::{Duration, Instant};

use super::plain::{DEVICE, PINNED};
use super::{bound, checkpoints, ledger, ordered};
use crate::driver::{self, Handle, OUT_OF_MEMORY, SUCCESS, Status, relaxed};
use crate::{capture, settings, threads};

const PATIENCE: Duration = Duration::from_secs(10);
/// While a capture is open no new checkpoint can be taken. It may be this thread's own, which will not end
/// while we wait.
const PATIENCE_IN_A_CAPTURE: Duration = Duration::from_millis(100);

/// What is known of the refused call.
#[derive(Clone, Copy, Default)]
pub struct Need {
    pub device_bytes: Option<usize>,
    /// The stream of a stream-ordered allocation.
    pub stream: Option<Handle>,
}

/// Repeats the call as our memory goes back to the driver.
///
/// # Safety
/// `need` describes `call`.
#[cold]
#[inline(never)]
pub unsafe fn retry(need: Need, call: &dyn Fn() -> Status) -> Status {
    let has_never_held_any = bound::held() == (0, 0) && bound::errands() == (0, true);
    if has_never_held_any || need.device_bytes.is_some_and(is_hopeless) {
        return OUT_OF_MEMORY;
    }
    if let Some(stream) = need.stream {
        // The driver can reuse these at once, in the stream's order, however busy the device is.
        // SAFETY: passed on from the caller.
        unsafe { ordered::free_all_of(stream, false) };
    }
    let mut status = OUT_OF_MEMORY;
    give_back(Cause::Refusal(need), PATIENCE, || {
        status = call();
        status != OUT_OF_MEMORY
    });
    // Report the original error. It may have invalidated a capture, and retries then fail for that reason.
    if status == SUCCESS { SUCCESS } else { OUT_OF_MEMORY }
}

/// Programs probe for the largest size that they can get, and should not wait at each try.
fn is_hopeless(bytes: usize) -> bool {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the outputs are ours.
    let answer = relaxed(|| unsafe { driver::cuMemGetInfo_v2(&raw mut free, &raw mut total) });
    // The most that giving back could make available. A pool's spare memory is not reported as free, so with
    // pools assume the whole device. Otherwise allow one cache for what we hold, and one for what is being freed.
    let most = if ordered::is_used() { total } else { free + 2 * settings::cache_bytes() };
    answer.is_ok() && bytes > most
}

#[derive(Clone, Copy)]
enum Cause {
    Refusal(Need),
    SteppingAside,
}

/// What is still in use after `patience` goes back at a later synchronize, or before a refusal.
pub fn give_back_for_good(patience: Duration) {
    // From here on we act as if a capture were open.
    ledger::before_capture();
    give_back(Cause::SteppingAside, patience, || false);
}

fn give_back(cause: Cause, patience: Duration, mut is_enough: impl FnMut() -> bool) {
    let (_pause, start) = (bound::Pause::begin(), Instant::now());
    let moment = ledger::withdraw_all();
    // A plain free waits for the whole device and could hang, so first see by an event that it has run dry. A
    // capture forbids that event. We then trust the one from before it, but only to spare the program a refusal.
    let takes_old_news = || matches!(cause, Cause::Refusal(_)) && capture::is_any_open();
    let is_safe = |device| {
        let since = if takes_old_news() { ledger::last_capture_began_at() } else { moment };
        checkpoints::reach(device, since, moment)
    };
    let wants_pinned = !matches!(cause, Cause::Refusal(Need { device_bytes: Some(_), .. }));
    let mut done_before = None;
    threads::uncancellable(|| {
        loop {
            let is_all_sent = ledger::give_back_finished(moment)
                & DEVICE.give_back_if(is_safe)
                & (!wants_pinned || PINNED.give_back_if(is_safe));
            let (done, has_all_arrived) = bound::errands();
            let is_stuck = capture::is_any_open() && !checkpoints::is_any_pending();
            let patience = if is_stuck { patience.min(PATIENCE_IN_A_CAPTURE) } else { patience };
            let is_over = is_all_sent && has_all_arrived || start.elapsed() >= patience;
            let is_worth_asking = is_over || done_before.replace(done) != Some(done);
            let has_enough = is_worth_asking && is_enough();
            if has_enough || is_over {
                return;
            }
            thread::sleep(Duration::from_micros(100));
        }
    });
}
