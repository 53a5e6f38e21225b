"""The tables of measurements, by the names of their blocks in the page."""

from collections.abc import Sequence

from .figures import KERNEL_MICROSECONDS, LAUNCH_THREADS, OURS, POOL_THREADS, SHARED_POOLS, Figures, number, ratio, table

WAYS = {
    "spinning": "`synchronize`, spinning",
    "blocking": "`synchronize`, with `blocking_sync`",
    "host-func": "`cuLaunchHostFunc`",
    "callback": "`Reactor`",
    "spinning-callback": "`Reactor` with `spin(Duration::MAX)`",
    "wait-timeout": "`wait_timeout`",
    "take": "`Recycler::take`",
}


def by_threads(title: str, rows: list[list[str]], threads: Sequence[int] = LAUNCH_THREADS) -> str:
    return table([title, "1 thread", *threads[1:]], rows)


def times(f: Figures, label: str, group: str, name: str, threads: Sequence[int] = LAUNCH_THREADS) -> list[str]:
    return [label, *(number(f(group, name, t)) for t in threads)]


def ratios(f: Figures, label: str, group: str, name: str, threads: Sequence[int] = LAUNCH_THREADS) -> list[str]:
    return [label, *(ratio(f.figure(group, name, t)) for t in threads)]


def rounds(f: Figures, label: str, group: str, threads: Sequence[int] = LAUNCH_THREADS) -> list[str]:
    return [label, *(f"{f(group, 'rounds', t):,.0f}" for t in threads)]


def tracking(f: Figures) -> dict[str, str]:
    def loops(title: str, *rows: tuple[str, str, str]) -> str:
        return by_threads(title, [ratios(f, label, group, f"{name}:alone") for label, group, name in rows])

    def learning(case: str, has_progress: bool = True) -> list[str]:
        kinds = [f"{case}-{kind}" for kind in ("lazy", "eager")]
        late = [f"{f('kernels-late', kind):.0f}" if has_progress else "" for kind in kinds]
        return [*(number(f("launch-to-known", kind) / 1e3) for kind in kinds), *late]

    calls = {
        "driver": "`cuEventRecord` alone",
        "capture-check": "Asking whether the stream is capturing",
        "stream-info": "That, and the stream's id",
        "cudarc": "`pool.record` through cudarc",
        "raw": "`pool.record` on raw handles",
        "eager-mark": "Eager `mark`",
        "lazy-mark": "Lazy `mark`",
    }
    return {
        "loops": "\n\n".join([
            loops("Poll the oldest after each launch",
                  ("**Lazy marks**", "cheap", "lazy-poll"), ("Eager marks", "costly", "eager-poll"),
                  ("`pool.record`", "costly", "pool-poll"), ("Mutex pool", "costly", "mutex-poll"),
                  ("Fresh events", "costly", "fresh-poll")),
            loops("Poll until one is pending",
                  ("**Lazy marks**", "cheap", "lazy-drain"), ("Mutex pool", "costly", "mutex-drain")),
            loops("Wait on one in 32",
                  ("**Lazy marks**, all checked", "cheap", "lazy-wait"), ("Eager marks, all checked", "cheap", "eager-wait"),
                  ("`pool.record`", "costly", "pool-wait"), ("Each thread's own raw events", "cheap", "private-wait"),
                  ("Mutex pool", "costly", "mutex-wait"), ("Fresh events", "costly", "fresh-wait"),
                  ("The floor: a raw event for only that one", "cheap", "strided-wait")),
            loops("Record, and never ask", ("**Lazy marks**", "cheap", "lazy-record"),
                  ("`pool.record`", "cheap", "pool-record"), ("Each thread's own raw event", "cheap", "private-record"),
                  ("Mutex pool", "cheap", "mutex-record")),
            by_threads("The baseline", [
                times(f, "Launching alone (ns)", "cheap", "alone"),
                ratios(f, "Control: the same again", "cheap", "control:alone"),
                rounds(f, "Rounds of `cheap-loops`, which has the control", "cheap"),
                rounds(f, "Rounds of `costly-loops`", "costly"),
            ]),
        ]),
        "learning": table(["Loop", "Launch to known (µs), lazy", "Eager", "Kernels late, lazy", "Eager"], [
            ["Empty kernels, flat out", *learning("flat-out", has_progress=False)],
            ["20 µs kernels", *learning("device-bound")],
            ["A short kernel every 2 ms", *learning("slow-host")],
        ]),
        "records": table(["Call", "ns"], (times(f, label, "record", name, [1]) for name, label in calls.items())),
        "queries": by_threads("Asking about finished work (ns)", [
            times(f, "`is_complete` on a passed mark", "query", "mark"),
            times(f, "`cuEventQuery` on one complete event", "query", "driver"),
        ]),
    }


def waiting(f: Figures) -> dict[str, str]:
    def wake(name: str, length: int) -> str:
        return f"{f('lateness', name, length) / 1e3:,.0f} µs, {f('waiting-cpu', name, length):.0f}%"

    decode = {("future" if name == "callback" else name): label for name, label in WAYS.items() if "-callback" not in name}
    return {
        "waking": table(["Kernel", *(f"{length / 1000:g} ms" for length in KERNEL_MICROSECONDS)], (
            [label, *(wake(name, length) for length in KERNEL_MICROSECONDS)] for name, label in WAYS.items()
        )),
        "decode": table(["Wait", "Time lost"], (
            [label, f"{f('decode-loss', name):.2f}%"] for name, label in decode.items()
        )),
        "callbacks": table(["Callback by", "Launches a second", "Launch to callback (µs)"], (
            [label, number(1e9 / f("callback-rate", name)), number(f("callback-latency", name) / 1e3)]
            for name, label in {"reactor": "`Reactor`", "host-func": "`cuLaunchHostFunc`"}.items()
        )),
        "load": table(["Under load", "Figure"], [
            ["Callbacks a second from 14 threads", number(f("flood", "rate", 14))],
            ["Cancellations a second in the storm", number(f("storm", "rate"))],
            ["Most fences pending in the storm", f"{f('storm', 'most-pending'):,.0f}"],
            ["Threads started for 2,000 stuck values", f"{f('cleanup', 'threads', 2000):.0f}"],
            ["The whole process's CPU beside an idle reactor", f"{f('old-wait-cpu', 'idle', 0):.2f}%"],
        ]),
    }


def buffers(f: Figures) -> dict[str, str]:
    orders = {
        "control": "Control: the same again",
        "by-hand": "`pool.order` by hand at each change of stream",
        "lazy": "**`Tracked`**, lazy timelines",
        "eager": "`Tracked`, eager timelines",
        "bookkeeping": "One part of `Tracked`: its bookkeeping, with slices freed at once",
        "late-free": "The other: freeing slices late, with no events",
        "cudarc": "cudarc's tracking",
    }
    return {
        "order": by_threads("Ordering", [
            times(f, "None (ns for a step)", "order", "off", (1, 4)),
            *(ratios(f, label, "order", f"{name}:off", (1, 4)) for name, label in orders.items()),
            rounds(f, "Rounds", "order", (1, 4)),
        ], (1, 4)),
        "sized": by_threads("Launch +", [
            ratios(f, "Nothing: the control", "sized", "control:alone"),
            ratios(f, "A lazy mark, and no buffer", "sized", "marks-only:alone"),
            ratios(f, "**A buffer from a `SizedRecycler`**", "sized", "recycled:alone"),
            ratios(f, "Allocating and freeing pinned memory", "pinned", "allocated:alone"),
            ["Buffers that the recycler made", *(f"{f('sized', 'created', t):,.0f}" for t in LAUNCH_THREADS)],
        ]),
        "busy": table(["Take + release (ns)", "10 busy streams", "1,000"], (
            [label, number(f(group, "10")), number(f(group, "1000"))]
            for group, label in {"busy-finished": "The fence is complete at release",
                                 "busy-pending": "It completes before the next take"}.items()
        )),
    }


def leases(f: Figures) -> dict[str, str]:
    pools = {OURS: f"**{OURS}**", "thread-local": "A pool on the `thread_local` crate", **SHARED_POOLS,
             "cudarc-new-event": "cudarc's `new_event` (no pool)"}
    patterns = {"drop": "Drop at once", "window": "Window of 64", "hand-off": "Hand-off"}
    floors = {"bare": "A bare `thread_local!` stack", "thread-local": pools["thread-local"],
              "one": pools[OURS], "four": "Four of our pools in turn"}
    calls = {"clock": "Reading the clock alone", "warm": "Acquire + release, warm",
             "mutex-vec": "The same on a mutex pool", "growing": "Acquire, growing to 200,000"}
    sizes, quantiles = (10**4, 10**5, 10**6), ("p50", "p99", "p99.9")
    return {
        "pools": "\n\n".join(
            by_threads(title, [times(f, label, pattern, name, POOL_THREADS) for name, label in pools.items()], POOL_THREADS)
            for pattern, title in patterns.items()
        ),
        "floor": "\n\n".join([
            *(by_threads(patterns[pattern], [
                *(times(f, label, f"floor-{pattern}", name) for name, label in floors.items()),
                times(f, "One of ours, without `membarrier`", f"portable-{pattern}", "one"),
            ]) for pattern in ("drop", "window")),
            by_threads("Finding the pool", [times(f, "It is at hand", "lookup", "plain"),
                                            times(f, "Through `cuda::Pools`", "lookup", "pools")]),
        ]),
        "at-cap": table(["At the cap", "ns"], (
            times(f, pools[name], "at-cap", name, [14]) for name in (OURS, "array-queue", "mutex-vec")
        )),
        "latency": table(["Call", "Threads", *quantiles], (
            [label, t, *(f"{f(quantile, name, t):,.0f}" for quantile in quantiles)]
            for name, label in calls.items() for t in (1, 16)
        )),
        "growth": table(["Growth to", *(f"{size:,}" for size in sizes)], [
            times(f, "ns for each event", "growth", "time", sizes),
            times(f, "Our bytes for each event", "growth", "bytes", sizes),
        ]),
    }


def examples(f: Figures) -> str:
    loops = {"no": "No tracking", "fresh": "Fresh events", "pooled": "Pooled events", "lazy": "Lazy marks"}
    seconds, *counts = (f("pipeline", name, 100_000) for name in ("seconds", "correct", "wrong", "timed-out"))
    return "\n\n".join([
        table(["`launch_loop`, launches a second", "4 threads", 16],
              (times(f, label, "launch-loop", name, (4, 16)) for name, label in loops.items())),
        table(["`pipeline`", "Seconds", "Correct", "Wrong", "Timed out"],
              [["100,000 requests", number(seconds), *(f"{count:,.0f}" for count in counts)]]),
    ])


def tables(f: Figures) -> dict[str, str]:
    machine = "\n".join(f"- {part}: {name}" for part, name in f.machine.items())
    return {"machine": machine, **tracking(f), **waiting(f), **buffers(f), **leases(f), "examples": examples(f)}
