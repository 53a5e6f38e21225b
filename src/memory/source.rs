//! Pages from the driver: mapped where it has virtual memory, and otherwise plain allocations.

use std::collections::BTreeMap;

use super::addresses::{Addresses, LARGEST_PAGE};
use super::fit::{Fit, Span};
use crate::backend::{Backend, MemoryKind};
use crate::error::Error;

/// A plain allocation is rounded up to whole pages, so those are smaller.
const PLAIN_PAGE: u64 = 256 << 10;

pub(super) enum Source {
    Mapped(Addresses),
    /// Each allocation's size, by its address.
    Plain(BTreeMap<u64, u64>),
}

impl Source {
    pub(super) fn new(backend: &impl Backend, kind: MemoryKind) -> Self {
        let mapped = backend.virtual_memory(kind).map(Addresses::new);
        mapped.map_or(Self::Plain(BTreeMap::new()), Self::Mapped)
    }

    pub(super) fn is_mapped(&self) -> bool {
        matches!(self, Self::Mapped(_))
    }

    pub(super) fn usual_page(&self) -> u64 {
        if self.is_mapped() { LARGEST_PAGE } else { PLAIN_PAGE }
    }

    pub(super) fn has_room_above(&self, below: Span, bytes: u64) -> bool {
        matches!(self, Self::Mapped(addresses) if addresses.has_room_above(below, bytes))
    }

    /// Gets new pages, directly above `below` if there is room. Pinned memory is the kind that has no
    /// stream. `None` means that there is no memory.
    pub(super) fn obtain<B: Backend>(
        &mut self,
        bytes: u64,
        below: Span,
        backend: &B,
        stream: Option<&B::Stream>,
    ) -> Result<Option<Span>, Error> {
        let segments = match self {
            Self::Mapped(addresses) => return addresses.map(bytes, below),
            Self::Plain(segments) => segments,
        };
        let Ok(size) = usize::try_from(bytes) else { return Ok(None) };
        // SAFETY: a page is a multiple of the alignment, and an arena's stream is not foreign.
        let address = unsafe {
            match stream {
                Some(stream) => backend.allocate_memory(size, stream),
                None => backend.allocate_pinned(size),
            }
        }?;
        segments.extend(address.map(|address| (address, bytes)));
        Ok(address.map(|start| Span { segment: start, start, end: start + bytes }))
    }

    /// Frees up to about `wanted` bytes of `spare`, smallest pieces first. What it cannot free stays
    /// there, and `freed` is told of the rest.
    ///
    /// # Safety
    /// The pages came from `obtain`, and all work that used them has finished.
    pub(super) unsafe fn free<B: Backend>(
        &mut self,
        spare: &mut Fit,
        mut wanted: u64,
        backend: &B,
        stream: Option<&B::Stream>,
        mut freed: impl FnMut(u64),
    ) -> Result<(), Error> {
        for hole in Vec::from_iter(spare.holes(0)) {
            let mut span = hole.span;
            // SAFETY: passed on from the caller. A plain allocation is freed whole, and once.
            unsafe {
                match self {
                    _ if wanted == 0 => break,
                    Self::Mapped(addresses) => {
                        span = span.last(wanted);
                        addresses.unmap(span)?;
                    }
                    Self::Plain(segments) if segments.get(&span.start) == Some(&span.len()) => {
                        match stream {
                            Some(it) => backend.free_memory(span.start, span.len() as usize, it),
                            None => backend.free_pinned(span.start, span.len() as usize),
                        }?;
                        segments.remove(&span.start);
                    }
                    Self::Plain(_) => continue,
                }
            }
            spare.remove(hole, span);
            wanted = wanted.saturating_sub(span.len());
            freed(span.len());
        }
        if let Self::Mapped(addresses) = self {
            addresses.release_vacant();
        }
        Ok(())
    }
}
