//! A hung device, which the driver's queries never report.

use std::sync::Arc;
use std::time::Duration;

use gpu_event_pool::level_zero::LevelZeroStream;
use gpu_event_pool::{Backend, Reactor, Recycler};

use crate::prelude::*;
use crate::support::Gate;
use crate::support::level_zero::loader::{LOADER, NEW_LOADER};

/// A runtime's own wait on the list, after which the driver may call hung work finished.
fn meet_the_hang_in_a_raw_wait(stream: &LevelZeroStream) {
    const DEVICE_LOST: u32 = 0x7000_0001;
    // SAFETY: the list is alive, and no caller is appending to it.
    let result = unsafe { (NEW_LOADER.zeCommandListHostSynchronize)(stream.raw(), u64::MAX) };
    assert_eq!(result, DEVICE_LOST);
}

/// Repeats a call that does not wait, for as long as it says "not yet".
fn until_answered(mut is_done: impl FnMut() -> Result<bool, Error>) -> Result<bool, Error> {
    let mut answer = Ok(false);
    eventually(|| {
        answer = is_done();
        !matches!(answer, Ok(false))
    });
    answer
}

/// Each call has a context of its own, so that none relies on another having seen the hang.
fn every_wait_and_poll_ends_with_the_loss<const C: bool>(_: &LevelZeroRig<C>) {
    type Call = fn(EventPool<LevelZero>, &Arc<LevelZeroStream>) -> Result<bool, Error>;
    let calls: [Call; 12] = [
        |pool, stream| pool.record(stream).and_then(|event| until_answered(|| event.is_complete())),
        |pool, stream| {
            let event = pool.record(stream)?;
            until_answered(|| event.wait_timeout(Duration::from_millis(1)))
        },
        |pool, stream| pool.record(stream)?.wait_timeout(10 * PATIENCE),
        |pool, stream| pool.record(stream)?.synchronize().map(|()| true),
        |pool, stream| {
            let sleeping =
                EventPool::builder(pool.backend().clone()).blocking_sync(true).build()?;
            sleeping.record(stream)?.synchronize().map(|()| true)
        },
        |pool, stream| block_on(Reactor::new()?.wait(pool.record(stream)?)).map(|()| true),
        |pool, stream| pool.order(stream, stream).and_then(|()| pool.close()).map(|()| true),
        |pool, stream| until_answered(|| pool.backend().is_idle(stream)),
        |_, stream| stream.synchronize().map(|()| true),
        |pool, stream| pool.timeline(Arc::clone(stream))?.mark()?.synchronize().map(|()| true),
        |pool, stream| {
            let timeline = pool.timeline(Arc::clone(stream))?;
            until_answered(|| timeline.is_idle())
        },
        |pool, stream| {
            let recycler = Recycler::new(1, || Ok(()));
            recycler.take()?.release_after(pool.record(stream)?);
            recycler.take().map(|_| true)
        },
    ];
    let rigs = calls.map(|_| LevelZeroRig::<C>::new());
    let parts = rigs.each_ref().map(|rig| (rig.pool(), rig.stream()));
    let _gates: Vec<_> =
        rigs.iter().zip(&parts).map(|(rig, (_, stream))| rig.shut(stream)).collect();
    let (pools, streams): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let answers = blocks_until_open(Gate::new(simulated_gpu::report_hang), || {
        std::thread::scope(|scope| {
            let threads: Vec<_> = (calls.into_iter().zip(pools).zip(&streams))
                .map(|((call, pool), stream)| scope.spawn(move || call(pool, stream)))
                .collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        })
    });
    answers.into_iter().for_each(assert_lost);
}

fn hung_work_that_the_driver_now_calls_finished_is_not<const C: bool>(_: &LevelZeroRig<C>) {
    // A context for each question, so that neither relies on the other having seen the hang.
    let rigs = [(); 2].map(|()| LevelZeroRig::<C>::new());
    let (streams, pool) = (rigs.each_ref().map(Rig::stream), rigs[0].pool());
    let _gates = [0, 1].map(|index| rigs[index].shut(&streams[index]));
    let event = pool.record(&streams[0]).unwrap();
    simulated_gpu::report_hang();
    on_threads(2, |index| meet_the_hang_in_a_raw_wait(&streams[index]));
    assert_lost(until_answered(|| event.is_complete()));
    assert_lost(until_answered(|| rigs[1].backend().is_idle(&streams[1])));
    assert_lost(pool.record(&streams[0]));
}

/// It knows nothing of what other pools have seen of the device.
fn pool_of_a_new_adoption<const C: bool>(rig: &LevelZeroRig<C>) -> EventPool<LevelZero> {
    let gpu = rig.backend();
    let (driver, device, context) = (gpu.raw_driver(), gpu.raw_device(), gpu.raw_context());
    // SAFETY: the owner keeps the handles valid.
    let adopted = unsafe { LevelZero::adopt_with_owner(driver, device, context, gpu) }.unwrap();
    let adopted = if C { adopted.with_counter_based_events().unwrap() } else { adopted };
    EventPool::builder(adopted).max_events(1).build().unwrap()
}

fn hung_work_is_not_finished_for_another_adoption_either<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool) = (rig.stream(), pool_of_a_new_adoption(rig));
    let _gate = rig.shut(&stream);
    let event = pool.record(&stream).unwrap();
    simulated_gpu::report_hang();
    meet_the_hang_in_a_raw_wait(&stream);
    assert_lost(until_answered(|| event.is_complete()));
}

/// On a Max, the driver hides a hang from every 11th check of an engine. Each adoption here must find
/// the hang for itself, and they are enough to meet every step of that count.
fn hung_work_is_not_finished_however_the_drivers_checks_fall<const C: bool>(rig: &LevelZeroRig<C>) {
    const THREADS: usize = 4;
    const EACH: usize = 22;
    let stream = rig.stream();
    let pools = Vec::from_iter((0..(THREADS + 1) * EACH).map(|_| pool_of_a_new_adoption(rig)));
    let _gate = rig.shut(&stream);
    let events = Vec::from_iter(pools.iter().map(|pool| pool.record(&stream).unwrap()));
    simulated_gpu::report_hang();
    meet_the_hang_in_a_raw_wait(&stream);
    let ask = |part: usize| {
        for event in &events[part * EACH..][..EACH] {
            assert_lost(until_answered(|| event.is_complete()));
        }
    };
    ask(THREADS);
    on_threads(THREADS, ask);
}

/// The stand-in aborts if the work, once let go, touches memory that has been freed.
fn nothing_is_freed_under_work_that_may_still_run<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([stream, other], pool, witness) = (rig.streams(), rig.pool(), Witness::default());
    let timeline = pool.timeline(Arc::clone(&stream)).unwrap();
    let gate = rig.shut(&stream);
    timeline.keep_until_done(witness.value()).unwrap();
    pool.order(&stream, &other).unwrap();
    let last = pool.record(&other).unwrap();
    let raw = last.raw();
    simulated_gpu::report_hang();
    drop((last, timeline, stream, other));
    assert_lost(pool.close());
    assert_eq!(witness.alive(), 1);
    gate.open();
    // SAFETY: the event and its list were leaked.
    eventually(|| unsafe { (LOADER.zeEventQueryStatus)(raw) } == 0);
}

fn work_seen_to_finish_before_the_hang_stays_finished<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool) = (rig.stream(), rig.pool());
    let done = pool.record(&stream).unwrap();
    done.synchronize().unwrap();
    let _gate = rig.shut(&stream);
    simulated_gpu::report_hang();
    assert_lost(stream.synchronize());
    assert!(done.is_complete().unwrap());
}

fn a_hung_borrowed_list_is_given_back<const C: bool>(rig: &LevelZeroRig<C>) {
    let (lender, pool) = (rig.stream(), rig.pool());
    let (driver, device) = (pool.backend().raw_driver(), pool.backend().raw_device());
    // SAFETY: the rig and the lender outlive these, and the lender is not otherwise used.
    let stream = unsafe {
        let adopted = LevelZero::adopt(driver, device, pool.backend().raw_context()).unwrap();
        adopted.adopt_stream(lender.raw())
    };
    let gate = rig.shut(&stream);
    let event = pool.record(&stream).unwrap();
    simulated_gpu::report_hang();
    drop(stream);
    gate.open();
    // The pool's own adoption has not seen the hang, and must still leave the event alone.
    assert!(until_answered(|| event.is_complete()).is_err());
}

on_intel_driver!(both: [
    every_wait_and_poll_ends_with_the_loss,
    hung_work_that_the_driver_now_calls_finished_is_not,
    hung_work_is_not_finished_for_another_adoption_either,
    nothing_is_freed_under_work_that_may_still_run,
    work_seen_to_finish_before_the_hang_stays_finished,
    a_hung_borrowed_list_is_given_back,
], crate::intel_driver::run_alone);

/// There, even ordinary events read as signalled after such a wait.
mod max {
    use super::*;
    on_intel_driver!(
        both: [
            hung_work_that_the_driver_now_calls_finished_is_not,
            hung_work_is_not_finished_however_the_drivers_checks_fall,
        ],
        crate::intel_driver::run_on_max
    );
}
