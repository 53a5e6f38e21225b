mod future;
mod mailbox;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::fence::{Fence, Private};
use crate::Error;
use crate::deferred::{Key, StreamQueues};
use crate::deferred::{ThreadRole, catch_panic};
use crate::sync::Origin;
use crate::sync::Pace;
pub use future::Completion;
use mailbox::Mailbox;

/// The pause between passes while each fence arrives before the last has resolved. Queries slow
/// launches down inside the driver, so a burst is served better by fewer of them.
const BATCH_TIME: Duration = Duration::from_micros(20);

struct Watch {
    fence: Box<dyn Fence>,
    callback: Box<dyn FnOnce(Result<(), Error>) + Send>,
}

enum Message {
    Watch(Key, Watch),
    Cancel(Key),
    /// The last `Reactor` is gone, so no `Watch` follows.
    Close,
}

/// The way to a reactor's thread.
#[derive(Clone)]
pub(super) struct Address {
    mailbox: Arc<Mailbox<Message>>,
    origin: Origin,
}

impl Address {
    /// Fails in a forked child, which has no such thread.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.origin.check("reactor")
    }

    fn send(&self, message: Message) -> Result<(), Error> {
        self.check().map(|()| self.mailbox.send(message))
    }

    pub(super) fn cancel(&self, key: Key) {
        // In a forked child there is nothing to cancel.
        let _ = self.send(Message::Cancel(key));
    }
}

struct Handle {
    address: Address,
    watches: AtomicU64,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.address.send(Message::Close);
    }
}

/// A thread that turns fences into futures and callbacks, for any pool and any executor.
///
/// It asks only about the oldest fence of each stream. It spins for 200 µs after any activity, then
/// naps for an eighth of the time waited, up to 8 ms, and sleeps when nothing is pending. While
/// fences arrive faster than they resolve, it serves them in batches, every 20 µs.
///
/// Clones share the thread. Dropping the last does not wait: the thread ends when all that is
/// pending has resolved.
///
/// ```
/// use gpu_event_pool::{EventPool, Reactor, host::Host};
///
/// # #[tokio::main] async fn main() -> Result<(), gpu_event_pool::Error> {
/// let host = Host::new();
/// let stream = host.stream()?;
/// let pool = EventPool::new(host)?;
/// let reactor = Reactor::new()?;
///
/// stream.launch(|| println!("working"))?;
/// reactor.wait(pool.record(&stream)?).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Reactor {
    handle: Arc<Handle>,
}

impl Reactor {
    /// Starts the thread.
    pub fn new() -> Result<Self, Error> {
        let mailbox = Arc::new(Mailbox::new());
        let theirs = Arc::clone(&mailbox);
        (std::thread::Builder::new().name("gpu-event-react".into()))
            .spawn(move || serve(&theirs))
            .map_err(|error| Error::unavailable(format!("no thread for a reactor: {error}")))?;
        let address = Address { mailbox, origin: Origin::here() };
        Ok(Self { handle: Arc::new(Handle { address, watches: AtomicU64::new(0) }) })
    }

    /// A future that resolves when `fence` completes or fails. The fence is dropped first.
    pub fn wait(&self, fence: impl Fence) -> Completion {
        Completion::new(self.handle.address.clone(), |resolve| self.watch(Box::new(fence), resolve))
    }

    /// Drops `fence` and calls `callback` when the fence completes or fails.
    ///
    /// The callback runs on the reactor's thread, so it should be short and must not wait for the
    /// reactor. It may panic or use the reactor again. Every error of the fence goes to the callback;
    /// this call itself fails only in a forked child.
    pub fn on_complete(
        &self,
        fence: impl Fence,
        callback: impl FnOnce(Result<(), Error>) + Send + 'static,
    ) -> Result<(), Error> {
        self.watch(Box::new(fence), Box::new(callback)).map(drop)
    }

    fn watch(
        &self,
        fence: Box<dyn Fence>,
        callback: Box<dyn FnOnce(Result<(), Error>) + Send>,
    ) -> Result<Key, Error> {
        let key = Key {
            position: fence.position(Private),
            serial: self.handle.watches.fetch_add(1, Relaxed),
        };
        self.handle.address.send(Message::Watch(key, Watch { fence, callback })).map(|()| key)
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reactor").finish_non_exhaustive()
    }
}

fn serve(mailbox: &Mailbox<Message>) {
    ThreadRole::NoWaiting.impose();
    let mut watches = StreamQueues::default();
    let mut pace = Pace::new();
    let (mut is_closed, mut newest) = (false, None);
    while !(is_closed && watches.is_empty()) {
        match pace.nap() {
            Some(nap) => mailbox.sleep((!watches.is_empty()).then_some(nap)),
            None => pace.pause(),
        }
        let mut is_outrun = false;
        for message in mailbox.take() {
            pace = Pace::new();
            match message {
                Message::Watch(key, watch) => {
                    is_outrun |= newest.replace(key).is_some_and(|last| watches.contains(&last));
                    watches.insert(key, watch);
                }
                Message::Cancel(key) => _ = catch_panic(|| drop(watches.remove(&key))),
                Message::Close => is_closed = true,
            }
        }
        watches.advance(poll, |Watch { fence, callback }, outcome| {
            catch_panic(|| drop(fence));
            catch_panic(|| callback(outcome));
            pace = Pace::new();
        });
        if is_outrun {
            let begun = Instant::now();
            while begun.elapsed() < BATCH_TIME {
                std::thread::yield_now();
            }
        }
    }
}

fn poll<P>(_: P, watch: &mut Watch) -> Option<Result<(), Error>> {
    let panicked = || Err(Error::driver("Backend::query", -1, "BACKEND_PANICKED"));
    match catch_panic(|| watch.fence.is_complete()).unwrap_or_else(panicked) {
        Ok(false) => None,
        outcome => Some(outcome.map(drop)),
    }
}
