"""`python -m algoperf_like` is the same as `algoperf-like`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # `-m` puts the working directory first, where a user's tuning.py would hide ours.
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from algoperf_like.cli.main import main

    sys.exit(main())
