//! The blocks of one kind of memory, and what they keep from the driver. No driver call is made here.
//!
//! The driver takes memory from the device in pages, and returns a page only when all of its blocks have
//! been freed. So one small block of ours can keep 32 MiB of a pool from everybody. That is why the bound
//! counts pages: one in which the program has nothing left counts in full, and any other counts for
//! the bytes that we hold in it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::driver::Address;
use crate::map::{Map, new_map};
use crate::shelves::Shelves;

/// All that a program can ask of a new block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Request {
    pub bytes: usize,
    /// A pool, or the flags of pinned memory.
    pub source: usize,
    /// Tells apart the pools that have had one handle.
    pub pool_age: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// The program has it.
    Lent,
    Shelved,
    /// We hold it, but not on a shelf: it is being zeroed, or waits to go back.
    Withdrawn,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub request: Request,
    pub device: usize,
    /// Whose shelves it goes to: a stream's serial, or for a plain block its device.
    pub owner: u64,
    pub state: State,
    /// It must really be freed.
    pub is_unique: bool,
    /// For a stream-ordered block: the tick at which it was last shelved, or zero if it never was.
    pub freed_at: u64,
    /// For a plain block: we have zeroed it since it was last shelved.
    pub is_zeroed: bool,
}

impl Block {
    /// One that the driver has just given to the program.
    pub fn new(request: Request, device: usize, owner: u64) -> Self {
        Self {
            request,
            device,
            owner,
            state: State::Lent,
            is_unique: false,
            freed_at: 0,
            is_zeroed: false,
        }
    }
}

pub struct Owner {
    shelves: Shelves<Request, Address>,
    blocks: usize,
    pub device: usize,
    /// The latest `freed_at` of its blocks.
    pub freed_at: u64,
    /// For a stream: it has finished with the blocks that were freed up to this moment.
    pub finished_at: u64,
}

#[derive(Default)]
struct Page {
    lent_bytes: usize,
    held_bytes: usize,
    blocks: usize,
    /// The most that it has had at once.
    most_blocks: usize,
    /// One of its blocks has gone back to the driver, with whatever was written there.
    has_hole: bool,
    /// The `source` of the block for which the driver would have mapped it, had we kept nothing.
    first_source: usize,
}

struct Pages {
    /// A page has two to this power of bytes.
    shift: u32,
    by_number: Map<usize, Page>,
    /// Pages with a block that was freed on a stream. The driver may have one for longer than we list it.
    with_pending_frees: BTreeSet<usize>,
    /// What they cost in all. Relaxed: see `bound`.
    cost: &'static AtomicUsize,
    /// The bytes that we hold in blocks of less than a page.
    held_in_shared: usize,
    /// The driver has mapped a page for a block that might have fitted where one of ours lay. From then on
    /// its pages are not those that it would have had without us.
    is_layout_changed: bool,
}

impl Pages {
    /// Moves a block from one state to another, where `None` means that the driver has it.
    #[inline(always)]
    fn update(
        &mut self,
        address: Address,
        request: Request,
        from: Option<State>,
        to: Option<State>,
    ) {
        let block = address..address + request.bytes;
        let size = 1 << self.shift;
        let cost_of = |page: &Page| match page {
            Page { lent_bytes: 0, held_bytes: 1.., .. } => size,
            _ => page.held_bytes,
        };
        if request.bytes < size {
            let held =
                |state| if matches!(state, None | Some(State::Lent)) { 0 } else { request.bytes };
            let is_in_new_page = || !self.by_number.contains_key(&(address >> self.shift));
            self.is_layout_changed |=
                from.is_none() && self.held_in_shared >= request.bytes && is_in_new_page();
            self.held_in_shared = self.held_in_shared + held(to) - held(from);
        }
        let mut cost = self.cost.load(Relaxed);
        for number in block.start >> self.shift..((block.end - 1) >> self.shift) + 1 {
            let start = number << self.shift;
            let bytes = block.end.min(start + size) - block.start.max(start);
            let page = self.by_number.entry(number).or_default();
            cost -= cost_of(page);
            match from {
                Some(State::Lent) => page.lent_bytes -= bytes,
                Some(_) => page.held_bytes -= bytes,
                None => {
                    page.has_hole |= page.blocks == 0 && self.with_pending_frees.remove(&number);
                    page.blocks += 1;
                    page.most_blocks = page.most_blocks.max(page.blocks);
                }
            }
            if to == Some(State::Lent) && page.lent_bytes == 0 {
                page.first_source = request.source;
            }
            match to {
                Some(State::Lent) => page.lent_bytes += bytes,
                Some(_) => page.held_bytes += bytes,
                None => (page.blocks, page.has_hole) = (page.blocks - 1, true),
            }
            cost += cost_of(page);
            if page.blocks == 0 {
                self.by_number.remove(&number);
            }
        }
        self.cost.store(cost, Relaxed);
    }
}

pub struct Books {
    blocks: Map<Address, Block>,
    /// The same addresses in order. Only the driver's own allocations and frees change it.
    starts: BTreeSet<Address>,
    owners: Map<u64, Owner>,
    pages: Pages,
}

impl Books {
    pub const fn new(page_bytes: usize, cost: &'static AtomicUsize) -> Self {
        let pages = Pages {
            shift: page_bytes.ilog2(),
            by_number: new_map(),
            with_pending_frees: BTreeSet::new(),
            cost,
            held_in_shared: 0,
            is_layout_changed: false,
        };
        Self { blocks: new_map(), starts: BTreeSet::new(), owners: new_map(), pages }
    }

    #[inline]
    pub fn get(&self, address: Address) -> Option<&Block> {
        self.blocks.get(&address)
    }

    fn containing(&mut self, address: Address) -> Option<&mut Block> {
        let &start = self.starts.range(..=address).next_back()?;
        self.blocks.get_mut(&start).filter(|block| address - start < block.request.bytes)
    }

    /// Whether the address is inside a block that we hold.
    pub fn is_freed(&mut self, address: Address) -> bool {
        self.containing(address).is_some_and(|block| block.state != State::Lent)
    }

    pub fn make_unique(&mut self, address: Address) {
        if let Some(block) = self.containing(address) {
            block.is_unique = true;
        }
    }

    pub fn owner(&mut self, owner: u64) -> Option<&mut Owner> {
        self.owners.get_mut(&owner)
    }

    pub fn owners(&self) -> impl Iterator<Item = (u64, &Owner)> {
        self.owners.iter().map(|(&serial, owner)| (serial, owner))
    }

    /// Lists a block. It must have at least one byte, and be lent or withdrawn.
    pub fn add(&mut self, address: Address, block: Block) {
        let Block { device, freed_at, .. } = block;
        let new = || Owner { shelves: Shelves::new(), blocks: 0, device, freed_at, finished_at: 0 };
        // Only a free that went around the driver's exports could have left a block here.
        self.remove(address);
        self.owners.entry(block.owner).or_insert_with(new).blocks += 1;
        self.pages.update(address, block.request, None, Some(block.state));
        self.starts.insert(address);
        self.blocks.insert(address, block);
    }

    /// This must come before the driver frees the block, since it may reuse the address at once.
    pub fn remove(&mut self, address: Address) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        self.starts.remove(&address);
        self.pages.update(address, block.request, Some(block.state), None);
        let owner = self.owners.get_mut(&block.owner)?;
        if block.state == State::Shelved {
            owner.shelves.take_this(&block.request, &address);
        }
        owner.shelves.remove_if_empty(&block.request);
        owner.blocks -= 1;
        if owner.blocks == 0 {
            self.owners.remove(&block.owner);
        }
        Some(block)
    }

    pub fn remove_all(&mut self, addresses: Vec<Address>) -> Vec<(Address, Block)> {
        addresses.into_iter().filter_map(|at| Some((at, self.remove(at)?))).collect()
    }

    pub fn remove_where(&mut self, is_gone: impl Fn(&Block) -> bool) -> Vec<(Address, Block)> {
        let gone = self.blocks.iter().filter(|(_, block)| is_gone(block));
        let addresses = gone.map(|(&address, _)| address).collect();
        self.remove_all(addresses)
    }

    #[inline(always)]
    fn set_state(&mut self, address: Address, state: State) -> Option<&mut Block> {
        let block = self.blocks.get_mut(&address)?;
        self.pages.update(address, block.request, Some(block.state), Some(state));
        block.state = state;
        Some(block)
    }

    #[inline]
    pub fn lend(&mut self, owner: u64, request: &Request) -> Option<Address> {
        let address = self.owners.get_mut(&owner)?.shelves.take_newest(request)?;
        self.set_state(address, State::Lent).map(|_| address)
    }

    /// The caller has checked that the block is lent or withdrawn.
    #[inline]
    pub fn shelve(&mut self, address: Address, freed_at: u64) -> Option<()> {
        let block = self.set_state(address, State::Shelved)?;
        (block.freed_at, block.is_zeroed) = (freed_at, false);
        let (owner, request) = (block.owner, block.request);
        let owner = self.owners.get_mut(&owner)?;
        owner.freed_at = freed_at;
        owner.shelves.put(request, address);
        Some(())
    }

    pub fn shelve_zeroed(&mut self, address: Address) -> Option<()> {
        self.shelve(address, 0)?;
        self.blocks.get_mut(&address).map(|block| block.is_zeroed = true)
    }

    /// Gives its size.
    pub fn withdraw(&mut self, address: Address) -> Option<usize> {
        let Block { owner, request, state, .. } = *self.get(address)?;
        if state == State::Shelved {
            self.owners.get_mut(&owner)?.shelves.take_this(&request, &address);
        }
        self.set_state(address, State::Withdrawn).map(|_| request.bytes)
    }

    pub fn withdraw_shelved(&mut self, owner: u64, most: usize) -> Vec<Address> {
        let shelved = self.owners.get_mut(&owner).map(|owner| owner.shelves.take_any(most));
        let shelved = shelved.into_iter().flatten();
        shelved.filter(|&address| self.set_state(address, State::Withdrawn).is_some()).collect()
    }

    /// If we list this address's page afresh, it may still hold what was there.
    pub fn note_pending_free(&mut self, address: Address) {
        self.pages.with_pending_frees.insert(address >> self.pages.shift);
    }

    pub fn first_source_in_page(&self, address: Address) -> Option<usize> {
        self.page(address).map(|page| page.first_source)
    }

    pub fn is_layout_changed(&self) -> bool {
        self.pages.is_layout_changed
    }

    pub fn most_blocks_in_page(&self, address: Address) -> usize {
        self.page(address).map_or(0, |page| page.most_blocks)
    }

    fn page(&self, address: Address) -> Option<&Page> {
        self.pages.by_number.get(&(address >> self.pages.shift))
    }

    /// If the program has nothing left in this address's page: whether it has a hole, and its shelved blocks.
    pub fn deserted_page(&self, address: Address) -> Option<(bool, Vec<Address>)> {
        let page = self.page(address).filter(|page| page.lent_bytes == 0)?;
        let shelved =
            self.starts_in_page(address).filter(|it| self.blocks[it].state == State::Shelved);
        Some((page.has_hole, shelved.collect()))
    }

    /// The blocks of this address's page, if the program has them all and none reaches into another page.
    pub fn all_lent_in_page(&self, address: Address) -> Option<Vec<Address>> {
        let page = self.page(address).filter(|page| page.held_bytes == 0)?;
        let blocks = Vec::from_iter(self.starts_in_page(address));
        let bytes: usize = blocks.iter().map(|start| self.blocks[start].request.bytes).sum();
        (blocks.len() == page.blocks && bytes == page.lent_bytes).then_some(blocks)
    }

    fn starts_in_page(&self, address: Address) -> impl Iterator<Item = Address> {
        let (shift, number) = (self.pages.shift, address >> self.pages.shift);
        self.starts.range(number << shift..(number + 1) << shift).copied()
    }
}
