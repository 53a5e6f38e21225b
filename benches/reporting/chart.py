"""The README's chart: what a lease costs, and what a tracked launch costs."""

import html
import math
from collections.abc import Callable, Sequence

from .figures import ACQUIRE, LAUNCH_THREADS, OURS, Figures, multiple, number

LEFT, PANEL, ROW, LONGEST_BAR = 200, 235, 23, 165
LEASE_THREADS = (1, 16)
WIDTH = LEFT + PANEL * len(LAUNCH_THREADS)
BOLD = 'font-weight="bold"'
# A bar for more than this multiple of a launch is cut short, so that the others stay readable.
LONGEST_MULTIPLE = 2.5

# A label, whether it is ours, and a value for each thread count.
Row = tuple[str, bool, list[float]]


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{html.escape(content)}</text>'


def panels(top: int, title: str, thread_counts: Sequence[int], rows: list[Row],
           share: Callable[[float], float], show: Callable[[float], str]) -> list[str]:
    """A panel of bars for each thread count. `share` gives a value's part of the longest bar."""
    parts = [text(10, top + 22, title, f'{BOLD} font-size="13"')]
    for column, threads in enumerate(thread_counts):
        parts.append(text(LEFT + PANEL * column, top + 44, f"{threads} thread{'s' * (threads > 1)}", BOLD))
    for index, (label, is_ours, values) in enumerate(rows):
        y = top + 52 + ROW * index
        style, colour = (BOLD, "#1769aa") if is_ours else ("", "#b4b9bf")
        parts.append(text(LEFT - 10, y + 13, label, f'text-anchor="end" {style}'))
        for column, value in enumerate(values):
            x, length = LEFT + PANEL * column, min(share(value), 1) * LONGEST_BAR
            parts.append(f'<rect x="{x}" y="{y}" width="{length:.0f}" height="17" fill="{colour}"/>')
            if share(value) > 1:
                parts.append(f'<path d="M{x + length - 22:.0f} {y + 18}l8 -19" stroke="#fff" stroke-width="5"/>')
            parts.append(text(x + length + 5, y + 13, show(value), style))
    return parts


def chart(f: Figures) -> str:
    def lease(label: str, name: str) -> Row:
        return label, name == OURS, [f(ACQUIRE, name, threads) for threads in LEASE_THREADS]

    def launch(label: str, is_ours: bool, group: str, name: str) -> Row:
        return label, is_ours, [f(group, f"{name}:alone", threads) for threads in LAUNCH_THREADS]

    leases = [
        lease(OURS, OURS),
        lease("crossbeam ArrayQueue", "array-queue"),
        lease("Mutex pool", "mutex-vec"),
        lease("Fresh events", "fresh"),
    ]
    launches = [
        launch("Lazy marks", True, "cheap", "lazy-poll"),
        launch("Our pooled events", True, "costly", "pool-poll"),
        launch("Mutex pool", False, "costly", "mutex-poll"),
        launch("Fresh events", False, "costly", "fresh-poll"),
    ]
    second = 62 + ROW * len(leases)
    height = second + 62 + ROW * len(launches)
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        *panels(0, "Acquire + release: ns for each thread (log scale, less is better)",
                LEASE_THREADS, leases, lambda time: math.log10(time) / 4.8, number),
        *panels(second, "A tracked launch, polling the oldest after each: time against launching alone (less is better)",
                LAUNCH_THREADS, launches, lambda time: time / LONGEST_MULTIPLE, multiple),
        "</svg>",
        "",
    ])
