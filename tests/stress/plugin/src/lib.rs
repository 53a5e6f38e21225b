//! A library that starts each kind of the crate's threads, and stops them before it returns.

use std::sync::mpsc;
use std::time::Duration;

use gpu_event_pool::host::Host;
use gpu_event_pool::{Error, EventPool, Reactor, wait_for_cleanup};

const PATIENCE: Duration = Duration::from_secs(30);

fn use_and_stop() -> Result<bool, Error> {
    let (host, reactor) = (Host::new(), Reactor::new()?);
    let (stream, (report, outcome)) = (host.stream()?, mpsc::channel());
    // The fence is its pool's last owner, so the teardown goes to the cleanup thread.
    let fence = EventPool::new(host)?.record(&stream)?;
    reactor.on_complete(fence, move |result| _ = report.send(result))?;
    drop(stream);
    reactor.shutdown(PATIENCE)?;
    Ok(matches!(outcome.try_recv(), Ok(Ok(()))) && wait_for_cleanup(PATIENCE))
}

/// Gives whether the library may now be unloaded.
#[unsafe(no_mangle)]
pub extern "C" fn run() -> bool {
    use_and_stop().unwrap_or(false)
}
