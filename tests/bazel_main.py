"""Runs a test file under Bazel, which would otherwise only import it and pass."""

import os
import sys

import pytest

if __name__ == "__main__":
    os.environ["XDG_CACHE_HOME"] = os.environ["TEST_TMPDIR"]
    sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
