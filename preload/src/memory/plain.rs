//! Recycling the blocks of `cuMemAlloc`, and pinned host memory.
//!
//! Programs lean on two things that the driver does without promising them. Its free waits for the whole
//! device, so ours synchronizes the context. And its new pages are full of zeros. Small blocks share a
//! page, and one that is carved from a page in use holds whatever was there before. We do just the same: when
//! the program frees the last block that it has in a page, where the driver would have returned that page,
//! we zero our blocks in it. So zeroing is only paid for where it saves mapping a page, which costs far more.
//! But a kept block can push another into a new page. After that we cannot tell which pages the driver would
//! have returned, and zero every block that is large enough to have been likely to get a new one.

use std::ffi::c_uint;
use std::hash::BuildHasher;
use std::ptr;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use super::books::{Block, Books, Request, State};
use super::bound;
use super::crowds::Crowds;
use super::ledger::{self, Waited};
use crate::context::{self, Context};
use crate::driver::{self, Address, Handle, INVALID_VALUE, Output, SUCCESS, Status};
use crate::settings::{self, Switch};
use crate::threads::{self, Lock};
use crate::{capture, give_way, process, report};

const PAGE_BYTES: usize = 2 << 20;
/// Each block is zeroed by itself, so a page that has had more would cost more to keep than to map again.
const MOST_IN_A_PAGE: usize = 32;
/// A smaller block nearly always fits a page that is in use.
const LIKELY_TO_GET_A_PAGE: usize = 64 << 10;

pub static DEVICE: Plain =
    Plain::new(false, &settings::PLAIN_MEMORY, &report::PLAIN_MEMORY, &bound::PLAIN);
pub static PINNED: Plain =
    Plain::new(true, &settings::PINNED_MEMORY, &report::PINNED_MEMORY, &bound::PINNED);

pub struct Plain {
    is_pinned: bool,
    switch: &'static Switch,
    calls: &'static report::Kind,
    held: &'static AtomicUsize,
    books: Lock<Books>,
    crowds: Crowds<PAGE_BYTES>,
    /// Hashes of requests whose blocks have really been freed. A block is kept only if its request comes
    /// again after that, since zeroing one that nobody asks for would be a loss. Relaxed: only a hint.
    freed_before: [AtomicUsize; 1024],
    /// Whether any block has been listed. Relaxed: the program orders an allocation before its free.
    is_used: AtomicBool,
}

/// Gives `None` if the block is not in the books.
fn is_worth_keeping(books: &Books, address: Address) -> Option<bool> {
    let Block { state, is_unique, .. } = *books.get(address)?;
    let is_crowded = || books.most_blocks_in_page(address) > MOST_IN_A_PAGE;
    Some(state == State::Lent && !is_unique && !is_crowded() && !bound::is_paused())
}

impl Plain {
    const fn new(
        is_pinned: bool,
        switch: &'static Switch,
        calls: &'static report::Kind,
        held: &'static AtomicUsize,
    ) -> Self {
        let books = Lock::new(Books::new(PAGE_BYTES, held));
        let (freed_before, is_used) =
            ([const { AtomicUsize::new(0) }; 1024], AtomicBool::new(false));
        Self { is_pinned, switch, calls, held, books, crowds: Crowds::new(), freed_before, is_used }
    }

    /// The current context, if this kind is recycled in it.
    fn context(&self) -> Option<&'static Context> {
        context::current().filter(|_| self.switch.is_on() && driver::can_record_contexts())
    }

    fn hint(&self, request: Request) -> (&AtomicUsize, usize) {
        let hash = FxBuildHasher.hash_one(request) as usize;
        (&self.freed_before[hash % self.freed_before.len()], hash)
    }

    /// `flags` stands for whatever else sets this call's blocks apart.
    pub fn allocate(
        &self,
        address: Output<Address>,
        bytes: usize,
        flags: usize,
        call: impl FnOnce() -> Status,
    ) -> Status {
        let context = self.context();
        let request = Request { bytes, source: flags, pool_age: 0 };
        let take = || self.take(context.filter(|_| !capture::is_any_strict())?, &request);
        let really_allocate = || {
            // Pinning takes milliseconds, in which launches can go on.
            let gives_way = context.is_some() && !self.is_pinned;
            let status = if gives_way { give_way::if_starved(call) } else { call() };
            if let Some((address, context)) = address.written(status).zip(context)
                && !self.crowds.count(address, 1)
            {
                let (hint, hash) = self.hint(request);
                self.list(address, request, context.device, hint.load(Relaxed) != hash);
            }
            status
        };
        self.calls.creates.serve(|| address.answer(take), really_allocate)
    }

    /// Asking this first spares the lock where nothing is ever reused. It is sure to see a block that was
    /// shelved before this thread last had the lock.
    fn holds_any(&self) -> bool {
        self.held.load(Relaxed) != 0
    }

    fn take(&self, current: &Context, request: &Request) -> Option<Address> {
        let mut books = self.holds_any().then(|| self.books.lock())?;
        let address = books.lend(current.device as u64, request)?;
        let may_be_zeroing = !self.is_pinned && books.get(address)?.is_zeroed;
        drop(books);
        // SAFETY: the context is current, and the calls are relaxed.
        if may_be_zeroing && driver::relaxed(|| unsafe { current.finish_idle_stream() }).is_err() {
            self.books.lock().shelve_zeroed(address);
            return None;
        }
        Some(address)
    }

    /// Lists a block from a call that we do not answer, since it may share a page with ours.
    pub fn list_unique(&self, address: Address, bytes: usize) {
        if let Some(context) = self.context() {
            self.list(address, Request { bytes, source: 0, pool_age: 0 }, context.device, true);
        }
    }

    fn list(&self, address: Address, request: Request, device: usize, is_unique: bool) {
        let is_too_large = request.bytes > settings::largest_block();
        if request.bytes > 0 && (!is_too_large || request.bytes <= PAGE_BYTES) {
            let block = Block::new(request, device, device as u64);
            self.is_used.store(true, Relaxed);
            self.add(address, Block { is_unique: is_unique || is_too_large, ..block });
        }
    }

    /// Puts a block in the books, or counts it if its page is a crowd. It may be the one that makes a crowd.
    fn add(&self, address: Address, block: Block) {
        let mut books = self.books.lock();
        if self.crowds.count(address, 1) {
            return;
        }
        books.add(address, block);
        // A pinned page stays in the books for `correct_flags`.
        if !self.is_pinned
            && books.most_blocks_in_page(address) == MOST_IN_A_PAGE + 1
            && self.crowds.has_room_for(address)
            && let Some(blocks) = books.all_lent_in_page(address)
        {
            self.crowds.begin(address, block.device, blocks.len());
            books.remove_all(blocks);
        }
    }

    /// A free on a stream is always the driver's. If that leaves only our blocks in a page, they follow it.
    ///
    /// # Safety
    /// `stream` is the argument of `call`.
    #[inline]
    pub(super) unsafe fn free_async(
        &self,
        address: Address,
        stream: Handle,
        call: impl FnOnce() -> Status,
    ) -> Status {
        if !self.knows(address) {
            return call();
        }
        let status = self.leave_to_driver(address, call);
        let mut books = self.books.lock();
        books.note_pending_free(address);
        let deserted = books.deserted_page(address).filter(|_| status == SUCCESS);
        let mut blocks = deserted.unwrap_or_default().1;
        blocks.retain(|&at| books.withdraw(at).is_some());
        let device = blocks.first().and_then(|&at| Some(books.get(at)?.device));
        let Some(context) = device.map(context::of_device) else { return status };
        let _errand = bound::Errand::begin();
        drop(books);
        // SAFETY: the context is alive, since the program has just freed one of its blocks.
        if driver::relaxed(|| unsafe { context.finish_idle_stream() }).is_err() {
            let mut books = self.books.lock();
            // Marked so that their next owners wait for any zeroing.
            blocks.into_iter().for_each(|address| _ = books.shelve_zeroed(address));
            return status;
        }
        let blocks = self.books.lock().remove_all(blocks);
        for (address, _) in blocks {
            // SAFETY: the block was ours alone, and its zeroing is over. The driver has just accepted such a
            // free on this stream, so only a broken context refuses.
            let _ = driver::relaxed(|| unsafe { driver::cuMemFreeAsync(address, stream) });
        }
        status
    }

    /// Gives `None`, and does nothing, if the block is neither in our books nor in a crowd.
    pub(super) fn free(&self, address: Address, call: impl FnOnce() -> Status) -> Option<Status> {
        let listed = self.books_for(address).and_then(|books| is_worth_keeping(&books, address));
        let Some(is_wanted) = listed else {
            let count_out =
                || self.calls.destroys.serve(|| None, || self.leave_to_driver(address, call));
            return self.crowds.has(address).then(count_out);
        };
        let really_free = || {
            let status = self.leave_to_driver(address, call);
            // Whoever shelves a block in this page from now on tidies it.
            if status == SUCCESS && self.holds_any() {
                self.tidy(self.books.lock(), address);
            }
            status
        };
        Some(self.calls.destroys.serve(|| is_wanted.then(|| self.keep(address))?, really_free))
    }

    fn keep(&self, address: Address) -> Option<Status> {
        // With several contexts, the driver's free may wait for others too.
        let context = self.context().filter(|_| context::is_only_one())?;
        (!ledger::HAS_POOL_SLACK.load(Relaxed)).then_some(())?;
        // SAFETY: it only runs while no capture is open or can begin.
        let barrier = || unsafe { driver::cuCtxSynchronize() }.err().unwrap_or(SUCCESS);
        let waited = || ledger::synchronize(Waited::Context(context.handle()), barrier);
        threads::uncancellable(|| capture::excluded(waited)).filter(|&status| status == SUCCESS)?;
        let mut books = self.books.lock();
        (is_worth_keeping(&books, address)? && books.get(address)?.device == context.device)
            .then_some(())?;
        books.shelve(address, 0);
        // Under the same lock, or another thread could take the block before it has been zeroed.
        self.tidy(books, address);
        Some(SUCCESS)
    }

    /// Follows a free at this address. That has waited for the device, so we may too.
    fn tidy(&self, mut books: MutexGuard<Books>, address: Address) {
        let is_device_full = !self.is_pinned && bound::is_passed_on_devices();
        let is_over =
            if self.is_pinned { bound::is_passed_by_pinned() } else { bound::is_passed_by_plain() };
        let may_need_zeros =
            |it: &Block| it.state == State::Shelved && it.request.bytes >= LIKELY_TO_GET_A_PAGE;
        let only_this = || {
            let is_due =
                books.is_layout_changed() && books.get(address).is_some_and(may_need_zeros);
            (false, Vec::from_iter(is_due.then_some(address)))
        };
        let (has_hole, mut blocks) = books.deserted_page(address).unwrap_or_else(only_this);
        // We cannot zero a hole, so such a page goes back, and the next one starts clean.
        let must_go = is_over || has_hole;
        blocks.retain(|&at| must_go || books.get(at).is_some_and(|block| !block.is_zeroed));
        let spans: Vec<_> =
            blocks.iter().filter_map(|&at| Some((at, books.withdraw(at)?))).collect();
        let errand = (!blocks.is_empty()).then(bound::Errand::begin);
        drop(books);

        if errand.is_some() {
            let books = (!must_go && self.zero(&spans).is_some()).then(|| self.books.lock());
            // Another thread may have left a hole meanwhile, and found none of these on the shelves.
            let has_hole = |books: &Books| matches!(books.deserted_page(address), Some((true, _)));
            match books.filter(|books| !bound::is_paused() && !has_hole(books)) {
                Some(mut books) => {
                    blocks.into_iter().for_each(|address| _ = books.shelve_zeroed(address))
                }
                None => self.release(blocks),
            }
        }
        drop(errand);
        if is_over {
            // Starting afresh also rids us of sizes that the program has stopped using.
            self.give_back_if(|_| true);
        }
        if is_device_full {
            ledger::give_back_all(Duration::ZERO);
        }
        bound::note_peak();
    }

    /// Zeroes withdrawn blocks, which are given with their sizes. On the device it is only queued, and `take`
    /// waits for it.
    fn zero(&self, spans: &[(Address, usize)]) -> Option<()> {
        if self.is_pinned {
            for &(address, bytes) in spans {
                // SAFETY: the block is ours alone, and the device had finished with it when it was shelved.
                unsafe { ptr::with_exposed_provenance_mut::<u8>(address).write_bytes(0, bytes) };
            }
            return Some(());
        }
        let stream = self.context().filter(|_| context::is_only_one())?.idle_stream();
        // SAFETY: as above, and our stream lives as long as its context, which is current.
        let zero =
            |&(address, bytes)| unsafe { driver::cuMemsetD8Async(address, 0, bytes, stream) };
        driver::relaxed(|| spans.iter().try_for_each(zero)).ok()
    }

    /// Really frees blocks that we have withdrawn.
    fn release(&self, withdrawn: Vec<Address>) {
        let blocks = self.books.lock().remove_all(withdrawn);
        for (address, block) in blocks {
            // SAFETY: the block was ours alone. Only a broken context refuses, and then it is lost anyway.
            let _ = context::of_device(block.device).enter(|| unsafe {
                if self.is_pinned {
                    driver::cuMemFreeHost(address)
                } else {
                    driver::cuMemFree_v2(address)
                }
            });
        }
    }

    /// Empties the shelves, unless a free would not be safe on their device. Says whether they are empty.
    pub(super) fn give_back_if(&self, is_safe: impl Fn(usize) -> bool) -> bool {
        let mut devices: Vec<_> =
            self.books.lock().owners().map(|(_, owner)| owner.device).collect();
        devices.retain(|&device| {
            let must_stay = self.holds_any() && !is_safe(device);
            if !must_stay {
                let mut books = self.books.lock();
                let withdrawn = books.withdraw_shelved(device as u64, usize::MAX);
                let _errand = (!withdrawn.is_empty()).then(bound::Errand::begin);
                drop(books);
                self.release(withdrawn);
            }
            must_stay
        });
        devices.is_empty()
    }

    /// Corrects the answer of a `cuMemHostGetFlags`. The driver calls a block portable if the first one in
    /// its page was, and the first may have been one that the program freed long ago.
    pub fn correct_flags(&self, status: Status, flags: Output<c_uint>, address: Address) -> Status {
        const PORTABLE: c_uint = 1;
        let first = self.books.lock().first_source_in_page(address);
        let answer = flags.written(status).zip(first);
        flags
            .answer(|| answer.map(|(given, first)| given & !PORTABLE | first as c_uint & PORTABLE));
        status
    }

    /// Gives `None` if the block cannot be in the books.
    fn books_for(&self, address: Address) -> Option<MutexGuard<'_, Books>> {
        (self.is_used.load(Relaxed) && !self.crowds.has(address)).then(|| self.books.lock())
    }

    fn knows(&self, address: Address) -> bool {
        self.books_for(address).is_some_and(|it| it.get(address).is_some())
            || self.crowds.has(address)
    }

    /// Has the driver free a block, unless the program has freed it already.
    fn leave_to_driver(&self, address: Address, call: impl FnOnce() -> Status) -> Status {
        let block = match self.books_for(address) {
            Some(books) if books.get(address).is_some_and(|it| it.state != State::Lent) => {
                return INVALID_VALUE;
            }
            books => books.and_then(|mut books| books.remove(address)),
        };
        let status = call();
        match block {
            Some(block) if status == SUCCESS => {
                let (hint, hash) = self.hint(block.request);
                hint.store(hash, Relaxed);
            }
            // It was refused, as in a capture, so it still keeps its page in use.
            Some(block) if process::is_recycling() => self.add(address, block),
            // It was not listed, so it may have been one of a crowd.
            None if status == SUCCESS => _ = self.crowds.count(address, -1),
            _ => {}
        }
        status
    }

    pub(super) fn is_freed(&self, address: Address) -> bool {
        self.holds_any() && self.books.lock().is_freed(address)
    }

    pub(super) fn make_unique(&self, address: Address) {
        self.books.lock().make_unique(address);
    }

    pub(super) fn forget_lent(&self) {
        self.books.lock().remove_where(|block| block.state == State::Lent);
    }

    /// The blocks have gone with their context.
    pub(super) fn forget_context(&self, context: &Context) {
        self.books.lock().remove_where(|block| block.device == context.device);
        self.crowds.forget_device(context.device);
    }
}
