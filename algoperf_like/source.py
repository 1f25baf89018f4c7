"""A user's Python file: reading it once, telling when it changed, and running it."""

import ast
import hashlib
import json
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from algoperf_like.errors import InputError
from algoperf_like.records.files import read_text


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
        """Runs the text that was read, so that editing the file during a run changes nothing."""
        folder = self.path.parent
        for name, text in self.files[1:]:
            if _read(folder / name) != text:
                raise InputError(f"{folder / name} changed while the command was running")
        module = ModuleType(f"_algoperf_like_source_{self.hash}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module  # dataclasses look their module up
        # Another file's helper, or a package of ours, may have the name of one of its helpers.
        helpers = {Path(name).parts[0].removesuffix(".py") for name, _ in self.files[1:]}
        hidden = _forget_modules(helpers)
        sys.path.insert(0, str(folder))
        try:
            exec(compile(self.files[0][1], self.path, "exec"), module.__dict__)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(describe_failure(error, self.path)) from None
        finally:
            sys.path.remove(str(folder))
            if helpers:
                sys.path.append(str(folder))  # for imports inside functions
            _forget_modules(helpers)
            sys.modules.update(hidden)
        return module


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


def _read(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n").replace("\r", "\n")


def _imported_files(text: str, file: Path, folder: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(text, str(file))
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: syntax error: {error.msg}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules = [node.module]
        else:
            continue
        for name in (module.partition(".")[0] for module in modules):
            if (folder / f"{name}.py").is_file():
                yield folder / f"{name}.py"
            elif (folder / name / "__init__.py").is_file() and name != __package__:
                yield from sorted((folder / name).rglob("*.py"))


def _forget_modules(packages: set[str]) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}
