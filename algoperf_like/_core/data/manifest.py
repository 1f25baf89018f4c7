"""The list of a prepared folder's shards. It is written last, so it marks a finished folder."""

from dataclasses import asdict, dataclass
from pathlib import Path

from algoperf_like._core.data.problems import DataError
from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import reading_record, write_record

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


def write_manifest(folder: Path, manifest: Manifest) -> None:
    splits = {split: [asdict(shard) for shard in shards] for split, shards in manifest.items()}
    write_record(folder / MANIFEST_FILE, {"splits": splits})


def read_manifest(folder: Path) -> Manifest | None:
    """None for a folder that another program prepared."""
    if not (folder / MANIFEST_FILE).exists():
        return None
    try:
        with reading_record(folder / MANIFEST_FILE) as fields:
            return {
                split: [Shard(str(s["path"]), int(s["size"]), int(s["examples"])) for s in shards]
                for split, shards in fields["splits"].items()
            }
    except InputError as error:
        raise DataError(str(error)) from None
