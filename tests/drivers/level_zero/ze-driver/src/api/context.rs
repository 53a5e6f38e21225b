//! `zeContext*`.

use super::discovery::check_driver;
use super::pointers::{descriptor, output};
use crate::abi::{ContextDesc, STYPE_CONTEXT_DESC, Status};
use crate::calls::Function;
use crate::context::Context;
use crate::error::report;
use crate::handle::Handle;

pub unsafe extern "C" fn create(
    driver: Handle,
    desc: *const ContextDesc,
    created: *mut Handle,
) -> Status {
    report("zeContextCreate", || {
        check_driver(driver)?;
        // SAFETY: null or a descriptor, by the API's contract.
        unsafe { descriptor(desc, STYPE_CONTEXT_DESC) }?;
        // SAFETY: null or writable, by the API's contract.
        unsafe { output(created) }?.write(Context::create());
        Ok(())
    })
}

pub extern "C" fn destroy(context: Handle) -> Status {
    Context::call(Function::ContextDestroy, context, |_, mut state| state.destroy(context))
}
