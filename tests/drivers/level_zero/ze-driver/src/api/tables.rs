//! The dispatch tables that the loader asks for. Slots are field positions in `ze_ddi.h`.

use super::{context, discovery, event, list, memory};
use crate::abi::{INVALID_NULL_POINTER, SUCCESS, Status, UNSUPPORTED_VERSION, version};

/// Older loaders' command-list tables end before `zeCommandListHostSynchronize`.
const OLDEST_LOADER: u32 = version(1, 6);

fn offers_init_drivers(loader_version: u32) -> bool {
    loader_version >= version(1, 10) && discovery::has_init_drivers()
}

macro_rules! table {
    ($export:literal, $name:ident, { $($slot:literal $(if $is_offered:expr)? => $function:path),+ $(,)? }) => {
        #[unsafe(export_name = $export)]
        pub unsafe extern "C" fn $name(loader_version: u32, table: *mut *const ()) -> Status {
            if table.is_null() {
                return INVALID_NULL_POINTER;
            }
            if !(OLDEST_LOADER..version(2, 0)).contains(&loader_version) {
                return UNSUPPORTED_VERSION;
            }
            $(if true $(&& $is_offered(loader_version))? {
                // SAFETY: tables only grow at the end, and the loader's version has this slot.
                unsafe { table.add($slot).write($function as *const ()) };
            })+
            SUCCESS
        }
    };
}

table!("zeGetGlobalProcAddrTable", global_table, {
    0 => discovery::init,
    1 if offers_init_drivers => discovery::init_drivers,
});

table!("zeGetDriverProcAddrTable", driver_table, {
    0 => discovery::drivers,
    1 => discovery::api_version,
    2 => discovery::driver_properties,
    4 => discovery::extensions,
});

table!("zeGetDeviceProcAddrTable", device_table, {
    0 => discovery::devices,
    2 => discovery::device_properties,
    5 => discovery::queue_groups,
    6 => discovery::memories,
});

table!("zeGetContextProcAddrTable", context_table, {
    0 => context::create,
    1 => context::destroy,
    4 => memory::make_resident,
    5 => memory::evict,
});

table!("zeGetEventPoolProcAddrTable", pool_table, {
    0 => event::create_pool,
    1 => event::destroy_pool,
});

table!("zeGetEventProcAddrTable", event_table, {
    0 => event::create,
    1 => event::destroy,
    2 => event::host_signal,
    3 => event::host_synchronize,
    4 => event::query_status,
    5 => event::host_reset,
    6 => event::query_timestamps,
});

table!("zeGetCommandListProcAddrTable", list_table, {
    1 => list::create_immediate,
    2 => list::destroy,
    6 => list::append_barrier,
    18 => list::append_signal,
    19 => list::append_waits,
    22 => list::append_launch,
    28 => list::host_synchronize,
});

table!("zeGetMemProcAddrTable", memory_table, {
    1 => memory::allocate,
    2 => memory::allocate_host,
    3 => memory::free,
});
