"""Imports a user's own modules from their recorded text, and for one file alone.

Putting their folders on `sys.path` would not do: two submissions with a `utils.py` each would share
the first, and a file that nobody had hashed could change a result.
"""

import builtins
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from algoperf_like._core.contracts.own_modules import Module, files_of, module_name
from algoperf_like._core.errors import InputError

# A user's checkout of one of these is recorded, but a second copy of it could not be run.
_SHARED = {"jax", "jaxlib", "flax", "optax", "orbax", "numpy", "scipy", "ml_collections"}
_IMPORTING = threading.RLock()  # a loader's thread may import too


class HelperImporter(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # typeshed's own clash
    """Each one runs the modules anew."""

    def __init__(self, files: Mapping[str, Module]) -> None:
        names = {module_name(path): module for path, module in files.items()}
        self._files = {n: module for n, module in names.items() if _top(n) not in _SHARED}
        self._packages = set(map(_top, self._files))
        self._modules: dict[str, ModuleType] = {}
        # A function imports through its module's builtins, whenever and by whomever it is called.
        self.builtins = vars(builtins) | {"__import__": self._import}

    @contextmanager
    def installed(self) -> Iterator[None]:
        if sys.meta_path[0] is self or not self._files:
            yield
            return
        hidden = self._swap(self._modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._modules = self._swap(hidden)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if fullname in self._files:
            return spec_from_file_location(fullname, self.get_filename(fullname), loader=self)
        if any(name.startswith(f"{fullname}.") for name in self._files):
            return ModuleSpec(fullname, None, is_package=True)
        on_disk = _top(fullname) in self._packages and PathFinder.find_spec(fullname, path)
        if on_disk and str(on_disk.origin).endswith(".py"):
            raise InputError(
                f"{fullname} is imported by a computed name, so it would not be recorded with the "
                f"results. Add the line: import {fullname}"
            )
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        super().exec_module(module)

    def get_filename(self, fullname: str) -> str:
        return str(self._files[fullname][0])

    def get_data(self, path: str) -> bytes:
        texts = dict(self._files.values())
        return texts[Path(path)].encode() if Path(path) in texts else Path(path).read_bytes()

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if not level and _top(name) not in self._packages:
            if _top(name) not in _SHARED and (unseen := next(files_of(name, None), None)):
                raise InputError(
                    f"{unseen[1]} is found only once the file runs, as through sys.path, so it "
                    "would not be recorded with the results. Put its folder on PYTHONPATH"
                )
            return builtins.__import__(name, globals, locals, fromlist, level)
        with _IMPORTING, self.installed():
            return builtins.__import__(name, globals, locals, fromlist, level)

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        """Puts `modules` in the place of those that have the helpers' names, and returns those."""
        names = [name for name in list(sys.modules) if _top(name) in self._packages]
        removed = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return removed


def _top(module: str) -> str:
    return module.partition(".")[0]
