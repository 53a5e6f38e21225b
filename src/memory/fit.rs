//! The best fit: which addresses a request gets. It knows no device and no stream.
//!
//! All addresses, ours or not, are cut into pieces and linked in order, so a block finds its neighbours
//! in one step. The holes are also linked into bins by size, 32 bins to each doubling, and two levels of
//! bitmaps find the next bin that is not empty. A plain list of holes is as quick for real models, but
//! takes microseconds once there are 100,000.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

/// Every address and size is a multiple of this.
pub(super) const UNIT: u64 = 256;
/// No block or hole is as large as this.
pub(super) const TOO_LARGE: u64 = 1 << 48;

const BINS_PER_LEVEL: usize = 32;
const LEVELS: usize = bin_of(TOO_LARGE) / BINS_PER_LEVEL + 1;
/// The holes in a bin differ by 3% at most. Comparing this many of them keeps the time constant.
const CANDIDATES: usize = 8;

/// An index into `Fit::pieces`.
type Link = u32;
/// Ends every list. Its piece counts as a block, so nothing joins it, and its links are never read.
const END: Link = 0;

/// Addresses within one segment, which is one allocation or reservation of the driver's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    /// Where the segment starts. Spans of two segments are never joined, even if they touch.
    pub(super) segment: u64,
    pub(super) start: u64,
    pub(super) end: u64,
}

impl Span {
    #[inline]
    pub(super) fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// The pages that lie wholly in it. They are counted from the segment's start, and their size is
    /// a power of two.
    #[inline]
    pub(super) fn pages_within(self, page: u64) -> Self {
        Self { start: self.round_down(self.start + page - 1, page), ..self }
            .ending_at(self.round_down(self.end, page))
    }

    /// The pages that it touches.
    #[inline]
    pub(super) fn pages_touched(self, page: u64) -> Self {
        Self { start: self.round_down(self.start, page), ..self }
            .ending_at(self.round_down(self.end + page - 1, page))
    }

    #[inline]
    pub(super) fn overlap(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), ..self }.ending_at(self.end.min(other.end))
    }

    #[inline]
    pub(super) fn ending_at(self, end: u64) -> Self {
        Self { end: end.max(self.start), ..self }
    }

    /// Its last `bytes`, or all of it.
    pub(super) fn last(self, bytes: u64) -> Self {
        Self { start: self.end - self.len().min(bytes), ..self }
    }

    #[inline]
    fn round_down(self, address: u64, page: u64) -> u64 {
        self.segment + ((address - self.segment) & !(page - 1))
    }
}

/// Addresses that have been given out. It is not `Copy`, so it comes back only once.
#[derive(Debug, Default)]
pub(super) struct Block {
    pub(super) span: Span,
    piece: Link,
}

/// Free addresses, as they were when the `Fit` was last changed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hole {
    pub(super) span: Span,
    piece: Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Block,
    Hole,
    /// Addresses that are not ours.
    Gap,
}

#[derive(Clone, Copy)]
struct Piece {
    span: Span,
    kind: Kind,
    below: Link,
    above: Link,
    /// A hole's neighbours in its bin. An unused piece has the next unused one in `older`.
    newer: Link,
    older: Link,
}

pub(super) struct Fit {
    pieces: Vec<Piece>,
    unused: Link,
    /// By where they start. Only `add` and `remove` need to look an address up.
    gaps: BTreeMap<u64, Link>,
    /// The newest hole of each bin.
    bins: Box<[Link; LEVELS * BINS_PER_LEVEL]>,
    filled_bins: [u32; LEVELS],
    filled_levels: u64,
    free_bytes: u64,
}

#[inline]
const fn bin_of(size: u64) -> usize {
    let units = size / UNIT;
    let level = (units | BINS_PER_LEVEL as u64).ilog2() - BINS_PER_LEVEL.ilog2();
    level as usize * BINS_PER_LEVEL + (units >> level) as usize
}

impl Fit {
    pub(super) fn new() -> Self {
        let span = Span { segment: 0, start: 0, end: u64::MAX };
        let gap = Piece { span, kind: Kind::Gap, below: END, above: END, newer: END, older: END };
        Self {
            pieces: vec![Piece { kind: Kind::Block, ..gap }, gap],
            unused: END,
            gaps: BTreeMap::from([(0, 1)]),
            bins: Box::new([END; LEVELS * BINS_PER_LEVEL]),
            filled_bins: [0; LEVELS],
            filled_levels: 0,
            free_bytes: 0,
        }
    }

    /// The bytes of all holes.
    #[inline]
    pub(super) fn free_bytes(&self) -> u64 {
        self.free_bytes
    }

    /// The smallest hole of at least `size` bytes, to within a bin.
    #[inline]
    pub(super) fn best_hole(&self, size: u64) -> Option<Hole> {
        let best_in = |bin| {
            let mut best: Option<Hole> = None;
            for hole in self.holes_in(bin).take(CANDIDATES) {
                if hole.span.len() == size {
                    return Some(hole);
                }
                let rank = |hole: Hole| (hole.span.len(), hole.span.start);
                if hole.span.len() > size && best.is_none_or(|best| rank(hole) < rank(best)) {
                    best = Some(hole);
                }
            }
            best
        };
        // The request's own bin may also have holes that are a little too small.
        let own = bin_of(size);
        best_in(own).or_else(|| best_in(self.next_filled_bin(own + 1)?))
    }

    /// Makes a block of the first `size` bytes of a hole.
    #[inline]
    pub(super) fn take(&mut self, hole: Hole, size: u64) -> Block {
        let Hole { span, piece } = hole;
        self.leave_bin(piece);
        if size < span.len() {
            let rest = self.split(piece, span.start + size);
            self.enter_bin(rest);
        }
        self.at(piece).kind = Kind::Block;
        Block { span: span.ending_at(span.start + size), piece }
    }

    /// Frees a block, and gives the hole that it has become part of.
    #[inline]
    pub(super) fn give_back(&mut self, block: Block) -> Span {
        let Block { mut piece, span } = block;
        let Piece { below, above, .. } = *self.at(piece);
        let joins = |other: &Piece| other.kind == Kind::Hole && other.span.segment == span.segment;
        if joins(self.at(above)) {
            self.leave_bin(above);
            self.absorb_above(piece);
        }
        if joins(self.at(below)) {
            self.leave_bin(below);
            self.absorb_above(below);
            piece = below;
        }
        self.enter_bin(piece);
        self.at(piece).span
    }

    /// Takes in addresses that were not ours, as a hole.
    pub(super) fn add(&mut self, span: Span) {
        let gap = self.gaps.range(..=span.start).next_back().map(|(_, &gap)| gap);
        let gap = gap.filter(|&gap| span.end <= self.at(gap).span.end);
        let gap = gap.expect("the same memory is never added twice");
        let start = self.at(gap).span.start;
        self.gaps.remove(&start);
        let (piece, rests) = self.isolate(gap, span.start..span.end);
        for rest in rests.into_iter().flatten() {
            self.gaps.insert(self.pieces[rest as usize].span.start, rest);
        }
        self.at(piece).span = span;
        self.give_back(Block { span, piece });
    }

    /// Gives up part of a hole. What lies below that part may still be reached through `hole`.
    pub(super) fn remove(&mut self, hole: Hole, part: Span) {
        self.leave_bin(hole.piece);
        let (piece, rests) = self.isolate(hole.piece, part.start..part.end);
        rests.into_iter().flatten().for_each(|rest| self.enter_bin(rest));
        self.at(piece).kind = Kind::Gap;
        let Piece { below, above, .. } = *self.at(piece);
        if self.at(above).kind == Kind::Gap {
            self.gaps.remove(&part.end);
            self.absorb_above(piece);
        }
        if self.at(below).kind == Kind::Gap {
            self.absorb_above(below);
        } else {
            self.gaps.insert(part.start, piece);
        }
    }

    /// Every hole of at least `size` bytes, roughly from the smallest up.
    pub(super) fn holes(&self, size: u64) -> impl Iterator<Item = Hole> {
        let first = self.next_filled_bin(bin_of(size));
        iter::successors(first, |bin| self.next_filled_bin(bin + 1))
            .flat_map(|bin| self.holes_in(bin))
            .filter(move |hole| hole.span.len() >= size)
    }

    /// The hole that addresses added at `address` would extend.
    pub(super) fn hole_below(&self, address: u64) -> Option<Span> {
        let gap = &self.pieces[*self.gaps.get(&address)? as usize];
        let below = &self.pieces[gap.below as usize];
        (below.kind == Kind::Hole).then_some(below.span)
    }

    #[inline]
    fn at(&mut self, piece: Link) -> &mut Piece {
        &mut self.pieces[piece as usize]
    }

    /// Cuts a piece in two, and gives the upper one.
    #[inline]
    fn split(&mut self, piece: Link, address: u64) -> Link {
        let whole = *self.at(piece);
        let upper = Piece { span: Span { start: address, ..whole.span }, below: piece, ..whole };
        let link = match self.unused {
            END => {
                self.pieces.push(upper);
                Link::try_from(self.pieces.len() - 1).expect("fewer than 2^32 blocks")
            }
            link => {
                self.unused = std::mem::replace(self.at(link), upper).older;
                link
            }
        };
        self.at(whole.above).below = link;
        let lower = self.at(piece);
        (lower.span.end, lower.above) = (address, link);
        link
    }

    /// Makes `part` a piece of its own. Gives that, and what is left on each side.
    fn isolate(&mut self, piece: Link, part: Range<u64>) -> (Link, [Option<Link>; 2]) {
        let whole = self.at(piece).span;
        assert!(whole.start <= part.start && part.start < part.end && part.end <= whole.end);
        let above = (part.end < whole.end).then(|| self.split(piece, part.end));
        if whole.start < part.start {
            (self.split(piece, part.start), [Some(piece), above])
        } else {
            (piece, [None, above])
        }
    }

    #[inline]
    fn absorb_above(&mut self, piece: Link) {
        let gone = self.at(piece).above;
        let Piece { span, above, .. } = *self.at(gone);
        self.at(above).below = piece;
        let kept = self.at(piece);
        (kept.span.end, kept.above) = (span.end, above);
        self.at(gone).older = std::mem::replace(&mut self.unused, gone);
    }

    #[inline]
    fn enter_bin(&mut self, piece: Link) {
        let size = self.at(piece).span.len();
        let bin = bin_of(size);
        let older = std::mem::replace(&mut self.bins[bin], piece);
        self.at(older).newer = piece;
        let hole = self.at(piece);
        (hole.kind, hole.newer, hole.older) = (Kind::Hole, END, older);
        self.filled_bins[bin / BINS_PER_LEVEL] |= 1 << (bin % BINS_PER_LEVEL);
        self.filled_levels |= 1 << (bin / BINS_PER_LEVEL);
        self.free_bytes += size;
    }

    #[inline]
    fn leave_bin(&mut self, piece: Link) {
        let Piece { span, kind, newer, older, .. } = *self.at(piece);
        assert!(kind == Kind::Hole);
        self.free_bytes -= span.len();
        self.at(older).newer = newer;
        if newer != END {
            self.at(newer).older = older;
            return;
        }
        let bin = bin_of(span.len());
        self.bins[bin] = older;
        if older == END {
            let level = bin / BINS_PER_LEVEL;
            self.filled_bins[level] &= !(1 << (bin % BINS_PER_LEVEL));
            if self.filled_bins[level] == 0 {
                self.filled_levels &= !(1 << level);
            }
        }
    }

    /// The first bin from `bin` on that has a hole.
    #[inline]
    fn next_filled_bin(&self, bin: usize) -> Option<usize> {
        let level = bin / BINS_PER_LEVEL;
        let rest_of_level = self.filled_bins[level] >> (bin % BINS_PER_LEVEL);
        if rest_of_level != 0 {
            return Some(bin + rest_of_level.trailing_zeros() as usize);
        }
        let level = level + 1 + (self.filled_levels >> (level + 1)).trailing_zeros() as usize;
        Some(level * BINS_PER_LEVEL + self.filled_bins.get(level)?.trailing_zeros() as usize)
    }

    #[inline]
    fn holes_in(&self, bin: usize) -> impl Iterator<Item = Hole> {
        let mut next = self.bins[bin];
        iter::from_fn(move || {
            let piece = (next != END).then_some(next)?;
            let Piece { span, older, .. } = self.pieces[piece as usize];
            next = older;
            Some(Hole { span, piece })
        })
    }
}
