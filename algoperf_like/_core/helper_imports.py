"""Imports the files beside a user's file, from their recorded text and for that file alone.

Putting the folder on `sys.path` would not do: two submissions with a `utils.py` each would share
the first, and a file that nobody had hashed could change a result.
"""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType


class HelperImporter(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # typeshed's own clash
    def __init__(self, folder: Path, files: tuple[tuple[str, str], ...]) -> None:
        self._folder = folder
        self._texts = {folder / name: text for name, text in files[1:]}
        self._packages = {Path(name).parts[0].removesuffix(".py") for name, _ in files[1:]}
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        hidden = self._swap(self._modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._modules = self._swap(hidden)

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        if file := self.get_filename(fullname):
            return spec_from_file_location(fullname, file, loader=self)
        place = self._folder.joinpath(*fullname.split("."))
        if any(place in file.parents for file in self._texts):
            return ModuleSpec(fullname, None, is_package=True)
        return None

    def get_filename(self, fullname: str) -> str:
        place = self._folder.joinpath(*fullname.split("."))
        files = place / "__init__.py", place.with_suffix(".py")
        return next((str(file) for file in files if file in self._texts), "")

    def get_data(self, path: str) -> bytes:
        return self._texts[Path(path)].encode()

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        """Puts `modules` in the place of those that have the helpers' names, and returns those."""
        names = [name for name in sys.modules if name.partition(".")[0] in self._packages]
        removed = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return removed


helper_importer = functools.cache(HelperImporter)
