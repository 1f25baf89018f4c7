"""A hash of a Python object that changes with its code and values, and with nothing else.

A pickle will not do: it holds the cell's file name, line numbers and a random id for each class,
so running a notebook again would look like a change, and its experiment could not be resumed.
"""

import dis
import hashlib
import io
import pkgutil
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from algoperf_like._core.source import read_source

_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__"}


def digest(value: Any) -> tuple[str, list[FunctionType]]:
    """The hash, and the user's functions that it met."""
    content = io.BytesIO()
    pickler = _Describer(content)
    pickler.dump(value)
    met = [thing for _, thing in pickler.met.values() if isinstance(thing, FunctionType)]
    own = [function for function in met if not _is_library(function.__code__.co_filename)]
    return hashlib.sha256(content.getvalue()).hexdigest()[:16], own


class _Describer(cloudpickle.Pickler):
    """Pickles a description in place of whatever would vary between sessions."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.met: dict[int, tuple[int, Any]] = {}  # holding each, so that no id is used twice

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # else equal strings would differ by whether they are one object
            return value.encode(errors="surrogatepass")
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):
            arguments = value.co_varnames, value.co_argcount, value.co_kwonlyargcount
            return (
                value.co_code,
                value.co_exceptiontable,
                value.co_consts,
                value.co_names,
                arguments,
            )
        if isinstance(value, ModuleType):
            return value.__name__, _text_hash(value)
        if not isinstance(value, FunctionType | type):
            return None
        if _is_importable(value):  # as a worker will get it
            return sys.modules[value.__module__], value.__qualname__
        if id(value) in self.met:
            return self.met[id(value)][0]
        self.met[id(value)] = len(self.met), value
        return _function(value) if isinstance(value, FunctionType) else _class(value)


def _function(function: FunctionType) -> tuple[Any, ...]:
    names = sorted(function.__globals__.keys() & set(_globals_read(function.__code__)))
    return (
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        function.__closure__,
        vars(function),
        {name: function.__globals__[name] for name in names},
    )


def _class(kind: type) -> tuple[Any, ...]:
    members = {name: member for name, member in vars(kind).items() if name not in _BOOKKEEPING}
    members.pop("_abc_impl", None)
    return kind.__name__, kind.__bases__, sorted(members.items())


def _globals_read(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _globals_read(instruction.argval)


def _is_importable(value: FunctionType | type) -> bool:
    if value.__module__ == "builtins":  # some of which, like NoneType, have no name there
        return isinstance(value, type)
    if value.__module__ == "__main__" or value.__module__ not in sys.modules:
        return False
    try:
        return pkgutil.resolve_name(f"{value.__module__}:{value.__qualname__}") is value
    except (AttributeError, ValueError, ImportError):
        return False


def _text_hash(module: ModuleType) -> str | None:
    """Of a user's own module, and of the files beside it that it imports."""
    file = getattr(module, "__file__", None) or ""
    if not file.endswith(".py") or _is_library(file) or not Path(file).is_file():
        return None
    return read_source(Path(file)).hash


def _is_library(file: str) -> bool:
    return any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)
