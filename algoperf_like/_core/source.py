"""A user's Python file: reading it once, telling when it changed, and running it."""

import ast
import hashlib
import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from algoperf_like._core.errors import InputError
from algoperf_like._core.helper_imports import helper_importer
from algoperf_like._core.records.files import read_text

# How the stored source of a notebook's submission begins.
RECORD_OF_AN_OBJECT = (
    'raise SystemExit("This submission was an object, so it cannot be run again")\n\n'
)


def content_hash(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Source:
    """A file as it was when the command started, with the files beside it that it imports."""

    path: Path
    files: tuple[tuple[str, str], ...]  # (relative path, text), the file itself first

    @property
    def hash(self) -> str:
        return content_hash([text for _, text in self.files])

    def execute(self) -> ModuleType:
        """Runs the text that was read, so that editing a file during a run changes nothing."""
        module = ModuleType(f"_algoperf_like_source_{self.hash}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module  # dataclasses look their module up
        try:
            with self.helpers_importable():
                exec(compile(self.files[0][1], self.path, "exec"), module.__dict__)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(describe_failure(error, self.path)) from None
        return module

    def helpers_importable(self) -> AbstractContextManager[None]:
        """Needed around every call into the file, since a function may import too."""
        return helper_importer(self.path.parent, self.files).installed()


def read_source(path: Path) -> Source:
    path = path.absolute()
    files: dict[str, str] = {}
    unread = [path]
    while unread:
        file = unread.pop(0)
        name = str(file.relative_to(path.parent))
        if name not in files:
            files[name] = _read(file)
            unread += _imported_files(files[name], file, path.parent)
    return Source(path, tuple(files.items()))


def describe_failure(error: BaseException, path: os.PathLike[str] | None) -> str:
    """One line for an exception: the last line of `path` that it passed, its type and its text."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    text = kind + str(error).strip().partition("\n")[0]
    if lines:
        return f"{path}, line {lines[-1]}: {text}"
    return text if path is None or text.startswith(str(path)) else f"{path}: {text}"


def imported_modules(tree: ast.Module) -> Iterator[str]:
    """The absolute imports. A name after `from ... import` may be a module too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _read(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n").replace("\r", "\n")


def _imported_files(text: str, file: Path, folder: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(text, str(file))
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: syntax error: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{file}: nested too deeply for Python") from None
    for parts in (module.split(".") for module in imported_modules(tree)):
        top, last = folder / parts[0], folder.joinpath(*parts)
        if top.with_suffix(".py").is_file():
            yield top.with_suffix(".py")
        # A folder with no __init__.py counts only if the module is really in it.
        elif parts[0] != "algoperf_like" and any(
            path.is_file()
            for path in (top / "__init__.py", last / "__init__.py", last.with_suffix(".py"))
        ):
            yield from sorted(top.rglob("*.py"))
