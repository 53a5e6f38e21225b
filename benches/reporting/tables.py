"""The tables of the performance page and the README, by the names of their blocks."""

from collections.abc import Callable, Sequence

from .figures import ACQUIRE, LAUNCH_THREADS, OURS, Figures, multiple, number, ratio, table


def by_threads(title: str, rows: list[list[str]], threads: Sequence[int] = LAUNCH_THREADS) -> str:
    return table([title, "1 thread", *threads[1:]], rows)


def times(f: Figures, label: str, group: str, name: str, threads: Sequence[int] = LAUNCH_THREADS) -> list[str]:
    return [label, *(number(f(group, name, t)) for t in threads)]


def ratios(f: Figures, label: str, group: str, name: str, threads: Sequence[int] = LAUNCH_THREADS) -> list[str]:
    return [label, *(ratio(f.figure(group, name, t)) for t in threads)]


def machine(f: Figures) -> str:
    return f"{f.machine('GPU')} with driver {f.machine('Driver')}, {f.machine('CPU')}, {f.machine('System')}."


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
              ("A `Mutex<Vec>` pool", "cheap", "mutex-wait"),
              ("Fresh events", "costly", "fresh-wait"), ("An event for only that launch", "cheap", "strided-wait")),
    ])


def learning(f: Figures) -> str:
    def row(label: str, case: str) -> list[str]:
        return [label, *(number(f("launch-to-known", f"{case}-{kind}") / 1e3) for kind in ("lazy", "eager"))]

    return table(["From launch until seen complete (µs)", "Lazy", "Eager"], [
        row("Empty kernels, flat out", "flat-out"),
        row("20 µs kernels", "device-bound"),
        row("One launch every 2 ms", "slow-host"),
    ])


def growth(f: Figures) -> str:
    record = max(f("cold-record", f"every-{launches}", 14) for launches in (1, 32))
    trim, create = (f("beside-launches", name, 14) for name in ("trim", "driver-create"))
    return (f"From a cold pool, the slowest `pool.record` of 14 launching threads took {record / 1e6:.1f} ms. Beside them a `trim`\n"
            f"of 1,024 events took {trim / 1e6:.1f} ms, and one bare `cuEventCreate` {create / 1e6:.1f} ms.")


def waking(f: Figures) -> str:
    ways = {
        "spinning": "`synchronize`",
        "blocking": "With `blocking_sync`",
        "host-func": "`cuLaunchHostFunc`",
        "callback": "`Reactor`",
        "wait-timeout": "`wait_timeout`",
    }
    microseconds = (0, 1000, 100_000)

    def cell(name: str, length: int) -> str:
        return f"{f('lateness', name, length) / 1e3:,.0f} ({f('waiting-cpu', name, length):.0f}%)"

    return table(["µs late, by kernel length", *(f"{length / 1000:g} ms" for length in microseconds)],
                 ([label, *(cell(name, length) for length in microseconds)] for name, label in ways.items()))


def callbacks(f: Figures) -> str:
    ours, theirs = (number(1e9 / f("callback-rate", name)) for name in ("reactor", "host-func"))
    return f"With a callback each, one thread makes {ours} launches a second with a `Reactor`, and {theirs} with `cuLaunchHostFunc`."


def order(f: Figures) -> str:
    ways = {
        "by-hand": "`pool.order` by hand",
        "stream-ordered": "**`Tracked::stream_ordered`**",
        "tracked": "`Tracked::new`",
        "cudarc": "cudarc's tracking",
    }
    return by_threads("Time against no ordering", [
        times(f, "A step with none (ns)", "order", "off", (1, 4)),
        *(ratios(f, label, "order", f"{name}:off", (1, 4)) for name, label in ways.items()),
    ], (1, 4))


def layers(f: Figures) -> str:
    ordered, plain = (f("layers-peak-mib", name) for name in ("stream-ordered", "tracked"))
    recorded, unrecorded = (f("layers-ms", name) for name in ("recorded", "tracked"))
    return (f"A host that runs 100 layers ahead holds {plain:,.0f} MiB with `Tracked::new`, and {ordered:,.0f} with `stream_ordered`.\n"
            f"Double buffering 20 layers takes {recorded:,.0f} ms with `record`, and {unrecorded:,.0f} without.")


def pinned(f: Figures) -> str:
    return by_threads("Time against launching alone", [
        ratios(f, "**`SizedRecycler`**", "sized", "recycled:alone"),
        ratios(f, "Allocating and freeing each", "pinned", "allocated:alone"),
    ])


def latency(f: Figures) -> str:
    cases = [(ACQUIRE, 1), (ACQUIRE, 16), ("cuda-release-elsewhere", 2), ("cuda-release-elsewhere", 16), ("cuda-at-cap", 16)]

    def row(label: str, name: str, columns: int = len(cases)) -> list[str]:
        cells = [number(f(group, name, threads)) for group, threads in cases[:columns]]
        return [label, *cells, *[""] * (len(cases) - columns)]

    return table(["ns, by threads", "At once, 1", 16, "Handed off, 2", 16, "At the cap, 16"], [
        row(f"**{OURS}**", OURS),
        row("Ours without `membarrier`", "portable", columns=4),
        row("A bare `thread_local!` stack", "thread-local", columns=2),
        row("crossbeam `ArrayQueue`", "array-queue"),
        row("`Mutex<Vec>`", "mutex-vec"),
        row("Fresh events", "fresh", columns=4),
    ])


def latency_in_brief(f: Figures) -> str:
    rows = {"**This pool**": OURS, "`Mutex<Vec>`": "mutex-vec", "A fresh event": "fresh"}
    return by_threads("Acquire and release (ns)", [times(f, label, ACQUIRE, name, (1, 16)) for label, name in rows.items()], (1, 16))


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
    for block in (machine, latency, loops, learning, growth, waking, callbacks, order, layers, pinned,
                  latency_in_brief, loops_in_brief)
}
