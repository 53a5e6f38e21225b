"""The targets, and whether a run met them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from .figures import KERNEL_MICROSECONDS, LAUNCH_THREADS, OURS, POOL_THREADS, SHARED_POOLS, Figures, table


class Target(NamedTuple):
    """Every cell must be on the right side of the limit."""

    measure: str
    cells: list[float]
    limit: float
    unit: str = "x"
    side: str = "≤"

    def row(self) -> list[str]:
        worst = min(self.cells) if self.side == "≥" else max(self.cells)
        is_met = {"≤": worst <= self.limit, "<": worst < self.limit, "≥": worst >= self.limit}[self.side]
        shown = f"{worst:.3f}" if abs(worst) < 2 and worst % 1 else f"{worst:.3g}" if worst < 100 else f"{worst:,.0f}"
        verdict = "not run" if any(map(math.isnan, self.cells)) else "met" if is_met else "**missed**"
        return [self.measure, f"{self.side} {self.limit}{self.unit}", shown + self.unit, verdict]


def cells(f: Figures, group: str, name: str, parameters: Iterable[int] = LAUNCH_THREADS) -> list[float]:
    return [f(group, name, parameter) for parameter in parameters]


def tracking(f: Figures) -> list[Target]:
    def loop(name: str) -> list[float]:
        return cells(f, "cheap", f"{name}:alone")

    excess = cells(f, "cheap", "pool-record-over-mutex-record")
    return [
        Target("Control: launching alone against itself, off by", [abs(c - 1) for c in loop("control")], 0.01, ""),
        Target("Launch + lazy mark, polling after each launch", loop("lazy-poll") + loop("lazy-drain"), 1.05),
        Target("Launch + lazy mark, waiting on one in 32", loop("lazy-wait"), 1.05),
        Target("Lazy marks, flat out: launch to known complete", [f("launch-to-known", "flat-out-lazy") / 1e3], 120, " µs"),
        Target("Lazy marks, 20 µs kernels: kernels late", [f("kernels-late", "device-bound-lazy")], 1, ""),
        Target("Lazy marks, a launch every 2 ms: kernels late", [f("kernels-late", "slow-host-lazy")], 1, ""),
        Target("Launch + eager mark", loop("eager-wait"), 1.12),
        Target("Launch + `pool.record`, 1 thread", loop("pool-record")[:1], 1.2),
        Target("The same, 4 and 16 threads", loop("pool-record")[1:], 1.1),
        Target("Launch + `pool.record` above the mutex pool, in launches, 1 thread", excess[:1], 0.025, ""),
        Target("The same, 4 and 16 threads", excess[1:], 0, "", "<"),
        Target("A raw record against one through cudarc (low end of the interval)",
               [f.figure("record", "raw:cudarc", 1).low], 1),
        Target("A passed mark's `is_complete` against `cuEventQuery`", cells(f, "query", "mark:driver"), 0.05),
    ]


def waiting(f: Figures) -> list[Target]:
    def beside(top: str, bottom: str) -> list[tuple[float, float]]:
        return [(f("lateness", top, length), f("lateness", bottom, length)) for length in KERNEL_MICROSECONDS]

    def waits(group: str, parameter: int, reactor: str = "callback") -> list[float]:
        return [f(group, name, parameter) for name in (reactor, "wait-timeout", "take")]

    def callbacks(group: str) -> list[float]:
        return [f(group, "reactor") / f(group, "host-func")]

    return [
        Target("Reactor's lateness against `cuLaunchHostFunc`'s, at each length",
               [ours / theirs for ours, theirs in beside("callback", "host-func")], 1),
        Target("With `spin(Duration::MAX)`, beyond a spinning `synchronize`",
               [(ours - theirs) / 1e3 for ours, theirs in beside("spinning-callback", "spinning")], 30, " µs"),
        Target("Time lost by a loop of 20-60 ms kernels, each of three waits", waits("decode-loss", 1, "future"), 1, "%"),
        Target("CPU of those waits, 10 ms kernels", waits("waiting-cpu", 10_000), 18, "%"),
        Target("The same, 100 ms kernels", waits("waiting-cpu", 100_000), 10, "%"),
        Target("The same, once a wait is a second old", waits("old-wait-cpu", 1), 2, "%", "<"),
        Target("Reactor's CPU, idle", [f("reactor-cpu", "idle", 0)], 0, "%"),
        Target("Reactor's CPU, 100,000 stuck fences", [f("reactor-cpu", n, 100_000) for n in ("host", "cuda")], 2, "%"),
        Target("CPU with 2,000 stuck values on the cleanup thread", [f("cleanup", "cpu", 2000)], 2, "%"),
        Target("Worst callback, 14 threads launching", [f("flood", "worst", 14) / 1e6], 50, " ms", "<"),
        Target("Worst future during a storm of cancellations", [f("storm", "worst") / 1e6], 50, " ms", "<"),
        Target("Time per launch with a callback, against `cuLaunchHostFunc`", callbacks("callback-rate"), 0.25),
        Target("Launch to callback, against `cuLaunchHostFunc`", callbacks("callback-latency"), 0.7),
    ]


def buffers(f: Figures) -> list[Target]:
    return [
        Target("`Tracked` against no tracking, 1 and 4 threads", cells(f, "order", "lazy:off", (1, 4)), 1.12),
        Target("cudarc's tracking against `Tracked`, 4 threads", [f("order", "cudarc:lazy", 4)], 4, "x", "≥"),
        Target("Launch + a sized buffer on a lazy timeline", cells(f, "sized", "recycled:alone"), 1.12),
        Target("Take + release, 1,000 busy streams against 10",
               [f(group, "1000:10") for group in ("busy-finished", "busy-pending")], 5),
        Target("Worst wait, 8 threads sharing 4 buffers", [f("scarce", "worst-wait", 8) / 1e6], 30, " ms", "<"),
        Target("Wrong answers in 100,000 requests with timeouts", [f("pipeline", "wrong", 100_000)], 0, ""),
    ]


def leases(f: Figures) -> list[Target]:
    def against_shared(pattern: str, counts: Iterable[int] = POOL_THREADS) -> list[float]:
        return [f(pattern, OURS, t) / min(f(pattern, peer, t) for peer in SHARED_POOLS) for t in counts]

    def scaling(group: str, name: str) -> float:
        return f(group, name, 16) / f(group, name, 1)

    def floor(name: str) -> list[float]:
        return cells(f, "floor-drop", name) + cells(f, "floor-window", name)

    return [
        Target("Drop and window, against a bare `thread_local!` stack", floor("one:bare"), 1.3),
        Target("Drop, against the best shared pool", against_shared("drop"), 0.5),
        Target("Window, against the best shared pool", against_shared("window"), 0.5),
        Target("Hand-off, 4 and 16 threads, against the best shared pool", against_shared("hand-off", (4, 16)), 0.5),
        Target("Hand-off, one pair, against the best shared pool", against_shared("hand-off", (2,)), 2),
        Target("Drop and window, 16 threads against 1", [scaling(p, OURS) for p in ("drop", "window")], 2),
        Target("Drop and window, four pools in turn against one", floor("four:one"), 2),
        Target("Through `Pools`, against a plain acquire + release", cells(f, "lookup", "pools:plain"), 2),
        Target("Through `Pools`, 16 threads against 1", [scaling("lookup", "pools")], 2),
        Target("Our memory for each CUDA event", cells(f, "growth", "bytes", (10**4, 10**5, 10**6)), 128, " B"),
    ]


def targets(f: Figures) -> dict[str, str]:
    groups = {"Tracking launches": tracking, "Waiting": waiting, "Buffers": buffers, "Acquire and release": leases}
    return {"targets": "\n\n".join(
        table([title, "Target", "Worst case", "Verdict"], (target.row() for target in group(f)))
        for title, group in groups.items()
    )}
