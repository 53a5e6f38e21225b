use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::entries::Entries;
use super::{Polled, StreamQueues};
use crate::backend::StreamId;
use crate::deferred::StreamPosition;

fn at(stream: StreamId, earliest: u64, latest: u64) -> Option<StreamPosition> {
    Some(StreamPosition { stream, generation: 0, earliest, latest })
}

fn done_if(is_done: bool) -> Polled<()> {
    if is_done { Polled::Done(()) } else { Polled::Pending }
}

/// Sweeps once, with the named entries finished. Returns those asked about and those removed.
fn sweep(entries: &[(Option<StreamPosition>, char)], finished: &str) -> (String, String) {
    let mut queues = StreamQueues::default();
    entries.iter().for_each(|&(position, name)| queues.push(position, name));
    let (mut asked, mut removed) = (String::new(), String::new());
    let poll = |_, name: &mut char| {
        asked.push(*name);
        done_if(finished.contains(*name))
    };
    queues.sweep(poll, |name, ()| removed.push(name));
    assert_eq!(queues.len(), entries.len() - removed.len());
    (asked, removed)
}

#[test]
fn each_stream_stops_at_its_oldest_unfinished_entry() {
    let (one, two) = (StreamId::unique(), StreamId::unique());
    let entries =
        [(at(one, 2, 2), 'c'), (at(one, 0, 0), 'a'), (at(one, 1, 1), 'b'), (at(two, 0, 0), 'x')];
    assert_eq!(sweep(&entries, "ax"), ("abx".into(), "ax".into()));
}

#[test]
fn entries_queued_at_the_same_time_are_all_asked_about() {
    let stream = StreamId::unique();
    let entries = [(at(stream, 0, 0), 'a'), (at(stream, 0, 1), 'b'), (at(stream, 2, 2), 'c')];
    assert_eq!(sweep(&entries, "b"), ("ab".into(), "b".into()));
}

#[test]
fn one_answer_serves_all_entries_at_an_unfinished_position() {
    let position = at(StreamId::unique(), 0, 0);
    assert_eq!(sweep(&[(position, 'a'), (position, 'b')], ""), ("a".into(), "".into()));
}

#[test]
fn a_dead_stream_does_not_hold_back_one_with_the_same_id() {
    let stream = StreamId::unique();
    let successor = at(stream, 1, 1).map(|position| StreamPosition { generation: 1, ..position });
    assert_eq!(sweep(&[(at(stream, 0, 0), 'a'), (successor, 'b')], "b"), ("ab".into(), "b".into()));
}

#[test]
fn entries_without_a_position_do_not_hold_each_other_back() {
    assert_eq!(sweep(&[(None, 'a'), (None, 'b')], "b"), ("ab".into(), "b".into()));
}

#[test]
fn bisection_finishes_exactly_what_has_passed_in_few_queries() {
    let stream = StreamId::unique();
    for passed in [0, 1, 2, 3, 500, 999, 1000] {
        let mut queues = StreamQueues::default();
        (0..1000).for_each(|index| queues.push(at(stream, index, index), index));
        let (mut queries, mut finished) = (0, Vec::new());
        let ask = |&index: &u64| {
            queries += 1;
            Ok::<_, ()>(index < passed)
        };
        queues.sweep_by_bisection(ask, |index, _| finished.push(index));
        assert_eq!(finished, Vec::from_iter(0..passed));
        assert!(queries <= if passed == 0 { 1 } else { 12 }, "{queries} queries for {passed}");
    }
}

#[test]
fn bisection_proves_nothing_about_an_entry_queued_at_the_same_time() {
    let (stream, mut queues) = (StreamId::unique(), StreamQueues::default());
    for (earliest, latest, name) in [(0, 0, 'a'), (1, 1, 'b'), (1, 2, 'c')] {
        queues.push(at(stream, earliest, latest), name);
    }
    let mut finished = String::new();
    queues.sweep_by_bisection(|&name| Ok::<_, ()>(name != 'b'), |name, _| finished.push(name));
    assert_eq!(finished, "ac");
}

#[test]
fn a_search_learns_to_ask_stuck_streams_last() {
    let mut queues = StreamQueues::default();
    (0..1000).for_each(|_| queues.push(at(StreamId::unique(), 0, 0), false));
    let (healthy, mut queries) = (StreamId::unique(), 0);
    for round in 0..10_000 {
        queues.push(at(healthy, round, round), true);
        let poll = |_, is_done: &mut bool| {
            queries += 1;
            done_if(*is_done)
        };
        queues.sweep_likeliest(usize::MAX, poll, |_, ()| ControlFlow::Break(()));
        assert_eq!(queues.len(), 1000);
    }
    assert!(queries < 30_000, "{queries} queries");
}

#[test]
fn entries_agree_with_a_tree_in_both_forms() {
    // Scattered, without a dependency that the model checkers would have to share.
    let scatter = |step: u32| step.wrapping_mul(0x9E37_79B9) >> 8;
    for spread in [2, 40, 2000] {
        let (mut entries, mut model) = (Entries::new(), BTreeMap::new());
        for step in 0..4000u32 {
            let key = step.saturating_sub(scatter(step) % spread);
            if step % 4 == 0 {
                assert_eq!(entries.remove(&key), model.remove(&key));
            } else if *model.entry(key).or_insert(step) == step {
                entries.insert(key, step);
            }
            let next = model.range_mut(key + 1..).next().map(|(key, value)| (*key, value));
            assert_eq!(entries.first_after(Some(key)), next);
            assert_eq!(entries.nth(3), model.iter().nth(3).map(|(key, value)| (*key, value)));
            assert_eq!(entries.contains(&key), model.contains_key(&key));
        }
        assert!(entries.into_values().eq(model.into_values()));
    }
}
