"""Reading a stored record as the dataclass that declares it, with every field checked.

A field's annotation is its schema. `Annotated[kind, check]` adds a function that returns the value,
or raises a ValueError that says what it must be.
"""

import dataclasses
import math
import os
import typing
from collections.abc import Callable
from enum import Enum
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar

from algoperf_like._core.errors import InputError, unknown
from algoperf_like._core.records.files import reading_record
from algoperf_like._core.records.limits import MAX_DIGITS
from algoperf_like._core.records.spelling import as_number, folded, shown, unquoted_values

Record = TypeVar("Record")
Reader = Callable[[Any], Any]

_LONGEST_NAME = 240  # bytes, which leaves room for a suffix in a folder's name
_HARDWARE_COUNTS = ("cores", "device_count", "hosts", "threads", "workers")


def one_of(*words: str) -> Reader:
    def read(value: Any) -> str:
        if not isinstance(value, str) or folded(value) not in words:
            raise _wanted(" or ".join(words), value)
        return folded(value)

    return read


def _within(lowest: float, highest: float = 10.0**MAX_DIGITS) -> Reader:
    """The usual top leaves room for sums and products."""

    def check(number: float) -> float:
        if not lowest <= number <= highest:
            bound = f"{lowest:g} or more" if number < lowest else f"{highest:g} or less"
            raise _wanted(bound, number)
        return number

    return check


def _name(text: str) -> str:
    is_plain = text not in ("", ".", "..") and "/" not in text and "\0" not in text
    if not is_plain or len(os.fsencode(text)) > _LONGEST_NAME:
        raise _wanted("a name that a folder can have", text)
    return text


def _inner_path(text: str) -> str:
    return "/".join(map(_name, text.split("/")))


def _hardware(fields: dict[str, Any]) -> dict[str, Any]:
    counts = (key for key in _HARDWARE_COUNTS if fields.get(key) is not None)
    return fields | {key: _at(key, _reader(Count), fields[key]) for key in counts}


Count = Annotated[int, _within(1)]
Amount = Annotated[float, _within(0)]
Point = Annotated[dict[str, Any], unquoted_values]
Name = Annotated[str, _name]  # part of a path, which must not lead out of its folder
InnerPath = Annotated[str, _inner_path]
Hardware = Annotated[dict[str, Any], _hardware]


def read_record(path: Path, kind: type[Record]) -> Record:
    with reading_record(path) as fields:
        try:
            return _reader(typing.cast(Any, kind))(fields)
        except _Fault as fault:
            where = f"the field {shown('.'.join(fault.keys))}" if fault.keys else "it"
            raise InputError(f"{path}: {where} {fault}") from None


class _Fault(ValueError):
    keys: tuple[str, ...] = ()


def _wanted(what: str, value: Any) -> _Fault:
    return _Fault(f"must be {what}, not {shown(value)}")


def _at(key: object, read: Reader, value: Any) -> Any:
    try:
        return read(value)
    except ValueError as error:
        fault = error if isinstance(error, _Fault) else _Fault(str(error))
        fault.keys = (str(key), *fault.keys)
        raise fault from None


@cache
def _reader(kind: Any) -> Reader:
    """Built once for each annotation, since a long plan has a record for every trial."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind in _PLAIN:
        return _PLAIN[kind]
    if origin is Annotated:
        read, check = _reader(parts[0]), parts[1]
        return lambda value: check(read(value))
    if origin in (UnionType, typing.Union):  # with None or with text
        read = _reader(parts[0])
        return lambda value: value if type(value) in parts[1:] else read(value)
    if origin is list:
        read = _reader(parts[0])
        return lambda value: [_at(i, read, item) for i, item in enumerate(_list(value))]
    if origin is dict:
        key, read = map(_reader, parts)
        return lambda value: {_at(k, key, k): _at(k, read, v) for k, v in _object(value).items()}
    if origin is tuple:
        return _row_reader(parts, lambda *cells: cells)
    if issubclass(kind, Enum):
        read = one_of(*(member.value for member in kind))
        return lambda value: kind(read(value))
    hints = typing.get_type_hints(kind, include_extras=True)
    if issubclass(kind, tuple):
        return _row_reader(tuple(hints.values()), kind)
    return _dataclass_reader(kind, {name: _reader(hint) for name, hint in hints.items()})


def _row_reader(kinds: tuple[Any, ...], make: Callable[..., Any]) -> Reader:
    readers = [_reader(kind) for kind in kinds]

    def read(value: Any) -> Any:
        if len(_list(value)) != len(readers):
            raise _wanted(f"a list of {len(readers)} values", value)
        return make(*map(_at, range(len(readers)), readers, value))

    return read


def _dataclass_reader(kind: Any, readers: dict[str, Reader]) -> Reader:
    required = {
        field.name
        for field in dataclasses.fields(kind)
        if field.default is field.default_factory is dataclasses.MISSING
    }

    def read(value: Any) -> Any:
        fields = {}
        for key, item in _object(value).items():
            name = key if key in readers else folded(key)
            if name not in readers:  # or a misspelt field would give way to its default
                raise _Fault(f"has an {unknown('field', shown(key)[1:-1], readers)}")
            if name in fields:
                raise _Fault(f"has the field '{name}' twice")
            fields[name] = _at(name, readers[name], item)
        if missing := required - fields.keys():
            raise _Fault(f"lacks the field '{min(missing)}'")
        return kind(**fields)

    return read


def _of_type(kind: type, what: str) -> Reader:
    def read(value: Any) -> Any:
        if type(value) is not kind:
            raise _wanted(what, value)
        return value

    return read


def _float(value: Any) -> float:
    if (number := as_number(value)) is None or not math.isfinite(number):
        raise _wanted("a finite number", value)
    return number


def _int(value: Any) -> int:
    if (number := as_number(value)) is None or number % 1 != 0:
        raise _wanted("a whole number", value)
    return int(number)


def _bool(value: Any) -> bool:
    return value if type(value) is bool else one_of("true", "false")(value) == "true"


_list, _object = _of_type(list, "a list"), _of_type(dict, "an object")
_PLAIN: dict[Any, Reader] = {
    Any: lambda value: value,
    str: _of_type(str, "text"),
    bool: _bool,
    int: _int,
    float: _float,
}
