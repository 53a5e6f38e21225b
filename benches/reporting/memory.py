"""The tables of the device memory page, by the names of their blocks."""

from collections.abc import Callable

from .figures import LAUNCH_THREADS, Figures, table
from .tables import by_threads, times

CONTENDERS = {"ours": "`MemoryPool`", "driver": "`cuMemAllocAsync`", "torch": "PyTorch"}
TRACES = {"generate": "Generate", "finetune": "Fine-tune", "resnet": "ResNet", "kv": "KV cache", "prefill": "Prefill", "random": "Random"}
REQUESTS = {4: "4 KiB", 128: "128 KiB", 2048: "2 MiB"}
CLIENTS = (1, 8, 64)


def memory_pairs(f: Figures) -> str:
    rows = [times(f, label, "memory-pair", name) for name, label in CONTENDERS.items()]
    rows.insert(1, times(f, "Random sizes, 100,000 holes", "memory-holes", "many"))
    return by_threads("Allocate and free (ns)", rows)


def memory_loops(f: Figures) -> str:
    def row(title: str, loop: str) -> list[str]:
        def cell(name: str) -> str:
            return ", ".join(f"{f(f'memory-{loop}', f'{name}:alone', threads):.2f}" for threads in LAUNCH_THREADS)

        return [title, *map(cell, CONTENDERS)]

    loops = {"Step": "step", "Step, 64 MiB": "large-step", "Chain": "chain", "Hand-over": "hand-over"}
    return table(["Against launching alone, on 1, 4 and 16 threads", *CONTENDERS.values()], [row(*loop) for loop in loops.items()])


def memory_server(f: Figures) -> str:
    def row(size: int, label: str) -> list[str]:
        threads = [f(f"memory-server-threads-{size}", "slices:slots", count) for count in CLIENTS]
        tasks = [f(f"memory-server-{count}-tasks-{size}", "slices:slots") for count in CLIENTS]
        return [label, *(", ".join(f"{value:.2f}" for value in values) for values in (threads, tasks))]

    return table(["A request, against slots", "1, 8, 64 threads", "1, 8, 64 tasks"], [row(*size) for size in REQUESTS.items()])


def memory_traces(f: Figures) -> str:
    contenders = CONTENDERS | {"torch-expandable": "PyTorch, expandable segments"}
    return table(["Most held, over the peak requested", *TRACES.values()], [
        [label, *(f"{f(f'memory-reserved-{trace}', name):.2f}" for trace in TRACES)]
        for name, label in contenders.items()
    ])


BLOCKS: dict[str, Callable[[Figures], str]] = {
    block.__name__.replace("_", "-"): block for block in (memory_pairs, memory_loops, memory_server, memory_traces)
}
