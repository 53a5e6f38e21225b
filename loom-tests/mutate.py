#!/usr/bin/env python3
"""Weakens each ordering and fence of the lock-free core in turn, and checks that loom notices.

It works on a temporary copy of the tree. All mutants are compiled into one test binary, and an
environment variable switches one of them on. So a compile error stops the script and kills nothing.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent

# Each group of sources, with the prefixes of the models likeliest to kill its mutants.
CORE: dict[str, list[str]] = {
    "src/free_list/magazine/*.rs": ["parts::ring", "stealing"],
    "src/free_list/shelf.rs": ["parts::shelving"],
    "src/free_list/table.rs": ["parts::segments"],
    "src/free_list/close.rs": ["teardown"],
    "src/free_list/active.rs": ["teardown", "sandbox"],
    "src/free_list/gather.rs": ["batches", "waiting"],
    "src/free_list/*.rs": ["exhaustion", "trim", "stealing"],
    "src/pool/slot.rs": ["completion"],
    "src/pool/parking.rs": ["parking"],
    "src/completion/fn_fence.rs": ["fn_fence"],
    "src/completion/reactor/inbox.rs": ["reactor"],
    "src/completion/timeline/*.rs": ["timeline"],
}

WEAKER: dict[str, list[str]] = {
    "Acquire": ["Relaxed"],
    "Release": ["Relaxed"],
    "AcqRel": ["Acquire", "Release"],
    "SeqCst": ["AcqRel"],
}

# Comments and imports come first, so that a match inside them is skipped whole.
TOKEN = re.compile(
    r"//.*|\buse [^;]*;"
    r"|\bfn (?P<function>\w+)"
    r"|(?:\b\w+::)*\b(?P<ordering>Acquire|Release|AcqRel|SeqCst)\b"
    r"|[\w.]+\.(?P<fence>light|full|heavy)\(\)"
    r"|\b(?P<bare_fence>(?:compiler_)?fence)\("
)

SWITCH = """
fn is_mutant(number: usize) -> bool {
    static CHOSEN: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("LOOM_MUTANT").ok()?.parse().ok());
    *CHOSEN == Some(number)
}
"""

# A model hangs once it takes this many times as long as it did unmutated, plus the grace.
HANG_FACTOR = 20
HANG_GRACE_SECONDS = 60


@dataclass(frozen=True)
class Mutant:
    number: int
    # Holds no line number, so that a written reason outlives edits elsewhere in the file.
    name: str
    likely_models: tuple[str, ...]


class Mutator:
    """Rewrites sources so that each mutant can be switched on at run time."""

    def __init__(self) -> None:
        self.mutants: list[Mutant] = []
        self.uses: Counter[str] = Counter()

    def add(self, name: str, likely_models: list[str]) -> str:
        """Returns the Rust condition under which the new mutant applies."""
        self.uses[name] += 1
        if self.uses[name] > 1:
            name += f" #{self.uses[name]}"
        self.mutants.append(Mutant(len(self.mutants), name, tuple(likely_models)))
        return f"crate::is_mutant({len(self.mutants) - 1})"

    def rewrite(self, source: str, file: str, likely_models: list[str]) -> str:
        function = ""

        def replace(match: re.Match[str]) -> str:
            nonlocal function
            function = match["function"] or function
            site = f"{file} {function}"
            if match["bare_fence"]:
                sys.exit(f"{site} has a bare fence; use sync::AsymmetricBarrier or teach this script")
            if fence := match["fence"]:
                condition = self.add(f"{site}: {fence} fence removed", likely_models)
                # A heavy fence that is removed still claims to have worked.
                instead = "true" if fence == "heavy" else ""
                return f"(if {condition} {{ {instead} }} else {{ {match[0]} }})"
            if ordering := match["ordering"]:
                choice = ""
                for weaker in WEAKER[ordering]:
                    condition = self.add(f"{site}: {ordering} to {weaker}", likely_models)
                    choice += f"if {condition} {{ crate::sync::Ordering::{weaker} }} else "
                return f"{choice}{{ {match[0]} }}"
            return match[0]

        return TOKEN.sub(replace, source)


def core_files(tree: Path) -> Iterator[tuple[Path, list[str]]]:
    seen: set[Path] = set()
    for pattern, likely_models in CORE.items():
        paths = sorted(tree.glob(pattern))
        if not paths:
            sys.exit(f"nothing matches {pattern}; update CORE in this script")
        yield from ((path, likely_models) for path in paths if path not in seen)
        seen.update(paths)


def plant_mutants(tree: Path) -> list[Mutant]:
    mutator = Mutator()
    for path, likely_models in core_files(tree):
        file = path.relative_to(tree / "src").as_posix()
        path.write_text(mutator.rewrite(path.read_text(), file, likely_models))
    with (tree / "loom-tests/src/lib.rs").open("a") as lib:
        lib.write(SWITCH)
    return mutator.mutants


def build(tree: Path) -> Path:
    # Never the caller's target directory, where a mutated binary could pass for a fresh one.
    command = ["cargo", "test", "-p", "loom-tests", "--lib", "--no-run"]
    command += ["--target-dir", str(tree / "target"), "--message-format=json-render-diagnostics"]
    result = subprocess.run(command, cwd=tree, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit("the mutated tree does not compile, so no mutant was judged")
    messages = map(json.loads, result.stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def list_models(binary: Path) -> list[str]:
    listing = subprocess.run([binary, "--list"], capture_output=True, text=True, check=True)
    return re.findall(r"^models::(\S+): test$", listing.stdout, re.MULTILINE)


def passes(binary: Path, model: str, mutant: Mutant | None, timeout: float | None) -> bool:
    """A failed assertion, an abort and a hang all count as not passing."""
    environment = {**os.environ, "LOOM_MUTANT": str(mutant.number) if mutant else ""}
    command = [str(binary), "--include-ignored", "--exact", f"models::{model}"]
    try:
        result = subprocess.run(
            command, env=environment, capture_output=True, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        return False
    return result.returncode == 0


def time_unmutated(binary: Path, model: str) -> float:
    start = time.monotonic()
    if not passes(binary, model, None, None):
        sys.exit(f"{model} fails with no mutant, so no mutant was judged")
    return time.monotonic() - start


def find_killer(binary: Path, mutant: Mutant, seconds: dict[str, float]) -> str | None:
    def promise(model: str) -> tuple[bool, float]:
        return not model.startswith(mutant.likely_models), seconds[model]

    for model in sorted(seconds, key=promise):
        if not passes(binary, model, mutant, seconds[model] * HANG_FACTOR + HANG_GRACE_SECONDS):
            return model
    return None


def judge(binary: Path, mutants: list[Mutant], reasons: dict[str, str], jobs: int) -> bool:
    models = list_models(binary)
    verdicts: Counter[str] = Counter()
    with ThreadPoolExecutor(jobs) as workers:
        seconds = dict(zip(models, workers.map(lambda m: time_unmutated(binary, m), models)))
        killers = workers.map(lambda mutant: find_killer(binary, mutant, seconds), mutants)
        for mutant, killer in zip(mutants, killers):
            if mutant.name in reasons:
                verdict = "NEEDLESSLY EXCUSED" if killer else "excused"
            else:
                verdict = "killed" if killer else "SURVIVED"
            verdicts[verdict] += 1
            print(f"{verdict:8} {mutant.name}" + (f"  by {killer}" if killer else ""), flush=True)
    print(f"{len(mutants)} mutants:", ", ".join(f"{n} {name}" for name, n in verdicts.items()))
    return verdicts.keys() <= {"killed", "excused"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="only mutants whose name holds this")
    parser.add_argument("--list", action="store_true", help="name the mutants and stop")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="models run at once")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    reasons: dict[str, str] = tomllib.loads((HERE / "survivors.toml").read_text())

    with tempfile.TemporaryDirectory(prefix="loom-mutants-") as directory:
        tree = Path(directory) / "tree"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".git", "target"))
        mutants = plant_mutants(tree)
        if unknown := reasons.keys() - {mutant.name for mutant in mutants}:
            sys.exit(f"survivors.toml names mutants that do not exist: {sorted(unknown)}")
        if blank := [name for name, reason in reasons.items() if not reason.strip()]:
            sys.exit(f"survivors.toml gives no reason for: {blank}")
        mutants = [mutant for mutant in mutants if arguments.filter in mutant.name]
        if not mutants:
            sys.exit(f"no mutant's name holds {arguments.filter!r}; see --list")
        if arguments.list:
            print("\n".join(mutant.name for mutant in mutants))
            return 0
        return 0 if judge(build(tree), mutants, reasons, arguments.jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
