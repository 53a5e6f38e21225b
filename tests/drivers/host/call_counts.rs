//! The driver calls that the pool spares.

use gpu_event_pool::backend::ReuseRule;
use gpu_event_pool::host::Call;
use gpu_event_pool::{EventPool, Status};

use crate::lab::*;

fn all_calls(lab: &Lab) -> [usize; Step::ALL.len()] {
    Step::ALL.map(|step| lab.steps.calls(step))
}

#[test]
fn unrecorded_leases_cost_no_call() {
    let lab = Lab::new();
    let pool = lab.pool();
    let before = all_calls(&lab);
    for event in (0..10).flat_map(|_| pool.acquire_many(64).unwrap()) {
        assert_eq!(event.status().unwrap(), Status::Unrecorded);
    }
    assert_eq!(pool.stats().idle, 64);
    assert_eq!(all_calls(&lab), before);
}

#[test]
fn releasing_under_the_immediate_rule_costs_no_call() {
    let lab = Lab::with_rule(ReuseRule::Immediate);
    let pool = lab.full_pool(1);
    let (stream, _gate) = lab.shut_stream();
    let event = pool.record(&stream).unwrap();
    let before = all_calls(&lab);
    drop(event);
    assert_eq!((census(&pool), all_calls(&lab)), ([1, 0, 0, 0], before));
}

#[test]
fn a_lease_seen_complete_is_never_asked_about_again() {
    let lab = Lab::new();
    let (pool, stream) = (EventPool::new(lab.host.clone()).unwrap(), lab.stream());
    let [queried, awaited] = [(); 2].map(|()| pool.record(&stream).unwrap());
    awaited.synchronize().unwrap();
    assert!(queried.is_complete().unwrap());
    for event in [queried, awaited] {
        assert_eq!(event.status().unwrap(), Status::Complete);
        assert!(event.is_complete().unwrap() && event.wait_timeout(PATIENCE).unwrap());
        event.synchronize().unwrap();
    }
    let calls = [Call::Query, Call::Synchronize, Call::Reset].map(|call| lab.host.calls(call));
    assert_eq!(calls, [1, 1, 2]);
}

#[test]
fn reclaiming_costs_calls_for_each_stream_not_for_each_event() {
    in_own_process(|| {
        const EVENTS_PER_STREAM: usize = 1000;
        for (streams, step) in [(1, Step::Query), (5, Step::Query), (5, Step::HasPassed)] {
            let lab = Lab::new();
            let (pool, running) = (lab.full_pool(streams * EVENTS_PER_STREAM), lab.stream());
            let stuck = Vec::from_iter((0..streams).map(|_| lab.shut_stream()));
            for (stream, _) in stuck.iter().cycle().take(streams * EVENTS_PER_STREAM) {
                match step {
                    Step::Query => drop(pool.record(stream).unwrap()),
                    _ => pool.record(&running).unwrap().enqueue_wait(stream).unwrap(),
                }
            }
            // Each signal has to be seen once before only the waits are left.
            running.synchronize().unwrap();
            assert_eq!(pool.trim().unwrap(), 0);
            // A refusal may look once before it searches for idle events, and once after.
            let calls = lab.steps.calls_in(step, || assert_exhausted(pool.acquire()));
            assert!(
                (streams..=2 * streams).contains(&calls),
                "{calls} calls for {streams} streams"
            );
        }
    });
}
