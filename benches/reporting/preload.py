"""The tables of the drop-in's page, and its block in the README, by their names."""

from collections.abc import Callable, Sequence

from .figures import MODEL_THREADS, Figures, multiple, number, ratio, table
from .tables import by_threads

SMOLLM = "SmolLM2-135M, `Device::new_cuda`"
SMOLLM_STREAM = "SmolLM2-135M, `new_cuda_with_stream`"
MISTRAL = "Mistral-7B, a prompt of 1,024 tokens"


def peaks(f: Figures, group: str, threads: int) -> list[str]:
    return [f"{f(group, f'{variant}-peak-mib', threads):,.0f}" for variant in ("alone", "preloaded")]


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


BLOCKS: dict[str, Callable[[Figures], str]] = {
    block.__name__.replace("_", "-"): block for block in (model, steps, model_in_brief)
}
