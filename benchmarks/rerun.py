"""Baselines on a new seed, against their own entries: python -m benchmarks.rerun FOLDER

They differ by luck alone, so a verdict of faster or slower is false. The same command resumes.
"""

import argparse
import json
from pathlib import Path

from benchmarks.command import call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("baselines", nargs="*", default=["nadamw", "muon", "schedule_free_adamw"])
    parser.add_argument("--against", default="reference")
    parser.add_argument("--rng_seed", type=int, default=1)
    given, run_flags = parser.parse_known_args()
    folder, names = f"--experiment_dir={given.folder}", given.baselines
    flags = [f"--submission={','.join(names)}", "--suite=mini", f"--rng_seed={given.rng_seed}"]
    call("run", *flags, "--clock=steps", "--nokeep_weights", folder, *run_flags)
    _, text = call("score", folder, f"--against={given.against}", "--format=json")
    pairs = {frozenset((c["submission"], c["rival"])): c for c in json.loads(text)["comparisons"]}
    print("| Ahead | Behind | Speed-up | 90% interval | Verdict |\n| --- | --- | --- | --- | --- |")
    different = 0
    for name in names:
        if not (pair := pairs.get(frozenset((name, f"{name}_reference")))):
            raise SystemExit(f"the reference has no entry for {name}")
        speedup = f"{pair['speedup']:.2f}x" if pair["speedup"] else "none"
        interval = "-".join(f"{end:.2f}" for end in pair["interval"] or ()) or "none"
        cells = pair["submission"], pair["rival"], speedup, interval, pair["verdict"]
        print(f"| {' | '.join(cells)} |")
        different += pair["verdict"] in ("faster", "slower")
    print(f"\n{different} of {len(names)} are called different from their own entries.")


if __name__ == "__main__":
    main()
