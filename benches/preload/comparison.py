"""The rows of the table, and how one is measured.

A machine's pace drifts, so each variant of a program is a process that stays alive, and they take
short turns in a shuffled order. One process can also be luckier than another, in its cores or its
memory's layout, so a row starts them afresh several times.
"""

import math
import os
import random
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from device_memory import peak_during, used_bytes

FEWEST_ROUNDS = 2


class Row(NamedTuple):
    group: str
    threads: int
    program: str
    arguments: str
    variants: tuple[str, ...]
    starts: int
    # For the rounds of all its starts together. Starting and warming up come on top.
    seconds: float

    @property
    def name(self) -> str:
        return f"{self.group}-{self.threads}"


RIVAL = ("alone", "preloaded", "untracked")
PLAIN = ("alone", "preloaded")
# The control is the program alone again, and shows what is only noise.
CLOSE = ("alone", "preloaded", "control")


def compiled(program: str, work: str, steps: int, starts: int, seconds: float,
             threads: tuple[int, ...] = (1, 4), variants: tuple[str, ...] = PLAIN) -> list[Row]:
    return [Row(work, count, program, f"{work} {count} {steps}", variants, starts, seconds) for count in threads]


ROWS = [
    Row("smollm", 1, "decode", "smollm", PLAIN, 3, 12),
    Row("smollm", 4, "decode", "smollm --threads 4", PLAIN, 2, 10),
    Row("smollm-stream", 1, "decode", "smollm --with-stream", RIVAL, 3, 18),
    Row("smollm-stream", 4, "decode", "smollm --with-stream --threads 4", RIVAL, 1, 12),
    Row("mistral", 1, "decode", "mistral --prompt 1024", PLAIN, 1, 5),
    *compiled("ordinary", "thrust", 8, 2, 1, threads=(1,)),
    *compiled("ordinary", "frame", 16, 2, 1),
    *compiled("ordinary", "pinned-frame", 4, 1, 1),
    *compiled("ordinary", "request", 16, 1, 1),
    Row("cupy", 1, "frameworks.py", "cupy", PLAIN, 1, 1),
    Row("numba", 1, "frameworks.py", "numba", PLAIN, 1, 1),
    Row("pytorch", 1, "frameworks.py", "pytorch", PLAIN, 3, 4),
    *compiled("steps", "streams", 256, 1, 0.5),
    *compiled("steps", "stream-each", 64, 1, 1),
    *compiled("steps", "thread-each", 8, 4, 4),
    *compiled("steps", "hand-off", 256, 2, 1.5),
    *compiled("steps", "bursts", 1, 1, 1.5),
    *compiled("steps", "live", 256, 1, 1),
    *compiled("steps", "small", 64, 1, 1),
    *compiled("steps", "many-small", 512, 2, 1.5),
    *compiled("steps", "new-sizes", 8, 4, 4),
    *compiled("steps", "new-ordered-sizes", 256, 2, 1.5),
    *compiled("steps", "launch", 512, 4, 3, variants=CLOSE),
    *compiled("steps", "graph", 1024, 12, 1.5, threads=(1,)),
]


class Failure(Exception):
    """A program stopped, or the variants' results differ."""


class Turn(NamedTuple):
    microseconds: float
    checksum: str


class Process:
    """A running program, which takes a turn for each line that it is sent."""

    def __init__(self, variant: str, command: list[str], library: Path) -> None:
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        if variant == "preloaded":
            environment["LD_PRELOAD"] = str(library)
        if variant == "untracked":
            command = [*command, "--untracked"]
        self.variant = variant
        self._child = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def begin_turn(self) -> None:
        assert self._child.stdin
        try:
            self._child.stdin.write(b"\n")
        except BrokenPipeError:
            raise self._stopped() from None

    def end_turn(self) -> Turn:
        assert self._child.stdout
        if not (answer := self._child.stdout.readline()):
            raise self._stopped()
        microseconds, checksum = answer.decode().split()
        return Turn(float(microseconds), checksum)

    def take_turn(self) -> Turn:
        self.begin_turn()
        return self.end_turn()

    def has_loaded(self, library: Path) -> bool:
        return str(library.resolve()) in Path(f"/proc/{self._child.pid}/maps").read_text()

    def finish(self) -> None:
        self._child.communicate()
        if self._child.returncode != 0:
            raise self._stopped()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def _stopped(self) -> Failure:
        return Failure(f"the {self.variant} variant ended with status {self._child.wait()}")


def agreed(turns: dict[str, Turn]) -> dict[str, float]:
    """The times of one round, if its results are all the same."""
    checksums = {variant: turn.checksum for variant, turn in turns.items()}
    if len(set(checksums.values())) > 1:
        raise Failure(f"the results differ: {checksums}")
    return {variant: turn.microseconds for variant, turn in turns.items()}


def warm_up(processes: list[Process], library: Path) -> None:
    """A first turn, side by side and off the clock, in which the kernels load."""
    for process in processes:
        process.begin_turn()
    agreed({process.variant: process.end_turn() for process in processes})
    # The loader only warns of a library that it cannot preload.
    if not any(process.has_loaded(library) for process in processes):
        raise Failure(f"{library} was not loaded")


def take_rounds(processes: list[Process], seconds: float) -> list[dict[str, float]]:
    rounds: list[dict[str, float]] = []
    end = time.monotonic() + seconds
    while len(rounds) < FEWEST_ROUNDS or time.monotonic() < end:
        order = random.sample(processes, len(processes))
        rounds.append(agreed({process.variant: process.take_turn() for process in order}))
    return rounds


def finish_with_peaks(processes: list[Process]) -> dict[str, int]:
    """Each one's peak of device memory: the most in use during one more turn, less what its exit leaves."""
    turns, peaks = {}, {}
    for process in processes:
        turns[process.variant], peak = peak_during(process.take_turn)
        process.finish()
        peaks[process.variant] = peak - used_bytes()
    agreed(turns)
    return peaks


def publish_median(key: str, samples: list[float]) -> None:
    """With a 95% interval from the samples' ranks, as in `common/figures.rs`."""
    ranked, count = sorted(samples), len(samples)
    outside = int(max((count - 1.96 * math.sqrt(count)) / 2 - 0.5, 0))
    print(f"{key}: {statistics.median(ranked):.4f} [{ranked[outside]:.4f}, {ranked[-1 - outside]:.4f}]")


def compare(row: Row, program: Path, library: Path, time_scale: float) -> None:
    command = [str(program), *row.arguments.split()]
    starts = math.ceil(row.starts * time_scale)
    rounds: list[dict[str, float]] = []
    peaks: dict[str, int] = {}
    for start in range(1, starts + 1):
        with ExitStack() as on_exit:
            processes = []
            for variant in random.sample(row.variants, len(row.variants)):
                processes.append(Process(variant, command, library))
                on_exit.callback(processes[-1].kill)
            warm_up(processes, library)
            rounds += (latest := take_rounds(processes, row.seconds * time_scale / starts))
            speed = statistics.median(times["alone"] / times["preloaded"] for times in latest)
            print(f"# {row.name}, start {start}: {speed:.3f}")
            if start == starts:
                peaks = finish_with_peaks(processes)
            else:
                for process in processes:
                    process.finish()

    print(f"{row.group}/rounds/{row.threads}: {len(rounds)}")
    for variant in row.variants:
        publish_median(f"{row.group}/{variant}/{row.threads}", [times[variant] for times in rounds])
    for variant in row.variants[1:]:
        speeds = [times["alone"] / times[variant] for times in rounds]
        publish_median(f"{row.group}/{variant}-speed/{row.threads}", speeds)
    for variant in row.variants:
        print(f"{row.group}/{variant}-peak-mib/{row.threads}: {peaks[variant] / 2**20:.0f}")
