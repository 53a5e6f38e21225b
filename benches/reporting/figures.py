"""Reads the figures that a run printed, and formats numbers and tables."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

OURS = "gpu-event-pool"
ACQUIRE = "cuda-acquire-release"
LAUNCH_THREADS = (1, 4, 16)
MODEL_THREADS = (1, 4)
NANOSECONDS = {"ps": 1e-3, "ns": 1.0, "µs": 1e3, "ms": 1e6}


class Figure(NamedTuple):
    """A value and its 95% interval, which is the value itself where none was printed."""

    value: float
    low: float
    high: float


class Figures:
    """A figure that the run lacks reads as NaN, and is noted in `missing`."""

    def __init__(self, output: str) -> None:
        self.missing: list[str] = []
        self.found: int = 0
        self._machine: dict[str, str] = dict(re.findall(r"^machine/(\w+): (.+)$", output, re.MULTILINE))
        self._figures: dict[str, Figure] = {}
        line = r"^(\S+/\S+/\d+): (-?[\d.]+)(?: \[(\S+), (\S+)\])?$"
        for key, value, low, high in re.findall(line, output, re.MULTILINE):
            self._figures[key] = Figure(float(value), float(low or value), float(high or value))
        # Criterion prints the interval's start, its estimate and the interval's end, each with a unit.
        for key, times in re.findall(r"^(\S+/\S+/\d+)\s+time:\s+\[(.+)\]$", output, re.MULTILINE):
            low, value, high = (float(time) * NANOSECONDS[unit] for time, unit in re.findall(r"(\S+) (\S+)", times))
            self._figures[key] = Figure(value, low, high)

    def machine(self, part: str) -> str:
        if part not in self._machine:
            self.missing.append(f"machine/{part}")
        self.found += part in self._machine
        return self._machine.get(part, "nan")

    def figure(self, group: str, name: str, parameter: int) -> Figure:
        key = f"{group}/{name}/{parameter}"
        if key not in self._figures:
            self.missing.append(key)
        self.found += key in self._figures
        return self._figures.get(key, Figure(math.nan, math.nan, math.nan))

    def __call__(self, group: str, name: str, parameter: int = 1) -> float:
        return self.figure(group, name, parameter).value


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def multiple(value: float) -> str:
    return f"{value:.2f}x" if value < 10 else f"{value:.1f}x"


def ratio(figure: Figure) -> str:
    digits = 3 if figure.value < 1.15 else 2 if figure.value < 10 else 1
    return f"{figure.value:.{digits}f} ({figure.low:.{digits}f}-{figure.high:.{digits}f})"


def table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in [head, *rows]]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(head) - 1), *lines[1:]])
