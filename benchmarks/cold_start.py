"""The README's command against another checkout's: python -m benchmarks.cold_start CHECKOUT FOLDER

Each checkout gets the same Muon-like file and an empty cache. It needs two idle cores. The runs
stay in FOLDER, which must be new.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_FLAGS = "--against=reference", "--experiment_dir=first"
_RUN = "run", "--submission=my_optimizer.py", "--suite=mini", *_FLAGS


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    worker_gb: float  # the most that any one of its child processes held
    output: str


class Checkout:
    """Runs Python on one checkout, in a folder with a cache of its own."""

    def __init__(self, root: Path, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder.resolve()
        self._environment = os.environ | {"PYTHONPATH": str(root.resolve())}
        self._environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def command(self, *arguments: str, cache: str = "cache") -> Usage:
        return self.python("-m", "algoperf_like", *arguments, cache=cache)

    def python(self, *arguments: str, cache: str = "cache") -> Usage:
        environment = self._environment | {"XDG_CACHE_HOME": str(self.folder / cache)}
        began, cpu_s, peak = time.perf_counter(), _children_s(), 0
        output, log = self.folder / "output.txt", self.folder / "log.txt"
        with output.open("w") as out, log.open("a") as errors:
            command = [sys.executable, "-P", *arguments]
            process = psutil.Popen(
                command, cwd=self.folder, env=environment, stdout=out, stderr=errors
            )
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max([peak, *(child.memory_info().rss for child in process.children())])
                with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                    process.wait(0.5)
        if process.returncode:
            raise SystemExit(f"error: {' '.join(arguments)} failed. See {log}")
        wall_s = time.perf_counter() - began
        return Usage(wall_s, _children_s() - cpu_s, peak / 1e9, output.read_text())

    def speedup(self) -> float:
        board = json.loads(self.command("score", *_FLAGS, "--format=json").output)
        if board["clock"] != "time":
            raise SystemExit(f"error: other load kept {self.folder} from being scored in seconds")
        return float(board["submissions"]["my_optimizer"]["speedup"])


def _children_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def figures(checkout: Checkout, source: str) -> Iterator[tuple[str, float]]:
    (checkout.folder / "my_optimizer.py").write_text(source)
    run = checkout.command(*_RUN)
    (checkout.folder / "verdict.txt").write_text(run.output)
    yield "The README's command, cold: seconds", run.wall_s
    yield "Its largest worker: GB", run.worker_gb
    yield "Its speed-up over AdamW in seconds", checkout.speedup()
    yield "The same command again: CPU seconds", checkout.command(*_RUN).cpu_s
    yield "`score`: CPU seconds", checkout.command("score", *_FLAGS).cpu_s
    yield "`report`: CPU seconds", checkout.command("report", *_FLAGS).cpu_s
    short = checkout.python(str(Path(__file__).with_name("short_trials.py")))
    yield "Short trials: wall time over steps and one evaluation", float(short.output)
    dry = checkout.command(*_RUN[:-1], "--experiment_dir=none", "--dry_run", cache="empty")
    yield "`--dry_run`, cold: CPU seconds", dry.cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    ours = Checkout(Path(__file__).parent.parent, given.folder / "ours")
    theirs = Checkout(given.checkout, given.folder / "theirs")
    theirs.command("new", "--based_on=muon")
    source = (theirs.folder / "my_optimizer.py").read_text() + "search_space = wide_search_space\n"
    found = {}
    for title, value in figures(ours, source):
        print(f"{title}: {value:.3g}", file=sys.stderr, flush=True)
        found[title] = value
    print("| Figure | This checkout | The other | Ratio |\n|---|---|---|---|")
    for title, other in figures(theirs, source):
        own = found[title]
        print(f"| {title} | {own:.3g} | {other:.3g} | {own / other:.2f} |", flush=True)
    ours.command(*_RUN, "--price_all")
    print(f"\nWith every rival's step measured, our speed-up is {ours.speedup():.3g}.")


if __name__ == "__main__":
    main()
