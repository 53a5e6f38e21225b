//! Call counts and injected failures for the functions that act on a context.

use crate::abi::OUT_OF_HOST_MEMORY;
use crate::error::{Error, Outcome};

macro_rules! functions {
    ($($variant:ident),+ $(,)?) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum Function { $($variant),+ }

        const NAMES: &[(Function, &str)] =
            &[$((Function::$variant, concat!("ze", stringify!($variant)))),+];
    };
}

functions! {
    ContextDestroy,
    ContextMakeMemoryResident,
    ContextEvictMemory,
    EventPoolCreate,
    EventPoolDestroy,
    EventCreate,
    EventDestroy,
    EventHostReset,
    EventHostSignal,
    EventQueryStatus,
    EventHostSynchronize,
    EventQueryKernelTimestamp,
    CommandListCreateImmediate,
    CommandListDestroy,
    CommandListHostSynchronize,
    CommandListAppendBarrier,
    CommandListAppendSignalEvent,
    CommandListAppendWaitOnEvents,
    CommandListAppendLaunchKernel,
    MemAllocDevice,
    MemAllocHost,
    MemFree,
}

impl Function {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        let entry = NAMES.iter().find(|(_, known)| known.as_bytes() == name);
        entry.map(|&(function, _)| function)
    }
}

#[derive(Default)]
pub struct Calls {
    counts: [u64; NAMES.len()],
    doomed: Vec<(Function, u64)>,
}

impl Calls {
    pub fn count(&self, function: Function) -> u64 {
        self.counts[function as usize]
    }

    pub fn fail_nth(&mut self, function: Function, nth: u64) {
        let number = self.count(function).saturating_add(nth);
        self.doomed.push((function, number));
    }

    /// Counts a call, and fails it if a test asked for that.
    pub fn admit(&mut self, function: Function) -> Outcome {
        self.counts[function as usize] += 1;
        if self.doomed.contains(&(function, self.count(function))) {
            return Err(Error::Status(OUT_OF_HOST_MEMORY));
        }
        Ok(())
    }
}
