#!/usr/bin/env python3
"""Rewrites the figures in the README and the docs, and the chart, from the benchmarks' output.

A figure's place is a block between `<!-- NAME -->` and `<!-- end -->`, and `reporting` defines the names.
"""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

sys.dont_write_bytecode = True

from reporting import memory, preload, tables
from reporting.chart import chart
from reporting.figures import Figures

BLOCKS = tables.BLOCKS | memory.BLOCKS | preload.BLOCKS
ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "docs/launches.svg"
MARKED = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)


class Rewrite(NamedTuple):
    """A file's new text, how many of its blocks were filled, and what the others lack."""

    text: str
    filled: int
    gaps: list[str]


def render(draw: Callable[[Figures], str], output: str) -> Rewrite:
    figures = Figures(output)
    text = draw(figures)
    # A block with no figure in this run belongs to another.
    return Rewrite(text, filled=int(not figures.missing), gaps=figures.missing[:1] if figures.found else [])


def refill(page: Path, output: str) -> Rewrite:
    text, filled, gaps, untouched = page.read_text("utf-8"), 0, [], []
    for block in MARKED.finditer(text):
        name = block[1]
        if name not in BLOCKS:
            sys.exit(f"{page} has a block called {name}, but there are only {', '.join(BLOCKS)}")
        new = render(BLOCKS[name], output)
        if new.filled:
            text = text.replace(block[0], f"<!-- {name} -->\n{new.text}\n<!-- end -->")
        elif not new.gaps:
            untouched.append(name)
        filled += new.filled
        gaps += new.gaps
    if filled and untouched:
        print(f"{page.name} keeps its {', '.join(untouched)}, for which this run has no figures", file=sys.stderr)
    return Rewrite(text, filled, gaps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="+", type=argparse.FileType(encoding="utf-8"), help="what the benchmarks printed")
    parser.add_argument("--partial", action="store_true", help="rewrite a page even if the run lacks some of its figures")
    options = parser.parse_args()
    output = "\n".join(file.read() for file in options.output)

    rewrites = {page: refill(page, output) for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
    rewrites[CHART] = render(chart, output)
    gaps = [f"{path.name} needs {gap}" for path, rewrite in rewrites.items() for gap in rewrite.gaps]
    rewrites = {path: rewrite for path, rewrite in rewrites.items() if rewrite.filled}
    for gap in gaps:
        print(gap, file=sys.stderr)
    if not rewrites or (gaps and not options.partial):
        sys.exit("nothing was written: a whole run needs a GPU and 16 cores, and part of one needs --partial")
    for path, rewrite in rewrites.items():
        path.write_text(rewrite.text, "utf-8")
        print(f"wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
