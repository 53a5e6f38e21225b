#!/usr/bin/env python3
"""Rewrites the tables of docs/performance.md, and docs/launches.svg, from the output of benches/run."""

import argparse
import re
import sys
from pathlib import Path

sys.dont_write_bytecode = True

from reporting.chart import chart
from reporting.figures import Figures
from reporting.tables import tables
from reporting.targets import targets

DOCS = Path(__file__).resolve().parent.parent / "docs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=argparse.FileType(encoding="utf-8"), help="what benches/run printed")
    parser.add_argument("--partial", action="store_true", help="print the tables of a partial run, and write nothing")
    options = parser.parse_args()

    figures = Figures(options.output.read())
    verdicts, drawing = targets(figures), chart(figures)
    blocks = verdicts | tables(figures)
    if options.partial:
        return print(*blocks.values(), sep="\n\n")
    if figures.missing:
        sys.exit(f"the run lacks {len(figures.missing)} figures, such as {figures.missing[0]}; "
                 "it needs a GPU and 16 cores, or --partial")

    page = DOCS / "performance.md"
    marked = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)
    text = marked.sub(lambda match: f"<!-- {match[1]} -->\n{blocks[match[1]]}\n<!-- end -->", page.read_text("utf-8"))
    page.write_text(text, "utf-8")
    (DOCS / "launches.svg").write_text(drawing, "utf-8")
    print(*verdicts.values(), sep="\n\n")


if __name__ == "__main__":
    main()
