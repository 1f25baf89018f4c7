"""Puts an experiment into one small file, and lists what went in: its records, and the submissions'
and workloads' own files. `score`, `report`, `verify` and --against take that file in place of a
folder.

example:
  algoperf-like pack --experiment_dir=runs/first --output=warmup.tar.xz
"""

import inspect

from algoperf_like._core.config import PackConfig


def main(flags: PackConfig) -> int:
    from algoperf_like._core.commands.pack import pack

    print(inspect.unwrap(pack)(flags))
    return 0
