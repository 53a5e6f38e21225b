"""The tables of the device memory page, by the names of their blocks."""

from collections.abc import Callable

from .figures import Figures, table
from .tables import by_threads, ratios, times

CONTENDERS = {"ours": "`MemoryPool`", "driver": "`cuMemAllocAsync`", "torch": "PyTorch"}
TRACES = {"kv": "Growing KV cache", "prefill": "Prefill", "random": "Random"}


def memory_pairs(f: Figures) -> str:
    rows = [times(f, label, "memory-pair", name) for name, label in CONTENDERS.items()]
    return by_threads("Allocate and free (ns)", rows)


def memory_loops(f: Figures) -> str:
    loops = {"step": "Step", "chain": "Chain", "hand-over": "Hand-over"}
    return by_threads("Time, against the same loop with no allocation", [
        ratios(f, f"{title}, {label}", f"memory-{loop}", f"{name}:alone")
        for loop, title in loops.items()
        for name, label in CONTENDERS.items()
    ])


def memory_traces(f: Figures) -> str:
    def row(name: str, label: str) -> list[str]:
        rooms = [f(f"memory-room-{trace}", name) for trace in TRACES]
        reserved = [f"{f(f'memory-reserved-{trace}', name):.2f}" for trace in TRACES]
        return [label, *reserved, f"{max(rooms):.1f}" if all(rooms) else "over 2"]

    contenders = CONTENDERS | {"torch-expandable": "PyTorch, expandable segments"}
    head = ["Memory, as a multiple of the peak in use", *TRACES.values(), "All three finish in"]
    return table(head, [row(name, label) for name, label in contenders.items()])


BLOCKS: dict[str, Callable[[Figures], str]] = {
    block.__name__.replace("_", "-"): block for block in (memory_pairs, memory_loops, memory_traces)
}
