"""Progress of work that may take hours."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """A bar on standard error. Quick work shows none, and a log file gets a line a minute."""
    pause = 0.5 if sys.stderr.isatty() else 60.0
    return tqdm(items, description, delay=pause, mininterval=pause, maxinterval=pause, **options)


def say(line: str) -> None:
    """A line on standard error, over any bar. `tqdm.write` would reveal those not yet shown."""
    print(f"\r\033[K{line}" if sys.stderr.isatty() else line, file=sys.stderr)
