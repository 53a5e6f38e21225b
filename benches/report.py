#!/usr/bin/env python3
"""Rewrites the figures in the README and the docs, and the chart, from the output of benches/run.

A figure's place is a block between `<!-- NAME -->` and `<!-- end -->`, and `reporting` defines the names.
"""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path

sys.dont_write_bytecode = True

from reporting.chart import chart
from reporting.figures import Figures
from reporting.tables import BLOCKS

ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "docs/launches.svg"
MARKED = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="+", type=argparse.FileType(encoding="utf-8"), help="what benches/run printed")
    parser.add_argument("--partial", action="store_true", help="write what the run has figures for, and leave the rest")
    options = parser.parse_args()
    output = "\n".join(file.read() for file in options.output)
    gaps: list[str] = []

    def render(name: str, draw: Callable[[Figures], str]) -> str | None:
        figures = Figures(output)
        text = draw(figures)
        if figures.missing:
            gaps.append(f"{name}: the run lacks {figures.missing[0]}")
        return None if figures.missing else text

    def refill(block: re.Match[str]) -> str:
        name = block[1]
        if name not in BLOCKS:
            sys.exit(f"a page has a block called {name}, but there are only {', '.join(BLOCKS)}")
        text = render(name, BLOCKS[name])
        return f"<!-- {name} -->\n{text}\n<!-- end -->" if text else block[0]

    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    texts = {page: MARKED.sub(refill, page.read_text("utf-8")) for page in pages}
    if drawing := render(CHART.name, chart):
        texts[CHART] = drawing
    print(*gaps, sep="\n", end="\n" if gaps else "", file=sys.stderr)
    if gaps and not options.partial:
        sys.exit("nothing was written: a whole run needs a GPU and 16 cores, or else use --partial")
    for path, text in texts.items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
