//! Event pools: which indices are taken, and the traits their events share.

use std::collections::HashSet;

use crate::abi::{
    COUNTER_FLAG_IMMEDIATE, INVALID_ARGUMENT, OBJECT_IN_USE, POOL_FLAG_HOST_VISIBLE,
    POOL_FLAG_KERNEL_TIMESTAMP, PoolDesc, UNSUPPORTED_FEATURE,
};
use crate::context::State;
use crate::error::{Error, Outcome, require};
use crate::handle::Handle;

pub fn counter_based_is_supported() -> bool {
    std::env::var_os("ZE_TEST_NO_COUNTER_BASED").is_none_or(|value| value != "1")
}

#[derive(Clone, Copy)]
pub struct Traits {
    pub host_visible: bool,
    pub timed: bool,
    pub counter_based: bool,
    pub suits_immediate_lists: bool,
}

pub struct Pool {
    pub traits: Traits,
    pub is_creating_event: bool,
    count: u32,
    taken: HashSet<u32>,
}

impl Pool {
    pub fn take_index(&mut self, index: u32) -> Outcome {
        let count = self.count;
        require!(index < count, INVALID_ARGUMENT, "index {index} is outside a pool of {count}");
        require!(self.taken.insert(index), INVALID_ARGUMENT, "index {index} is in use");
        Ok(())
    }

    pub fn free_index(&mut self, index: u32) {
        self.taken.remove(&index);
    }
}

impl State {
    pub fn create_pool(&mut self, desc: PoolDesc, counter_flags: Option<u32>) -> Outcome<Handle> {
        // Not the validation layer's code, by which tests tell that the layer is on.
        require!(desc.count > 0, INVALID_ARGUMENT, "a pool must hold an event");
        self.check_not_lost()?;
        if counter_flags.is_some() && !counter_based_is_supported() {
            return Err(Error::Status(UNSUPPORTED_FEATURE));
        }
        let pool = Pool {
            traits: Traits {
                host_visible: desc.flags & POOL_FLAG_HOST_VISIBLE != 0,
                timed: desc.flags & POOL_FLAG_KERNEL_TIMESTAMP != 0,
                counter_based: counter_flags.is_some(),
                suits_immediate_lists: counter_flags
                    .is_none_or(|flags| flags == 0 || flags & COUNTER_FLAG_IMMEDIATE != 0),
            },
            is_creating_event: false,
            count: desc.count,
            taken: HashSet::new(),
        };
        let handle = self.new_handle();
        self.pools.insert(handle, pool);
        Ok(handle)
    }

    pub fn destroy_pool(&mut self, handle: Handle) -> Outcome {
        let events = self.pools.get(handle)?.taken.len();
        require!(events == 0, OBJECT_IN_USE, "pool {handle:?} still has {events} events");
        self.pools.remove(handle).map(drop)
    }
}
