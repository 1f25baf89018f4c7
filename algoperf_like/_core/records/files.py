"""Reading files as people save them, and replacing files so that no reader sees half of one."""

import codecs
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from algoperf_like._core.errors import InputError

FORMAT_VERSION = 1


class StorageError(Exception):
    """A file could not be written, as on a full disk. What was stored before is whole."""


@contextmanager
def storing(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into a StorageError."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    with storing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with scratch.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            with suppress(OSError):
                scratch.unlink()


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_record(path: Path, fields: dict[str, Any]) -> None:
    """Writes one of our JSON formats, with its version."""
    write_json(path, {"format_version": FORMAT_VERSION, **fields})


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 with a byte-order mark, or Windows' Western encoding."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if utf16 else ("utf-8-sig", "cp1252"):
        with suppress(UnicodeDecodeError):
            text = content.decode(encoding)
            if "\0" not in text:
                return text
    raise InputError(f"{path}: not a text file. Save it as UTF-8")


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path | str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields:
                raise InputError(f"{path}: the key '{key}' is given twice")
            fields[key] = value
        return fields

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply, or holds too long a number") from None


@contextmanager
def reading_record(path: Path) -> Iterator[dict[str, Any]]:
    """The fields of one of our JSON formats. A missing or malformed one is named as bad input."""
    fields = read_json(path)
    version = fields.pop("format_version", None) if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: format_version is missing, so algoperf-like did not write it")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: format_version {version} is newer than this program's {FORMAT_VERSION}. "
            "Upgrade algoperf-like"
        )
    try:
        yield fields
    except KeyError as error:
        raise InputError(f"{path}: the field {error} is missing") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: malformed: {error}") from None
