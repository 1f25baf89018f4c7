"""Submissions that are objects: when two count as the same, and what is refused."""

import os
import subprocess
import sys
import textwrap
import threading
from types import SimpleNamespace

import pytest

from algoperf_like import InputError
from algoperf_like._core.contracts.objects import source_of

CELLS = """
import dataclasses, functools, typing
import numpy as np

DECAY = 0.9
TABLE = np.arange(3)
unrelated = 1

T = typing.TypeVar("T")

class State(typing.NamedTuple):
    count: int = 0
    inner: T = None

@dataclasses.dataclass
class Knobs:
    scale: float = 2.0

def power(x, n=2):
    return 1 if n == 0 else x * power(x, n - 1)

def scaled(factor):
    return lambda x: factor * x

halve = scaled(0.5)
thrice = functools.partial(power, n=3)

class mine:
    search_space = {"rate": {"feasible_points": [0.1]}}

    @staticmethod
    def optimizer(hparams, workload):
        def inner():
            return DECAY * Knobs().scale * TABLE.sum() + hparams.unrelated
        return State(), halve(power(inner())), thrice(2), workload in {"a", "b", "c", "d"}
"""


def source_in(cells, file="<cell 1>"):
    namespace = {"__name__": "__main__"}
    exec(compile(cells, file, "exec"), namespace)
    return source_of(namespace["mine"])


def hash_of(*cells):
    return source_in(*cells).hash


def test_running_the_cells_again_changes_nothing():
    again = "\n\n# moved down\n" + CELLS.replace("unrelated = 1", "unrelated = 2")
    assert hash_of(again, "<cell 7>") == hash_of(CELLS)


def test_a_new_interpreter_gets_the_same_hash():
    program = f"{CELLS}\nfrom {source_of.__module__} import source_of\nprint(source_of(mine).hash)"
    hashes = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(hashes) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("DECAY = 0.9", "DECAY = 0.8"),
        ("arange(3)", "arange(4)"),
        ("count: int = 0", "count: int = 1"),
        ("float = 2.0", "float = 3.0"),
        ("n=2", "n=1"),
        ("n=3", "n=4"),
        ("x * power", "x + power"),
        ("scaled(0.5)", "scaled(0.25)"),
        ("[0.1]", "[0.2]"),
        ('"d"', '"e"'),
        ("TABLE.sum()", "TABLE.max()"),
    ],
)
def test_any_change_to_what_it_uses_makes_it_another_submission(old, new):
    assert hash_of(CELLS.replace(old, new)) != hash_of(CELLS)
    assert source_in(CELLS.replace(old, new)).code_hash != source_in(CELLS).code_hash


@pytest.mark.parametrize(
    ("above", "inside"),
    [
        ("from rules.inner import rule", "rule()"),
        ("from rules.inner import cached", "cached()"),
        ("from rules import rule", "rule()"),
        ("import rules.inner", "rules.inner.rule()"),
        ("import beside", "beside.rule()"),
        ("", "import rules.inner"),
        ("", "from beside import rule"),
    ],
)
def test_the_users_own_modules_count_by_their_text(tmp_path, monkeypatch, above, inside):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/__init__.py").write_text("from .inner import rule")
    (tmp_path / "beside.py").write_text("def rule():\n    import rules")
    monkeypatch.syspath_prepend(tmp_path)
    hashes = set()
    for value in (1, 2):
        text = f"import functools\ndef rule(): return {value}\n@functools.cache\ndef cached(): pass"
        (tmp_path / "rules/inner.py").write_text(text)
        source = source_in(f"{above}\nclass mine:\n    def optimizer(h, w): {inside}")
        assert dict(source.files)["modules/rules/inner.py"] == text
        hashes.add(source.hash)
    for name in ("rules", "rules.inner", "beside"):
        sys.modules.pop(name, None)
    assert len(hashes) == 2


def test_the_record_shows_its_functions_and_refuses_to_run():
    def optimizer(hparams, workload):
        return "a recognisable line"

    ((name, text),) = source_of(SimpleNamespace(name="kept", optimizer=optimizer)).files
    assert name == "kept.py" and "a recognisable line" in text
    with pytest.raises(SystemExit, match="was an object"):
        exec(textwrap.dedent(text))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"name": "a"}, "has no optimizer"),
        ({"optimizer": print}, "needs a `name`"),
        ({"optimizer": print, "name": "../up"}, "needs a `name`"),
        ({"optimizer": print, "name": "a", "diagnostics": threading.Lock()}, "cannot be sent"),
    ],
    ids=["optimizer", "unnamed", "path", "lock"],
)
def test_what_cannot_be_a_submission_is_refused(parts, cause):
    with pytest.raises(InputError, match=cause):
        source_of(SimpleNamespace(**parts))


def test_a_docstring_is_no_part_of_its_code():
    documented = CELLS.replace("def power(x, n=2):\n", 'def power(x, n=2):\n    "Why."\n')
    assert source_in(documented).code_hash == source_in(CELLS).code_hash
