#!/usr/bin/env python3
"""Writes one benchmark run into docs/performance.md and docs/pools.svg.

usage: benches/report.py [RESULTS]    (the default is target/criterion)
"""

import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
THREADS = (1, 2, 4, 16)
LAUNCH_THREADS = (1, 4, 16)
OURS = "gpu-event-pool"
PEERS = {
    "sharded-slab": "sharded-slab",
    "lockfree-object-pool": "lockfree-object-pool",
    "array-queue": "crossbeam ArrayQueue",
    "opool": "opool",
    "mutex-vec": "Mutex<Vec>",
}
POOLS = {OURS: OURS, **PEERS, "cudarc-new-event": "cudarc new_event (no pool)"}
PATTERNS = {"drop": "Drop at once", "window": "Window of 64", "hand-off": "Hand-off"}
LOOPS = {
    "pool-record": "Our pool; no polling",
    "mutex-record": "Mutex pool; no polling",
    "timeline": "Our timeline; one wait in 32, all marks checked",
    "ring": "Private ring of raw events; one wait in 32",
    "pool-polling": "Our pool; poll after each launch",
    "mutex-polling": "Mutex pool; poll after each launch",
    "fresh-polling": "Fresh events; poll after each launch",
}
LATENCIES = {
    "clock": "Reading the clock alone",
    "warm": "Acquire + release, warm",
    "mutex-vec": "The same on a mutex pool",
    "growing": "Acquire, growing to 200,000",
}

Figures = dict[tuple[str, str, int], float]


def load(folder: Path) -> Figures:
    figures: Figures = {}
    for cell in folder.glob("*/*/[0-9]*"):
        key = (cell.parts[-3], cell.parts[-2], int(cell.name))
        if (cell / "figure").exists():
            figures[key] = float((cell / "figure").read_text())
        elif (cell / "new").exists():
            estimates = json.loads((cell / "new/estimates.json").read_text())
            figures[key] = estimates["median"]["point_estimate"]
    return figures


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def table(head: Sequence[object], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(head) - text_columns)
    lines = [f"| {' | '.join(map(str, row))} |" for row in [head, rule, *rows]]
    return "\n".join(lines).replace("Mutex<Vec>", "`Mutex<Vec>`")


def bars(f: Figures) -> str:
    def against_peers(pattern: str, threads: int) -> float:
        return f[pattern, OURS, threads] / min(f[pattern, peer, threads] for peer in PEERS)

    def ratios(group: str, top: str, bottom: str, threads: Iterable[int]) -> list[float]:
        return [f[group, top, count] / f[group, bottom, count] for count in threads]

    def scaling(group: str, name: str) -> float:
        return f[group, name, 16] / f[group, name, 1]

    # Each row: the measure, its cells, the limit and the unit. The worst cell counts.
    rows: list[tuple[str, list[float], float, str]] = [
        ("Drop, against the best peer", [against_peers("drop", t) for t in THREADS], 0.5, "x"),
        ("Window, against the best peer", [against_peers("window", t) for t in THREADS], 0.5, "x"),
        ("Hand-off, 4 and 16 threads, against the best peer",
         [against_peers("hand-off", t) for t in (4, 16)], 0.5, "x"),
        ("Hand-off, one pair, against the best peer", [against_peers("hand-off", 2)], 2, "x"),
        ("16 threads against 1 (drop, window)", [scaling(p, OURS) for p in ("drop", "window")], 2, "x"),
        ("Four pools in turn against one (drop, window)",
         ratios("in-turn", "four", "one", THREADS) + ratios("window", "four", OURS, THREADS), 2, "x"),
        ("Launch + `record` against launch, 1 thread", ratios("launch", "pool-record", "alone", [1]), 1.2, "x"),
        ("The same, 4 and 16 threads", ratios("launch", "pool-record", "alone", [4, 16]), 1.1, "x"),
        ("Launch + `mark` against launch, 1 thread", ratios("launch", "timeline", "alone", [1]), 1.2, "x"),
        ("The same, 4 and 16 threads", ratios("launch", "timeline", "alone", [4, 16]), 1.15, "x"),
        ("A passed mark's `is_complete` against `cuEventQuery`",
         ratios("query", "mark", "driver", THREADS), 0.05, "x"),
        ("Time per launch with a callback, against `cuLaunchHostFunc`",
         ratios("callback-rate", "reactor", "host-func", [1]), 0.25, "x"),
        ("Launch to callback, against `cuLaunchHostFunc`",
         ratios("callback-latency", "reactor", "host-func", [1]), 0.7, "x"),
        ("Reactor CPU, idle", [f["reactor-cpu", "idle", 0]], 0, "%"),
        ("Reactor CPU, 100,000 stuck fences", [f["reactor-cpu", n, 100_000] for n in ("host", "cuda")], 2, "%"),
        ("`Pools` lookup, 16 threads against 1", [scaling("lookup", "pools")], 2, "x"),
        ("Our memory for each CUDA event", [f["growth", "bytes", 10**n] for n in (4, 5, 6)], 128, " B"),
    ]
    return table(
        ["Measure", "Target", "Worst case", "Met"],
        (
            [name, f"{limit}{unit}", f"{max(cells):.3g}{unit}", "yes" if max(cells) <= limit else "**no**"]
            for name, cells, limit, unit in rows
        ),
    )


def tables(f: Figures) -> dict[str, str]:
    def by_threads(title: str, rows: Iterable[tuple[str, str, str]]) -> str:
        cells = ([label, *(number(f[group, name, t]) for t in THREADS)] for label, group, name in rows)
        return table([title, "1 thread", *THREADS[1:]], cells)

    alone = {t: f["launch", "alone", t] for t in LAUNCH_THREADS}
    sizes = (10**4, 10**5, 10**6)
    return {
        "bars": bars(f),
        "pools": "\n\n".join(
            by_threads(title, ((label, pattern, name) for name, label in POOLS.items()))
            for pattern, title in PATTERNS.items()
        ),
        "calls": by_threads("Call", [
            ("Acquire + release, one pool", "in-turn", "one"),
            ("Acquire + release, four pools in turn", "in-turn", "four"),
            ("The same, with a window of 64", "window", "four"),
            ("Acquire + release through `cuda::Pools`", "lookup", "pools"),
            ("`is_complete` on a passed mark", "query", "mark"),
            ("`cuEventQuery` on one complete event", "query", "driver"),
        ]),
        "loops": table(["Loop", "1 thread", *LAUNCH_THREADS[1:]], [
            ["Launching alone (ns)", *map(number, alone.values())],
            *([label, *(f"{f['launch', name, t] / alone[t]:.2f}x" for t in alone)] for name, label in LOOPS.items()),
        ]),
        "callbacks": table(["Callback by", "Launches a second", "Launch to callback (µs)"], (
            [label, number(1e9 / f["callback-rate", name, 1]), number(f["callback-latency", name, 1] / 1e3)]
            for name, label in {"reactor": "`Reactor`", "host-func": "`cuLaunchHostFunc`"}.items()
        )),
        "latency": table(["Call", "Threads", "p50", "p99", "p99.9"], (
            [label, str(t), *(f"{f[quantile, name, t]:,.0f}" for quantile in ("p50", "p99", "p99.9"))]
            for name, label in LATENCIES.items() for t in (1, 16)
        )),
        "growth": table(["Growth to", *(f"{size:,}" for size in sizes)], (
            [label, *(number(f["growth", name, size]) for size in sizes)]
            for name, label in {"time": "ns for each event", "bytes": "Our bytes for each event"}.items()
        )),
    }


def chart(f: Figures) -> str:
    """A panel of bars for each case, on one logarithmic scale."""
    left, panel, row, top, decades = 195, 245, 24, 62, 4.5
    cases = [("drop", 1, "1 thread"), ("drop", 16, "16 threads"), ("hand-off", 16, "16 threads, hand-off")]
    width, height = left + panel * len(cases), top + row * len(POOLS) + 10

    def text(x: float, y: float, content: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y}" {style}>{content.replace("<", "&lt;")}</text>'

    bold = 'font-weight="bold"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        text(10, 22, "Acquire + release, in ns for each thread (log scale; shorter is faster)", bold),
    ]
    parts += [text(left + panel * column, top - 10, title, bold) for column, (*_, title) in enumerate(cases)]
    for index, (name, label) in enumerate(POOLS.items()):
        y = top + row * index
        style, colour = (bold, "#1769aa") if name == OURS else ("", "#b4b9bf")
        parts.append(text(left - 10, y + 13, label, f'text-anchor="end" {style}'))
        for column, (pattern, threads, _) in enumerate(cases):
            x, value = left + panel * column, f[pattern, name, threads]
            length = math.log10(value) / decades * (panel - 55)
            parts.append(f'<rect x="{x}" y="{y}" width="{length:.0f}" height="17" fill="{colour}"/>')
            parts.append(text(x + length + 5, y + 13, number(value), style))
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "target/criterion"
    figures = load(folder)
    try:
        sections, drawing = tables(figures), chart(figures)
    except KeyError as missing:
        sys.exit(f"{folder} lacks {missing}; run `cargo bench` on a machine with a GPU and 16 cores")
    page = ROOT / "docs/performance.md"
    marked = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    old = page.read_text(encoding="utf-8")
    new = marked.sub(lambda match: f"<!-- {match[1]} -->\n{sections[match[1]]}\n<!-- end -->", old)
    page.write_text(new, encoding="utf-8")
    (ROOT / "docs/pools.svg").write_text(drawing, encoding="utf-8")
    print(sections["bars"])


if __name__ == "__main__":
    main()
