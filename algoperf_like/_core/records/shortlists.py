"""`shortlist.json`: the lists that a `shortlist` command chose."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from algoperf_like._core.records.files import is_there, write_record
from algoperf_like._core.records.schema import Name, read_record

_FILE = "shortlist.json"


@dataclass
class _Shortlists:
    lists: dict[Name, list[dict[str, Any]]]  # by submission, best first


def write_shortlists(folder: Path, lists: dict[str, list[dict[str, Any]]]) -> None:
    """Stores them beside the search's rounds."""
    write_record(folder / _FILE, asdict(_Shortlists(lists)))


def read_shortlists(folder: Path) -> dict[str, list[dict[str, Any]]]:
    """Empty if the search has not ended, or was made before its lists were stored."""
    return read_record(folder / _FILE, _Shortlists).lists if is_there(folder / _FILE) else {}
