//! Breaks the nth call of each kind, for every n of scenarios that use the whole crate.

use std::mem::ManuallyDrop;
use std::sync::mpsc;

use gpu_event_pool::backend::ReuseRule;
use gpu_event_pool::host::Call;
use gpu_event_pool::{Error, Reactor, Tracked};

use crate::lab::*;

/// The errors that a scenario has met.
#[derive(Default)]
struct Errors(Vec<Error>);

impl Errors {
    fn note<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    /// Only one call fails, so a second attempt has to work.
    #[track_caller]
    fn retry<T>(&mut self, mut attempt: impl FnMut() -> Result<T, Error>) -> T {
        self.note(attempt()).unwrap_or_else(|| attempt().expect("the second attempt"))
    }
}

fn use_events(lab: &Lab, pool: &Pool, errors: &mut Errors) {
    let (mut timer, other) = (errors.retry(|| pool.timer()), lab.stream());
    let (stream, gate) = lab.shut_stream();
    errors.retry(|| timer.start(&stream));
    for mut event in errors.retry(|| pool.acquire_many(5)) {
        errors.retry(|| event.record(&stream));
        errors.retry(|| event.enqueue_wait(&other));
        errors.retry(|| event.record(&stream));
        assert!(!errors.retry(|| event.is_complete()));
    }
    errors.retry(|| timer.stop(&stream));
    errors.note(pool.trim());
    drain(&other, gate);
    errors.retry(|| timer.elapsed());
    errors.note(pool.trim());
}

fn use_completion(lab: &Lab, kind: Kind, pool: &Pool, errors: &mut Errors) {
    let (stream, other) = (lab.stream(), lab.stream());
    let timeline = errors.retry(|| kind.try_timeline(pool, &stream));
    let (recycler, reactor) = (lab.recycler(2), Reactor::new().unwrap());
    // The second round leaves its values to the drops.
    for _ in 0..2 {
        let buffers = [(); 2].map(|()| errors.retry(|| recycler.take()));
        let gate = shut(&stream);
        // Unwinding must not release a buffer with no fence.
        for buffer in buffers.map(ManuallyDrop::new) {
            assert!(!buffer.is_in_use());
            errors.note(timeline.keep_until_done(lab.buffer_used_on(&stream)));
            let mark = errors.retry(|| timeline.mark());
            errors.retry(|| mark.enqueue_wait(&other));
            buffer.use_on(&stream);
            buffer.use_on(&other);
            // `other` has waited for `stream`'s gate, but not for this use.
            errors.retry(|| pool.order(&stream, &other));
            let fence = errors.retry(|| pool.record(&other));
            ManuallyDrop::into_inner(buffer).release_after(fence);
        }
        errors.retry(|| timeline.poll());
        assert!(!errors.retry(|| timeline.is_idle()));
        assert!(errors.retry(|| recycler.try_take()).is_none());
        let (mark, event) =
            (errors.retry(|| timeline.mark()), errors.retry(|| pool.record(&other)));
        // Opened first, so that the number of queries does not depend on the reactor's pace.
        drain(&other, gate);
        stream.synchronize().unwrap();
        let (report, called) = mpsc::channel();
        reactor.on_complete(event, move |outcome| _ = report.send(outcome)).unwrap();
        errors.note(called.recv().unwrap());
        errors.note(block_on(reactor.wait(mark)));
        stream.synchronize().unwrap();
        assert!(errors.retry(|| timeline.is_idle()));
        errors.note(timeline.keep_until_done(lab.buffer_used_on(&stream)));
        stream.synchronize().unwrap();
    }
}

/// These calls cannot report a failure to record, and must make it good.
fn use_guards(lab: &Lab, kind: Kind, pool: &Pool, errors: &mut Errors) {
    let streams = [lab.stream(), lab.stream()];
    let [first, second] = streams.each_ref().map(|it| errors.retry(|| kind.try_timeline(pool, it)));
    let (recycler, mut tracked) = (lab.recycler(1), Tracked::new(lab.buffer(), &first));
    let mut buffer = errors.retry(|| recycler.take());
    let gate = shut(&streams[0]);
    buffer.used_on(&first);
    buffer.use_on(&streams[0]);
    drop(buffer);
    errors.retry(|| tracked.write(&first).map(|buffer| buffer.use_on(&streams[0])));
    errors.retry(|| tracked.read(&second).map(|buffer| buffer.use_on(&streams[1])));
    assert!(errors.retry(|| recycler.try_take()).is_none());
    drop(tracked);
    drain(&streams[1], gate);
    streams[0].synchronize().unwrap();
    assert!(!errors.retry(|| recycler.take()).is_in_use());
}

type Scenario = fn(&Lab, &Pool, &mut Errors);

/// The first makes every kind of call, and reports each failed record.
const SCENARIOS: [Scenario; 3] = [
    |lab, pool, errors| {
        use_events(lab, pool, errors);
        use_completion(lab, Kind::Eager, pool, errors);
    },
    |lab, pool, errors| use_completion(lab, Kind::Lazy, pool, errors),
    |lab, pool, errors| Kind::BOTH.into_iter().for_each(|kind| use_guards(lab, kind, pool, errors)),
];

/// Returns the errors met, and the pool at rest.
fn run(lab: &Lab, scenario: usize) -> (Errors, Pool) {
    let mut errors = Errors::default();
    let pool = errors.retry(|| lab.builder().block_size(3).prewarm(4).timing(true).build());
    SCENARIOS[scenario](lab, &pool, &mut errors);
    (errors, pool)
}

/// Runs the scenario with one failure armed, and returns how many errors that gave.
fn check_scenario(lab: &Lab, scenario: usize) -> usize {
    let (mut errors, pool) = run(lab, scenario);
    let stats = pool.stats();
    assert_eq!((stats.leased, stats.total), (0, lab.ledger.events.get()));
    assert_eq!(stats.blocks, lab.ledger.blocks.get());
    assert_eq!(stats.created - stats.destroyed, stats.total);
    assert!(stats.retired <= 1);
    errors.note(pool.close());
    assert!(lab.ledger.is_empty(), "{:?}", lab.ledger);
    assert!(errors.0.len() <= 1, "one failure gave {:?}", errors.0);
    errors.0.iter().for_each(|error| assert_driver_error::<()>(Err(error.clone()), INJECTED));
    errors.0.len()
}

/// Gives `run` each scenario and each n from 1, until it returns fewer calls than that. Returns the
/// failures tried in the first scenario.
fn sweep(name: &str, mut run: impl FnMut(usize, usize) -> usize) -> usize {
    let tried: [usize; SCENARIOS.len()] = std::array::from_fn(|scenario| {
        let is_reached = |&nth: &usize| {
            println!("breaking call {nth} of {name} in scenario {scenario}");
            run(scenario, nth) >= nth
        };
        (1..).take_while(is_reached).count()
    });
    tried[0]
}

fn steps_under(rule: ReuseRule) -> impl Iterator<Item = Step> {
    let is_used = move |step: &Step| {
        rule == ReuseRule::ExplicitReset || !matches!(step, Step::Reset | Step::HasPassed)
    };
    Step::ALL.into_iter().filter(is_used)
}

#[test]
fn any_host_call_may_fail() {
    use Call::*;
    for call in [Create, Record, EnqueueWait, Query, Synchronize, Reset, Destroy] {
        let tried = sweep(&format!("{call:?}"), |scenario, nth| {
            let lab = Lab::new();
            lab.host.fail_nth(call, nth as u64);
            let (errors, calls) = (check_scenario(&lab, scenario), lab.host.calls(call) as usize);
            // A failed create can be made good by an idle event, and drops make the other kinds.
            if matches!((scenario, call), (0, Record) | (_, EnqueueWait | Destroy)) {
                assert_eq!(errors, usize::from(calls >= nth));
            }
            calls
        });
        assert!(tried > 0, "the scenario never makes {call:?}");
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn any_back_end_method_may_fail_under_either_rule() {
    for (rule, step) in
        RULES.into_iter().flat_map(|rule| steps_under(rule).map(move |step| (rule, step)))
    {
        let tried = sweep(&format!("{step:?} under {rule:?}"), |scenario, nth| {
            let lab = Lab::with_rule(rule);
            lab.steps.fail_nth(step, nth);
            check_scenario(&lab, scenario);
            lab.steps.calls(step)
        });
        assert!(tried > 0, "the scenario never makes {step:?}");
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_panic_in_any_back_end_method_does_no_worse_than_leak() {
    for step in Step::ALL {
        let tried = sweep(&format!("{step:?}"), |scenario, nth| {
            let lab = Lab::new().allowing_leaks();
            lab.steps.panic_nth(step, nth);
            let attempt = std::panic::AssertUnwindSafe(|| drop(run(&lab, scenario)));
            if let Err(payload) = std::panic::catch_unwind(attempt) {
                assert!(payload.is::<PlannedPanic>(), "the scenario itself panicked");
            }
            lab.steps.calls(step)
        });
        assert!(tried > 0, "the scenario never makes {step:?}");
    }
}
