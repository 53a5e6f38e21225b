//! A server's request: fill pinned memory, upload, compute and download on three streams, wait, and
//! check every byte. Slices that order themselves are measured against slots that were made beforehand.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

use cudarc::driver::{CudaFunction, LaunchConfig, PushKernelArg, result};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Allocator, EventPool, Fence, MemoryPool, Reactor, Timeline};

use crate::common::gpu::Gpu;
use crate::common::{Rounds, paired, time_each};

const KERNEL: &str = r"
.version 7.0
.target sm_52
.address_size 64
.visible .entry add_one(.param .u64 values) {
    .reg .b64 %address; .reg .b32 %block, %size, %index, %x;
    ld.param.u64 %address, [values];
    mov.u32 %block, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %index, %tid.x;
    mad.lo.u32 %index, %block, %size, %index;
    mad.wide.u32 %address, %index, 4, %address;
    ld.global.u32 %x, [%address];
    add.u32 %x, %x, 1;
    st.global.u32 [%address], %x;
    ret;
}";

/// A request's bytes, how many a client sends in a turn, and the seconds for each comparison.
const SIZES: [(usize, usize, f64); 3] = [(4 << 10, 8, 0.6), (128 << 10, 4, 0.6), (2 << 20, 2, 1.0)];
const CLIENTS: [usize; 3] = [1, 8, 64];

#[derive(Clone, Copy)]
enum Way {
    Slots,
    Slices,
    /// The device slice is zeroed first, and then copied into.
    ZeroedSlices,
}

const WAYS: [(&str, Way); 3] =
    [("slots", Way::Slots), ("slices", Way::Slices), ("zeroed-slices", Way::ZeroedSlices)];

struct Server {
    events: EventPool<Cuda>,
    allocator: Allocator<Cuda>,
    compute: Timeline<Cuda>,
    download: Timeline<Cuda>,
    kernel: CudaFunction,
    /// Tasks wait through it, and threads without one.
    reactor: Option<Reactor>,
}

/// What a client sends, and its own slot: the driver's pinned memory and device memory.
struct Client {
    request: Vec<u32>,
    host: *mut u32,
    device: u64,
}

impl Client {
    fn new(server: &Server, bytes: usize) -> Self {
        server.allocator.stream().context().bind_to_thread().unwrap();
        let request = Vec::from_iter((0..bytes / 4).map(|_| fastrand::u32(..)));
        // SAFETY: each request writes both before it reads them.
        let (host, device) = unsafe { (result::malloc_host(bytes, 0), result::malloc_sync(bytes)) };
        Self { request, host: host.unwrap().cast(), device: device.unwrap() }
    }

    fn check(&self, answer: &[u32]) {
        let errors = answer.iter().zip(&self.request).map(|(y, x)| y ^ x.wrapping_add(1));
        assert_eq!(
            (errors.fold(0, |all, error| all | error), answer.len()),
            (0, self.request.len())
        );
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: every request has been waited for.
        unsafe { result::free_host(self.host.cast()).and(result::free_sync(self.device)) }.unwrap();
    }
}

impl Server {
    fn new(gpu: &Gpu, reactor: Option<Reactor>) -> Self {
        let events =
            EventPool::builder(Cuda::new(gpu.context.clone())).prewarm(512).build().unwrap();
        let stream = || gpu.context.new_stream().unwrap();
        let module = gpu.context.load_module(Ptx::from_src(KERNEL)).unwrap();
        Self {
            allocator: MemoryPool::new(&events).unwrap().allocator(stream()).unwrap(),
            compute: events.lazy_timeline(stream()).unwrap(),
            download: events.lazy_timeline(stream()).unwrap(),
            kernel: module.load_function("add_one").unwrap(),
            events,
            reactor,
        }
    }

    fn launch(&self, values: &u64, len: usize) {
        let mut launch = self.compute.stream().launch_builder(&self.kernel);
        // SAFETY: the kernel takes an address, and each length is a whole number of its blocks.
        unsafe { launch.arg(values).launch(LaunchConfig::for_num_elems(len as u32)) }.unwrap();
    }

    async fn wait(&self, fence: impl Fence) {
        match &self.reactor {
            Some(reactor) => reactor.wait(fence).await.unwrap(),
            None => fence.synchronize().unwrap(),
        }
    }

    async fn serve(&self, way: Way, client: &mut Client) {
        // A stale answer must not pass for this one.
        client.request[0] = client.request[0].wrapping_add(2);
        let (len, upload, download) =
            (client.request.len(), self.allocator.stream(), self.download.stream());
        if let Way::Slots = way {
            // SAFETY: the slot is this client's, and its last request has finished.
            let host = unsafe { std::slice::from_raw_parts_mut(client.host, len) };
            host.copy_from_slice(&client.request);
            // SAFETY: both ends have `len` values, and the two orders and the wait keep the steps apart.
            unsafe {
                result::memcpy_htod_async(client.device, host, upload.cu_stream()).unwrap();
                self.events.order(upload, self.compute.stream()).unwrap();
                self.launch(&client.device, len);
                self.events.order(self.compute.stream(), download).unwrap();
                result::memcpy_dtoh_async(host, client.device, download.cu_stream()).unwrap();
            }
            self.wait(self.events.record(download).unwrap()).await;
            return client.check(host);
        }
        let mut host = self.allocator.pinned_from(&client.request).unwrap();
        let mut values = if let Way::Slices = way {
            self.allocator.clone_htod(&host).unwrap()
        } else {
            let mut values = self.allocator.alloc_zeros(len).unwrap();
            upload.memcpy_htod(&host, &mut values).map(|()| values).unwrap()
        };
        self.launch(values.write(&self.compute).unwrap(), len);
        download.memcpy_dtoh(&values, &mut host).unwrap();
        self.wait(host.fence().unwrap()).await;
        client.check(host.as_slice().unwrap());
    }
}

fn compare(
    turn: impl Fn(Way) -> f64,
    take: impl FnOnce(&[crate::common::Variant<'_>]) -> Rounds,
) -> Rounds {
    let turns = WAYS.map(|(name, way)| {
        (name, {
            let turn = &turn;
            move || turn(way)
        })
    });
    take(&turns.each_ref().map(|(name, turn)| (*name, turn as &dyn Fn() -> f64)))
}

fn on_threads(
    gpu: &Gpu,
    clients: usize,
    (bytes, requests, seconds): (usize, usize, f64),
) -> Rounds {
    let server = Server::new(gpu, None);
    paired(clients, seconds, |turns| {
        let client = RefCell::new(Client::new(&server, bytes));
        let request = |way| {
            let mut client = client.borrow_mut();
            assert!(
                pin!(server.serve(way, &mut client))
                    .poll(&mut Context::from_waker(Waker::noop()))
                    .is_ready()
            );
        };
        compare(
            |way| time_each(requests, || (0..requests).for_each(|_| request(way))),
            |all| turns.take(all),
        )
    })
}

fn on_tasks(gpu: &Gpu, clients: usize, (bytes, requests, seconds): (usize, usize, f64)) -> Rounds {
    // It is made here, or the reactor's thread would share the one core that `paired` gives us.
    let server = Arc::new(Server::new(gpu, Some(Reactor::new().unwrap())));
    paired(1, seconds, |turns| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let idle = Rc::new(RefCell::new(Vec::from_iter(
            (0..clients).map(|_| Client::new(&server, bytes)),
        )));
        let turn = |way| {
            let tasks = tokio::task::LocalSet::new();
            for mut client in idle.take() {
                let (server, idle) = (Arc::clone(&server), Rc::clone(&idle));
                tasks.spawn_local(async move {
                    for _ in 0..requests {
                        server.serve(way, &mut client).await;
                    }
                    idle.borrow_mut().push(client);
                });
            }
            time_each(clients * requests, || runtime.block_on(tasks))
        };
        compare(turn, |all| turns.take(all))
    })
}

pub fn run(gpu: &Gpu) {
    for (size, clients) in SIZES.into_iter().flat_map(|size| CLIENTS.map(|it| (size, it))) {
        let (kibibytes, size) = (size.0 >> 10, (size.0, size.1, size.2 * (clients as f64).cbrt()));
        on_threads(gpu, clients, size).publish(&format!("memory-server-threads-{kibibytes}"));
        on_tasks(gpu, clients, size).publish(&format!("memory-server-{clients}-tasks-{kibibytes}"));
    }
}
