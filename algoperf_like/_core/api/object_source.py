"""A submission that is an object in the user's process, made fit to send to workers."""

import inspect
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle

from algoperf_like._core.api.object_digest import digest
from algoperf_like._core.errors import InputError
from algoperf_like._core.source import Source, describe_failure
from algoperf_like._core.submission import CONTRACT

_NAME = re.compile(r"\w[\w+ -]{0,99}")
_NOT_A_FILE = (
    "This submission was an object in a Python session. What follows is a record of its "
    "functions, which cannot be run"
)


@dataclass(frozen=True)
class ObjectSource(Source):
    """The pickle goes to this run's workers alone. It is never stored."""

    digest: str
    pickled: bytes = field(compare=False, repr=False)

    @property
    def hash(self) -> str:
        return self.digest

    def execute(self) -> Any:
        try:
            return cloudpickle.loads(self.pickled)
        except Exception as error:
            cause = describe_failure(error, None)
            raise InputError(f"{self.path}: a worker cannot rebuild it: {cause}") from None


def source_of(submission: object) -> ObjectSource:
    if not hasattr(submission, "optimizer"):
        raise InputError(
            "a submission is a baseline's name, a path, or an object with "
            f"optimizer(hparams, workload). This {type(submission).__name__} has no optimizer"
        )
    name = _name_of(submission)
    parts = {part: getattr(submission, part) for part in CONTRACT if hasattr(submission, part)}
    try:
        pickled = cloudpickle.dumps(SimpleNamespace(**parts))
        code_hash, functions = digest(parts)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to a worker: {describe_failure(error, None)}. "
            "Make what it needs inside optimizer(), or save it as a file"
        ) from None
    return ObjectSource(Path(name), ((f"{name}.py", _listing(functions)),), code_hash, pickled)


def _name_of(submission: object) -> str:
    name = getattr(submission, "name", None) or getattr(submission, "__name__", None)
    if name is None and not isinstance(submission, SimpleNamespace):
        name = type(submission).__name__
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name == "__main__":
        raise InputError(
            "a submission needs a `name` of letters, digits, spaces, _, + and -, for its folder. "
            f"This one has {name!r}"
        )
    return name


def _listing(functions: list[Any]) -> str:
    """As comments, since the text of a lambda or a method is no whole program."""
    texts = []
    for function in functions:
        with suppress(OSError, TypeError):  # a plain interpreter keeps no text
            texts.append(textwrap.dedent(inspect.getsource(function)))
    record = textwrap.indent("\n".join(dict.fromkeys(texts)), "# ")
    return f"raise SystemExit({_NOT_A_FILE!r})\n\n{record}"
