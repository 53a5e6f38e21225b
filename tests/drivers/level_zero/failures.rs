//! A sweep that fails the nth call of each driver function, for every n that a scenario reaches.

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use gpu_event_pool::{Reactor, Recycler};

use crate::prelude::*;

/// The function of which one call fails.
struct Failure(&'static CStr);

impl Failure {
    /// Accepts success, or the injected failure.
    #[track_caller]
    fn allow<T>(&self, result: Result<T, Error>) -> Option<T> {
        result
            .map_err(|error| assert_failed::<T>(Err(error), self.0.to_str().unwrap(), INJECTED))
            .ok()
    }

    /// A step that meets the failure must work when it is tried again.
    #[track_caller]
    fn retry<T>(&self, mut step: impl FnMut() -> Result<T, Error>) -> T {
        self.allow(step()).unwrap_or_else(|| step().unwrap())
    }
}

fn use_everything(gpu: LevelZero, failure: &Failure) {
    let [producer, consumer] = [(); 2].map(|()| failure.retry(|| gpu.stream()));
    let builder = EventPool::builder(gpu).block_size(3).prewarm(3).timing(true);
    let pool = failure.retry(|| builder.clone().build());
    let timeline = failure.retry(|| pool.timeline(Arc::clone(&consumer)));
    let (recycler, witness) = (Recycler::new(1, || Ok(())), Witness::default());
    let mut timer = failure.retry(|| pool.timer());

    let gate = occupy(&producer);
    failure.retry(|| timer.start(&producer));
    let mut event = failure.retry(|| pool.record(&producer));
    failure.retry(|| event.enqueue_wait(&consumer));
    failure.retry(|| event.record(&producer));
    failure.retry(|| launch(&consumer, None, &[&event], || ()));
    failure.retry(|| pool.order(&producer, &consumer));
    failure.retry(|| timer.stop(&consumer));
    failure.allow(timeline.keep_until_done(witness.value()));
    recycler.take().unwrap().release_after(failure.retry(|| timeline.mark()));

    assert_eq!(failure.retry(|| event.status()), Status::Pending);
    assert!(!failure.retry(|| event.wait_timeout(Duration::ZERO)));
    assert_eq!(failure.retry(|| timer.try_elapsed()), None);
    assert!(failure.retry(|| recycler.try_take()).is_none());
    assert!(!failure.retry(|| timeline.is_idle()));
    failure.retry(|| timeline.poll());
    failure.allow(pool.trim());
    assert_eq!(witness.alive(), 1);

    gate.open();
    // Nothing below polls pending work, so the number of calls has a bound.
    failure.retry(|| consumer.synchronize());
    failure.retry(|| event.synchronize());
    failure.retry(|| timer.elapsed());
    failure.retry(|| recycler.take());
    failure.allow(block_on(Reactor::new().unwrap().wait(event)));
    drop((timer, timeline, recycler));
    assert_eq!(witness.alive(), 0);
    failure.allow(pool.trim());

    let stats = pool.stats();
    assert_eq!((stats.leased, stats.total), (0, stats.created - stats.destroyed), "{stats:?}");
    assert!(stats.retired <= usize::from(failure.0 == c"zeEventHostReset"), "{stats:?}");
    failure.retry(|| pool.order(&producer, &consumer));
    failure.allow(pool.close());
}

/// `leaked` is the number of objects that a failure of `function` must leave behind.
fn sweep<const C: bool>(function: &'static CStr, leaked: u64) {
    for nth in 1.. {
        println!("failing call {nth} of {function:?}");
        let gpu = LevelZeroRig::<C>::open_unaudited();
        let controls = Controls::of(&gpu).unwrap();
        controls.fail_nth(function, nth);
        use_everything(gpu, &Failure(function));

        let has_failed = controls.calls(function) >= nth;
        let leaked = if has_failed { leaked } else { 0 };
        assert_eq!((controls.breaches(), controls.live_objects()), (0, leaked));
        assert_eq!(controls.calls(c"zeContextDestroy"), u64::from(leaked == 0));
        if !has_failed {
            return assert!(nth > 1, "the scenario never calls {function:?}");
        }
    }
}

fn any_call_but_a_destroy_may_fail_with_nothing_lost<const C: bool>(_: &LevelZeroRig<C>) {
    for function in [
        c"zeEventPoolCreate",
        c"zeEventCreate",
        c"zeEventHostReset",
        c"zeEventQueryStatus",
        c"zeEventQueryKernelTimestamp",
        c"zeCommandListCreateImmediate",
        c"zeCommandListHostSynchronize",
        c"zeCommandListAppendBarrier",
    ] {
        sweep::<C>(function, 0);
    }
}

fn a_failed_destroy_leaks_only_that_object_and_what_holds_it<const C: bool>(_: &LevelZeroRig<C>) {
    with_variable("ZEL_ENABLE_BASIC_LEAK_CHECKER", "0", || {
        sweep::<C>(c"zeEventDestroy", 2);
        sweep::<C>(c"zeEventPoolDestroy", 1);
        sweep::<C>(c"zeCommandListDestroy", 1);
        sweep::<C>(c"zeContextDestroy", 0);
    });
}

fn close_reports_a_failed_destroy<const C: bool>(_: &LevelZeroRig<C>) {
    with_variable("ZEL_ENABLE_BASIC_LEAK_CHECKER", "0", || {
        for function in [c"zeEventDestroy", c"zeEventPoolDestroy"] {
            let pool = EventPool::new(LevelZeroRig::<C>::open_unaudited()).unwrap();
            Controls::of(pool.backend()).unwrap().fail_nth(function, 1);
            assert_failed(pool.close(), function.to_str().unwrap(), INJECTED);
        }
    });
}

with_events!(both: [
    any_call_but_a_destroy_may_fail_with_nothing_lost,
    a_failed_destroy_leaks_only_that_object_and_what_holds_it,
    close_reports_a_failed_destroy,
]);
