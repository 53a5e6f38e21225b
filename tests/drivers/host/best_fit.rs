//! The memory pool's best fit, against a model that keeps the state of every unit.

#[allow(dead_code, reason = "the arithmetic of pages is tested through the pool")]
#[path = "../../../src/memory/fit.rs"]
mod fit;

use std::ops::Range;

use fit::{Block, Fit, Span, TOO_LARGE, UNIT};
use proptest::prelude::*;

const UNITS: u64 = 600;
/// The first unit of the second segment, which touches the first.
const BORDER: u64 = 400;

#[derive(Clone, Debug)]
enum Step {
    Take(u64),
    GiveBack(prop::sample::Index),
    Add(u64, u64),
    Remove(prop::sample::Index, u64, u64),
}

fn any_step() -> impl Strategy<Value = Step> {
    let index = any::<prop::sample::Index>;
    prop_oneof![
        3 => prop_oneof![1..6_u64, 1..150_u64].prop_map(Step::Take),
        3 => index().prop_map(Step::GiveBack),
        2 => (0..UNITS, 1..200_u64).prop_map(|(start, len)| Step::Add(start, len)),
        1 => (index(), 0..40_u64, 1..60_u64).prop_map(|(it, skip, len)| Step::Remove(it, skip, len)),
    ]
}

fn span_of(units: Range<u64>) -> Span {
    let segment = if units.start < BORDER { 0 } else { BORDER * UNIT };
    Span { segment, start: units.start * UNIT, end: units.end * UNIT }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Block,
    Hole,
    Gap,
}

struct Model(Vec<Kind>);

impl Model {
    fn change(&mut self, span: Span, from: Kind, to: Kind) {
        let units = &mut self.0[(span.start / UNIT) as usize..(span.end / UNIT) as usize];
        assert!(units.iter().all(|&unit| unit == from), "{span:?} is not all {from:?}");
        units.fill(to);
    }

    /// The run of `kind` from `start`, within its segment.
    fn run(&self, start: u64, kind: Kind) -> Range<u64> {
        let limit = if start < BORDER { BORDER } else { UNITS };
        start..(start..limit).find(|&unit| self.0[unit as usize] != kind).unwrap_or(limit)
    }

    fn holes(&self) -> Vec<Span> {
        let follows_hole =
            |unit: u64| unit != 0 && unit != BORDER && self.0[unit as usize - 1] == Kind::Hole;
        let runs =
            (0..UNITS).filter(|&unit| !follows_hole(unit)).map(|it| self.run(it, Kind::Hole));
        runs.filter(|run| !run.is_empty()).map(span_of).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: if cfg!(miri) { 1 } else { 200 }, failure_persistence: None, ..Default::default() })]

    #[test]
    fn it_gives_the_best_fit_and_joins_all_that_it_may(steps in prop::collection::vec(any_step(), 1..120)) {
        let (mut fit, mut model, mut blocks) = (Fit::new(), Model(vec![Kind::Gap; UNITS as usize]), Vec::new());
        for step in steps {
            match step {
                Step::Take(units) => {
                    let size = units * UNIT;
                    let best = model.holes().into_iter().map(Span::len).filter(|&len| len >= size).min();
                    let hole = fit.best_hole(size);
                    prop_assert_eq!(hole.map(|it| it.span.len()), best);
                    if let Some(block) = hole.map(|hole| fit.take(hole, size)) {
                        prop_assert_eq!(block.span.len(), size);
                        model.change(block.span, Kind::Hole, Kind::Block);
                        blocks.push(block);
                    }
                }
                Step::GiveBack(index) if !blocks.is_empty() => {
                    let block: Block = blocks.swap_remove(index.index(blocks.len()));
                    model.change(block.span, Kind::Block, Kind::Hole);
                    prop_assert!(model.holes().contains(&fit.give_back(block)));
                }
                Step::Add(start, len) if model.0[start as usize] == Kind::Gap => {
                    let span = span_of(start..model.run(start, Kind::Gap).end.min(start + len));
                    let below = model.holes().into_iter().find(|hole| hole.end == span.start);
                    prop_assert_eq!(fit.hole_below(span.start), below);
                    model.change(span, Kind::Gap, Kind::Hole);
                    fit.add(span);
                }
                Step::Remove(index, skip, len) if fit.free_bytes() > 0 => {
                    let hole = *index.get(&Vec::from_iter(fit.holes(0)));
                    let start = hole.span.start + skip * UNIT % hole.span.len();
                    let part = Span { start, end: start + len * UNIT, ..hole.span }.overlap(hole.span);
                    model.change(part, Kind::Hole, Kind::Gap);
                    fit.remove(hole, part);
                }
                _ => {}
            }
            let mut holes = Vec::from_iter(fit.holes(0).map(|hole| hole.span));
            holes.sort_by_key(|hole| hole.start);
            prop_assert_eq!(fit.free_bytes(), holes.iter().map(|hole| hole.len()).sum::<u64>());
            prop_assert_eq!(holes, model.holes());
        }
    }

    #[test]
    fn holes_of_any_size_are_told_apart(sizes in prop::collection::vec((1..TOO_LARGE / UNIT / 16, 0..36_u32), 1..8)) {
        let (mut fit, mut start) = (Fit::new(), 0);
        let sizes = Vec::from_iter(sizes.into_iter().map(|(units, shift)| (units >> shift).max(1) * UNIT));
        for size in &sizes {
            fit.add(Span { segment: start, start, end: start + size });
            start += size;
        }
        for wanted in sizes.iter().flat_map(|&size| [size, size + UNIT]) {
            let best = sizes.iter().copied().filter(|&size| size >= wanted).min();
            prop_assert_eq!(fit.best_hole(wanted).map(|hole| hole.span.len()), best);
        }
    }
}
