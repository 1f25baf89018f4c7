"""`python -m algoperf_like` is the same as `algoperf-like`."""

import sys

from algoperf_like._core.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
