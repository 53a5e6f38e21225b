"""The tables of the performance page and the README, by the names of their blocks."""

from collections.abc import Callable, Sequence

from .figures import LAUNCH_THREADS, MODEL_THREADS, OURS, Figures, multiple, number, ratio, table

SMOLLM = "SmolLM2-135M, `Device::new_cuda`"
SMOLLM_STREAM = "SmolLM2-135M, `new_cuda_with_stream`"
MISTRAL = "Mistral-7B, a prompt of 1,024 tokens"


def by_threads(title: str, rows: list[list[str]], threads: Sequence[int] = LAUNCH_THREADS) -> str:
    return table([title, "1 thread", *threads[1:]], rows)


def times(f: Figures, label: str, group: str, name: str, threads: Sequence[int] = LAUNCH_THREADS) -> list[str]:
    return [label, *(number(f(group, name, t)) for t in threads)]


def ratios(f: Figures, label: str, group: str, name: str, threads: Sequence[int] = LAUNCH_THREADS) -> list[str]:
    return [label, *(ratio(f.figure(group, name, t)) for t in threads)]


def peaks(f: Figures, group: str, threads: int) -> list[str]:
    return [f"{f(group, f'{variant}-peak-mib', threads):,.0f}" for variant in ("alone", "preloaded")]


def machine(f: Figures) -> str:
    return f"{f.machine('GPU')} with driver {f.machine('Driver')}, {f.machine('CPU')}, {f.machine('System')}."


def model(f: Figures) -> str:
    def row(label: str, group: str, threads: int) -> list[object]:
        ours, rival = (ratio(f.figure(group, f"{variant}-speed", threads)) for variant in ("preloaded", "untracked"))
        return [label, threads, number(f(group, "alone", threads) / 1e3), f"**{ours}**", rival, *peaks(f, group, threads)]

    head = ["Shape", "Threads", "A token alone (ms)", "Speed with the drop-in", "With `disable_event_tracking`",
            "Peak MiB alone", "With the drop-in"]
    return table(head, [
        *(row(SMOLLM, "smollm", threads) for threads in MODEL_THREADS),
        *(row(SMOLLM_STREAM, "smollm-stream", threads) for threads in MODEL_THREADS),
        row(MISTRAL, "mistral", 1),
    ])


def steps(f: Figures) -> str:
    def row(label: str, group: str, threads: int) -> list[object]:
        speed = ratio(f.figure(group, "preloaded-speed", threads))
        return [label, threads, number(f(group, "alone", threads)), speed, *peaks(f, group, threads)]

    def control(threads: int) -> list[object]:
        return ["Control: that program against itself", threads, "", ratio(f.figure("launch", "control-speed", threads)), "", ""]

    head = ["Each step", "Threads", "Alone (µs)", "Speed with the drop-in", "Peak MiB alone", "With the drop-in"]
    return table(head, [
        *(row("An allocation, a launch and a fresh event", "allocate", threads) for threads in MODEL_THREADS),
        row("The same, with a kernel of 200 µs", "long", 1),
        row("An allocation and a launch, replayed in a graph", "graph", 1),
        *(row("Only a launch", "launch", threads) for threads in MODEL_THREADS),
        *map(control, MODEL_THREADS),
    ])


def loops(f: Figures) -> str:
    def loop(title: str, *rows: tuple[str, str, str]) -> list[list[str]]:
        heading = [f"*{title}*", *("" for _ in LAUNCH_THREADS)]
        return [heading, *(ratios(f, label, group, f"{name}:alone") for label, group, name in rows)]

    return by_threads("Time against launching alone", [
        times(f, "A launch alone (ns)", "cheap", "alone"),
        ratios(f, "Control", "cheap", "control:alone"),
        *loop("Poll the oldest after each launch",
              ("**Lazy marks**", "cheap", "lazy-poll"), ("Eager marks", "costly", "eager-poll"),
              ("`pool.record`", "costly", "pool-poll"), ("A `Mutex<Vec>` pool", "costly", "mutex-poll"),
              ("Fresh events", "costly", "fresh-poll")),
        *loop("Wait on one launch in 32",
              ("**Lazy marks**", "cheap", "lazy-wait"), ("Eager marks", "cheap", "eager-wait"),
              ("`pool.record`", "cheap", "pool-wait"), ("A `Mutex<Vec>` pool", "cheap", "mutex-wait"),
              ("Fresh events", "costly", "fresh-wait"), ("A raw event for only that launch", "cheap", "strided-wait")),
    ])


def learning(f: Figures) -> str:
    def row(label: str, case: str, has_progress: bool = True) -> list[str]:
        kinds = [f"{case}-{kind}" for kind in ("lazy", "eager")]
        late = [f"{f('kernels-late', kind):.0f}" if has_progress else "" for kind in kinds]
        return [label, *(number(f("launch-to-known", kind) / 1e3) for kind in kinds), *late]

    return table(["Loop", "Launch to known (µs), lazy", "Eager", "Kernels late, lazy", "Eager"], [
        row("Empty kernels, flat out", "flat-out", has_progress=False),
        row("20 µs kernels", "device-bound"),
        row("A short kernel every 2 ms", "slow-host"),
    ])


def growth(f: Figures) -> str:
    threads = (4, 8, 14)

    def row(label: str, group: str, name: str) -> list[str]:
        return [label, *(f"{f(group, name, t) / 1e6:,.2f}" for t in threads)]

    return table(["Beside launches (ms)", "4 threads", *threads[1:]], [
        row("The slowest `pool.record`, with an event for each launch", "cold-record", "every-1"),
        row("The same, with one for 32 launches", "cold-record", "every-32"),
        row("One `trim` of 1,024 events", "beside-launches", "trim"),
        row("One bare `cuEventCreate`", "beside-launches", "driver-create"),
        row("One bare `cuEventDestroy`", "beside-launches", "driver-destroy"),
    ])


def waking(f: Figures) -> str:
    ways = {
        "spinning": "`synchronize`, spinning",
        "blocking": "`synchronize`, with `blocking_sync`",
        "host-func": "`cuLaunchHostFunc`",
        "callback": "`Reactor`",
        "spinning-callback": "`Reactor` with `spin(Duration::MAX)`",
        "wait-timeout": "`wait_timeout`",
        "take": "`Recycler::take`",
    }
    microseconds = (0, 1000, 10_000, 100_000)

    def cell(name: str, length: int) -> str:
        return f"{f('lateness', name, length) / 1e3:,.0f} µs, {f('waiting-cpu', name, length):.0f}%"

    return table(["Kernel", *(f"{length / 1000:g} ms" for length in microseconds)],
                 ([label, *(cell(name, length) for length in microseconds)] for name, label in ways.items()))


def callbacks(f: Figures) -> str:
    ours, theirs = (number(1e9 / f("callback-rate", name)) for name in ("reactor", "host-func"))
    return (f"With a callback for each empty launch, in bursts of 2,000, one thread makes {ours} launches a second\n"
            f"with a `Reactor` and {theirs} with `cuLaunchHostFunc`.")


def order(f: Figures) -> str:
    ways = {
        "by-hand": "`pool.order` by hand at each change of stream",
        "stream-ordered": "**`Tracked::stream_ordered`**",
        "tracked": "`Tracked::new`",
        "cudarc": "cudarc's tracking",
    }
    return by_threads("Time against no ordering", [
        times(f, "A step with none (ns)", "order", "off", (1, 4)),
        *(ratios(f, label, "order", f"{name}:off", (1, 4)) for name, label in ways.items()),
    ], (1, 4))


def layers(f: Figures) -> str:
    def row(label: str, group: str, *names: str) -> list[str]:
        return [label, *(f"{f(group, name):,.0f}" for name in names)]

    return table(["", "cudarc's tracking", "Plain `Tracked`", "With `stream_ordered` or `record`"], [
        row("100 layers each allocate 64 MiB for 4 ms: peak MiB", "layers-peak-mib", "cudarc", "tracked", "stream-ordered"),
        row("20 layers share two buffers, 5 ms to load and 5 to use: ms", "layers-ms", "cudarc", "tracked", "recorded"),
    ])


def pinned(f: Figures) -> str:
    return by_threads("Time against launching alone", [
        ratios(f, "**A buffer from a `SizedRecycler`**", "sized", "recycled:alone"),
        ratios(f, "Allocating and freeing each", "pinned", "allocated:alone"),
    ])


def pools(f: Figures) -> str:
    unshared = [("drop", 1), ("drop", 4), ("drop", 16), ("window", 1), ("window", 16)]
    every = [*unshared, ("hand-off", 2), ("hand-off", 16)]

    def row(label: str, name: str, cases: list[tuple[str, int]] = every, prefix: str = "") -> list[str]:
        return [label, *(number(f(prefix + case[0], name, case[1])) if case in cases else "" for case in every)]

    return table(["ns, by threads", "Drop, 1", 4, 16, "Window, 1", 16, "Hand-off, 2", 16], [
        row(f"**{OURS}**", OURS),
        row("Four of our pools in turn", "four", unshared),
        row("Ours without `membarrier`", OURS, prefix="portable-"),
        row("A bare `thread_local!` stack", "bare", unshared),
        row("A pool on the `thread_local` crate", "thread-local"),
        row("sharded-slab", "sharded-slab"),
        row("lockfree-object-pool", "lockfree-object-pool"),
        row("crossbeam `ArrayQueue`", "array-queue"),
        row("opool", "opool"),
        row("`Mutex<Vec>`", "mutex-vec"),
        row("No pool: cudarc's `new_event`", "fresh"),
    ])


def at_cap(f: Figures) -> str:
    ours, queue, mutex = (number(f("at-cap", name, 14)) for name in (OURS, "array-queue", "mutex-vec"))
    return f"Each item then takes {ours} ns, against {queue} from an `ArrayQueue` and {mutex} from a `Mutex<Vec>`."


def model_in_brief(f: Figures) -> str:
    def row(label: str, group: str, threads: Sequence[int] = MODEL_THREADS) -> list[str]:
        return [label, *(multiple(f(group, "preloaded-speed", t)) if t in threads else "" for t in MODEL_THREADS)]

    return by_threads("Speed with the drop-in, against the same program alone", [
        row(f"candle: {SMOLLM}", "smollm"),
        row(f"candle: {SMOLLM_STREAM}", "smollm-stream"),
        row(f"candle: {MISTRAL}", "mistral", threads=[1]),
        row("CUDA C++: an allocation, a launch and a fresh event at each step", "allocate"),
        row("CUDA C++: only launches", "launch"),
    ], MODEL_THREADS)


def loops_in_brief(f: Figures) -> str:
    def row(label: str, group: str, name: str) -> list[str]:
        return [label, *(multiple(f(group, f"{name}:alone", threads)) for threads in LAUNCH_THREADS)]

    return by_threads("Each launch gets", [
        row("**A lazy mark**", "cheap", "lazy-poll"),
        row("An event from a `Mutex<Vec>` pool", "costly", "mutex-poll"),
        row("A fresh event", "costly", "fresh-poll"),
    ])


BLOCKS: dict[str, Callable[[Figures], str]] = {
    block.__name__.replace("_", "-"): block
    for block in (machine, model, steps, loops, learning, growth, waking, callbacks, order, layers, pinned, pools,
                  at_cap, model_in_brief, loops_in_brief)
}
