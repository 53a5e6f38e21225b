"""Reads the figures that a run printed, and formats numbers and tables."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

OURS = "gpu-event-pool"
LAUNCH_THREADS = (1, 4, 16)
POOL_THREADS = (1, 2, 4, 16)
KERNEL_MICROSECONDS = (0, 100, 1000, 10_000, 100_000)
SHARED_POOLS = {
    "sharded-slab": "sharded-slab",
    "lockfree-object-pool": "lockfree-object-pool",
    "array-queue": "crossbeam `ArrayQueue`",
    "opool": "opool",
    "mutex-vec": "`Mutex<Vec>`",
}


class Figure(NamedTuple):
    """A value and its 95% interval, which is the value itself where none was printed."""

    value: float
    low: float
    high: float


class Figures:
    """A figure that the run lacks reads as NaN, and is noted in `missing`."""

    def __init__(self, output: str) -> None:
        self.missing: list[str] = []
        self.machine = dict(re.findall(r"^machine/(\w+): (.*)$", output, re.MULTILINE))
        self._figures: dict[str, Figure] = {}
        line = r"^(\S+/\S+/\d+): (-?[\d.]+)(?: \[(\S+), (\S+)\])?$"
        for key, value, low, high in re.findall(line, output, re.MULTILINE):
            self._figures[key] = Figure(float(value), float(low or value), float(high or value))
        self._read_examples(output)

    def _read_examples(self, output: str) -> None:
        found = {}
        for threads, rates in re.findall(r"^(\d+) threads, .*\n((?:.* launches/s.*\n)+)", output, re.MULTILINE):
            for name, rate in re.findall(r"^(\w+) \w+: +(\d+)", rates, re.MULTILINE):
                found[f"launch-loop/{name}/{threads}"] = rate
        for requests, *counts in re.findall(r"(\d+) requests in (\S+) s: (\d+) correct, (\d+) wrong, (\d+) timed", output):
            for name, count in zip(("seconds", "correct", "wrong", "timed-out"), counts):
                found[f"pipeline/{name}/{requests}"] = count
        self._figures |= {key: Figure(*[float(value)] * 3) for key, value in found.items()}

    def figure(self, group: str, name: str, parameter: int) -> Figure:
        key = f"{group}/{name}/{parameter}"
        if key not in self._figures:
            self.missing.append(key)
        return self._figures.get(key, Figure(math.nan, math.nan, math.nan))

    def __call__(self, group: str, name: str, parameter: int = 1) -> float:
        return self.figure(group, name, parameter).value


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def ratio(figure: Figure) -> str:
    digits = 3 if figure.value < 1.5 else 2 if figure.value < 10 else 1
    return f"{figure.value:.{digits}f} ({figure.low:.{digits}f}-{figure.high:.{digits}f})"


def table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    rule = ["---"] + ["--:"] * (len(head) - 1)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, rule, *rows])
