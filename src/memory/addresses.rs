//! Virtual memory: where new pages go, and which of the driver's granules they need.
//!
//! A pool's page is usually a whole number of granules. With a small budget it is less, and a granule
//! then stays mapped for as long as any page in it is held.

use std::collections::BTreeMap;

use super::fit::Span;
use crate::backend::VirtualMemory;
use crate::error::Error;

/// No pool has a larger page, and every smaller one divides it.
pub(super) const LARGEST_PAGE: u64 = 2 << 20;

pub(super) struct Addresses {
    driver: Box<dyn VirtualMemory>,
    granule: u64,
    /// Each reservation's end, by its start.
    reservations: BTreeMap<u64, u64>,
    /// The reserved addresses that hold no page, by where they start. Neighbours are joined.
    vacant: BTreeMap<u64, Span>,
}

impl Addresses {
    pub(super) fn new(driver: Box<dyn VirtualMemory>) -> Self {
        let granule = driver.granule();
        Self { driver, granule, reservations: BTreeMap::new(), vacant: BTreeMap::new() }
    }

    pub(super) fn ends_all_work(&self, error: &Error) -> bool {
        self.driver.ends_all_work(error)
    }

    /// Whether pages of that many bytes could directly follow `below`.
    pub(super) fn has_room_above(&self, below: Span, bytes: u64) -> bool {
        let vacancy = self.vacancy_at(below.end);
        vacancy.is_some_and(|it| it.segment == below.segment && it.end - below.end >= bytes)
    }

    /// Maps pages, directly above `below` if there is room. `None` means that there is no memory.
    pub(super) fn map(&mut self, bytes: u64, below: Span) -> Result<Option<Span>, Error> {
        let start =
            if self.has_room_above(below, bytes) { Some(below.end) } else { self.place(bytes)? };
        let Some((start, vacancy)) = start.and_then(|it| Some((it, self.vacancy_at(it)?))) else {
            return Ok(None);
        };
        let span = Span { start, end: start + bytes, ..vacancy };
        let granules = self.granules_of(span, vacancy);
        // SAFETY: they are whole granules of a reservation, and none is mapped, as all were vacant.
        if granules.len() > 0 && !unsafe { self.driver.map(granules.start, granules.len()) }? {
            return Ok(None);
        }
        self.vacant.remove(&vacancy.start);
        let rests = [vacancy.ending_at(span.start), Span { start: span.end, ..vacancy }];
        self.vacant.extend(rests.into_iter().filter(|it| it.len() > 0).map(|it| (it.start, it)));
        Ok(Some(span))
    }

    /// After an error the pages are still mapped.
    ///
    /// # Safety
    /// They came from `map`, and all work that used them has finished. The driver does not wait.
    pub(super) unsafe fn unmap(&mut self, span: Span) -> Result<(), Error> {
        let beside = |address| self.vacancy_at(address).filter(|it| it.segment == span.segment);
        let (below, above) = (beside(span.start - 1), beside(span.end));
        let vacancy =
            Span { start: below.unwrap_or(span).start, end: above.unwrap_or(span).end, ..span };
        let granules = self.granules_of(span, vacancy);
        if granules.len() > 0 {
            // SAFETY: they are mapped, and the only pages in them are the caller's.
            unsafe { self.driver.unmap(granules.start, granules.len()) }?;
        }
        above.map(|above| self.vacant.remove(&above.start));
        self.vacant.insert(vacancy.start, vacancy);
        Ok(())
    }

    /// The granules that `span` needs and no other page does.
    fn granules_of(&self, span: Span, vacancy: Span) -> Span {
        span.pages_touched(self.granule).overlap(vacancy.pages_within(self.granule))
    }

    fn vacancy_at(&self, address: u64) -> Option<Span> {
        let (_, vacancy) = self.vacant.range(..=address).next_back()?;
        (address < vacancy.end).then_some(*vacancy)
    }

    /// A place for an arena to grow from. The middle of the largest vacancy leaves it, and the arena
    /// below it, as much room as can be.
    fn place(&mut self, bytes: u64) -> Result<Option<u64>, Error> {
        // Less than a granule is packed at the far end, or each small arena would cost a whole one.
        let small_place = || self.vacant.values().rev().find(|vacancy| vacancy.len() >= bytes);
        if let Some(vacancy) = (bytes < self.granule).then(small_place).flatten() {
            return Ok(Some(vacancy.end - bytes));
        }
        let step = self.granule.max(LARGEST_PAGE);
        let vacancies = self.vacant.values().map(|vacancy| vacancy.pages_within(step));
        let largest = vacancies.max_by_key(|vacancy| vacancy.len());
        let Some(vacancy) = largest.filter(|vacancy| vacancy.len() >= bytes) else {
            let start = self.reserve(bytes.next_multiple_of(step), step)?;
            return if start.is_some() { self.place(bytes) } else { Ok(None) };
        };
        let is_lowest = vacancy.start == vacancy.segment;
        let skipped = if is_lowest { 0 } else { (vacancy.len() - bytes) / 2 };
        Ok(Some(vacancy.start + skipped / step * step))
    }

    fn reserve(&mut self, least: u64, step: u64) -> Result<Option<u64>, Error> {
        let mut bytes = self.driver.usual_reservation().max(least);
        loop {
            if let Some(start) = self.driver.reserve(bytes)? {
                self.reservations.insert(start, start + bytes);
                self.vacant.insert(start, Span { segment: start, start, end: start + bytes });
                return Ok(Some(start));
            }
            if bytes == least {
                return Ok(None);
            }
            bytes = (bytes / 8).next_multiple_of(step).max(least);
        }
    }

    /// Gives back the reservations that hold no page.
    pub(super) fn release_vacant(&mut self) {
        self.reservations.retain(|&start, &mut end| {
            let is_vacant = self.vacant.get(&start).is_some_and(|vacancy| vacancy.end == end);
            // SAFETY: it is a whole reservation, with nothing mapped.
            let is_gone = is_vacant && unsafe { self.driver.release(start, end - start) }.is_ok();
            !(is_gone && self.vacant.remove(&start).is_some())
        });
    }
}
