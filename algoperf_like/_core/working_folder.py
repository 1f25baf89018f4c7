"""Keeps Python from importing the files of an experiment that it was started in.

`python -m`, `python -c` and notebooks look for every module in the working folder first, and an
experiment may be a stranger's. This file imports only what Python has loaded before that.
"""

# ruff: noqa: PTH110, PTH118, PTH120 - pathlib is not among them
import os
import sys


def distrust_experiment() -> None:
    """Takes the working folder off the path if it lies in an experiment, in child processes too."""
    here = folder = os.path.realpath(".") if os.access(".", os.R_OK) else os.sep
    while not any(os.path.exists(f"{folder}/{n}.json") for n in ("experiment", "ablation")):
        if folder == (folder := os.path.dirname(folder)):
            return
    if os.path.realpath(__file__).startswith(os.path.join(here, "algoperf_like", "")):
        return  # a checkout, which workers find only there
    sys.path[:] = [place for place in sys.path if os.path.realpath(place) != here]
    os.environ["PYTHONSAFEPATH"] = "1"
