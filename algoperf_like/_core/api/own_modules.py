"""The files of the user's own modules that an object uses, which workers will read from disk."""

import ast
import importlib.util
import site
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from algoperf_like._core.records.files import read_text
from algoperf_like._core.source import imported_modules

_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def own_files(modules: Iterable[str]) -> dict[str, str]:
    """Their texts by relative path, with those of all that they import. A package counts whole."""
    texts: dict[str, str] = {}
    waiting, seen = list(modules), {"__main__", "algoperf_like", ""}
    while waiting:
        if (top := waiting.pop().partition(".")[0]) not in seen:
            seen.add(top)
            for name, path in _files(top):
                texts[name] = read_text(path)
                with suppress(SyntaxError):  # a file of the package that nothing may import
                    waiting += imported_modules(ast.parse(texts[name]))
    return dict(sorted(texts.items()))


def is_library(file: str | Path) -> bool:
    return any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)


def _files(top: str) -> Iterator[tuple[str, Path]]:
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return
    if spec and spec.submodule_search_locations:
        for folder in (Path(f) for f in spec.submodule_search_locations if not is_library(f)):
            yield from ((f"{top}/{p.relative_to(folder)}", p) for p in folder.rglob("*.py"))
    elif spec and spec.origin and spec.origin.endswith(".py") and not is_library(spec.origin):
        yield f"{top}.py", Path(spec.origin)
