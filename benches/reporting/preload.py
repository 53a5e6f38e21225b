"""The figures of the drop-in's page, and its block in the README, by the names of their blocks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .figures import MODEL_THREADS, Figures, multiple
from .tables import by_threads


class Row(NamedTuple):
    label: str
    group: str
    threads: Sequence[int] = MODEL_THREADS
    variant: str = "preloaded"


SMOLLM = Row("candle, SmolLM2-135M", "smollm")
SMOLLM_STREAM = Row("The same with `new_cuda_with_stream`", "smollm-stream")
THRUST = Row("Thrust with temporaries", "thrust", [1])
FRAME = Row("A frame: `cudaMalloc`, copies, kernels, timing events", "frame")
REQUEST = Row("A request: own stream, events, pinned buffer", "request")
PYTORCH = Row("PyTorch decoding", "pytorch", [1])


def speeds(f: Figures, title: str, rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        return [multiple(f(row.group, f"{row.variant}-speed", t)) if t in row.threads else "" for t in MODEL_THREADS]

    return by_threads(title, [[row.label, *cells(row)] for row in rows], MODEL_THREADS)


def drop_in(f: Figures) -> str:
    return speeds(f, "Speed", [
        SMOLLM,
        SMOLLM_STREAM,
        Row("That with `disable_event_tracking` instead", "smollm-stream", variant="untracked"),
        Row("candle, Mistral-7B", "mistral", [1]),
        THRUST,
        FRAME,
        Row("The same with `cudaMallocHost`", "pinned-frame"),
        REQUEST,
        Row("CuPy, pool off", "cupy", [1]),
        Row("Numba, pinned arrays", "numba", [1]),
        PYTORCH,
        Row("Only streams", "streams"),
        Row("A stream per request", "stream-each"),
        Row("A thread per request", "thread-each"),
        Row("Frees on another thread", "hand-off"),
        Row("Bursts of 20,000 events", "bursts"),
        Row("100,000 live events", "live"),
        Row("Small `cudaMalloc` blocks", "small"),
        Row("512 of those at once", "many-small"),
        Row("`cudaMalloc`, no size twice on a thread", "new-sizes"),
        Row("`cudaMallocAsync`, likewise", "new-ordered-sizes"),
        Row("Graph replay", "graph", [1]),
        Row("Only launches", "launch"),
        Row("Control: no library", "launch", variant="control"),
    ])


def model_in_brief(f: Figures) -> str:
    title = "Speed with the drop-in, against the same program alone"
    return speeds(f, title, [SMOLLM, SMOLLM_STREAM, THRUST, FRAME, REQUEST, PYTORCH])


BLOCKS: dict[str, Callable[[Figures], str]] = {
    block.__name__.replace("_", "-"): block for block in (drop_in, model_in_brief)
}
