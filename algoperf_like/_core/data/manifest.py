"""The list of a prepared folder's shards. It is written last, so it marks a finished folder."""

from dataclasses import asdict, dataclass
from pathlib import Path

from algoperf_like._core.data.problems import DataError
from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import write_record
from algoperf_like._core.records.schema import read_record

MANIFEST_FILE = "algoperf_like_manifest.json"


@dataclass(frozen=True)
class Shard:
    path: str  # within the folder
    size: int
    examples: int

    def check_size(self, folder: Path) -> None:
        path = folder / self.path
        if not path.exists():
            raise DataError(f"the shard {path} is missing")
        if (size := path.stat().st_size) != self.size:
            change = "is cut off" if size < self.size else "has changed"
            raise DataError(f"the shard {path} {change}: it has {size:,} bytes, not {self.size:,}")


Manifest = dict[str, list[Shard]]  # by split


@dataclass(frozen=True)
class _Stored:
    splits: Manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_record(folder / MANIFEST_FILE, asdict(_Stored(manifest)))


def read_manifest(folder: Path) -> Manifest | None:
    """None for a folder that another program prepared."""
    if not (folder / MANIFEST_FILE).exists():
        return None
    try:
        return read_record(folder / MANIFEST_FILE, _Stored).splits
    except InputError as error:
        raise DataError(str(error)) from None
