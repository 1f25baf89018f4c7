"""Downloads that resume, and that take their final name only when whole and checked."""

import email.utils
import hashlib
import http.client
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from algoperf_like._core.errors import InputError
from algoperf_like._core.messages import progress, say
from algoperf_like._core.records.files import storing

_CHUNK = 1 << 20
_TIMEOUT = 60.0
# Seconds before each further attempt. An attempt that got further starts the list again.
_PAUSES = (0.0, 1.0, 5.0, 20.0)
_LONGEST_PAUSE = 600.0  # that a server may ask for
_PASSING = (http.HTTPStatus.REQUEST_TIMEOUT, http.HTTPStatus.TOO_MANY_REQUESTS)


@dataclass(frozen=True)
class Download:
    """A public file at `url`, kept under the URL's last part unless `saved_as` names it.

    Give its `size` and `checksum` only where its publisher or a library does.
    """

    url: str
    size: int | None = None
    checksum: str | None = None  # such as "sha256:8d42..." or "md5:2a93..."
    saved_as: str | None = None  # if not under the last part of the URL

    @property
    def name(self) -> str:
        return self.saved_as or self.url.rpartition("/")[2]

    def fetch(self, folder: Path) -> None:
        """Puts the file in `folder`, or checks the one that is there."""
        path = folder / self.name
        if path.exists():
            if mismatch := self._mismatch(path):
                raise InputError(f"{path}: {mismatch}. Delete it to download it again")
            return
        partial = path.with_name(f"{path.name}.part")
        with storing(partial):
            partial.parent.mkdir(parents=True, exist_ok=True)
            partial.touch()
        self._complete(partial)
        if mismatch := self._mismatch(partial):
            partial.unlink()
            raise InputError(f"{self.url}: {mismatch}. The download is refused, and deleted")
        partial.replace(path)

    def _complete(self, partial: Path) -> None:
        failures, furthest = 0, partial.stat().st_size
        while True:
            try:
                return self._append(partial)
            except (OSError, http.client.HTTPException) as error:
                size = partial.stat().st_size
                failures = 0 if size > furthest else failures + 1
                furthest = max(size, furthest)
                refused, asked_s = False, 0.0
                if isinstance(error, urllib.error.HTTPError):
                    refused = error.code < 500 and error.code not in _PASSING
                    asked_s = _seconds_of(error.headers.get("Retry-After", "").strip())
                wish = f" The server asks to wait {asked_s:,.0f} s." if asked_s else ""
                if refused or failures == len(_PAUSES) or asked_s > _LONGEST_PAUSE:
                    raise InputError(
                        f"{self.url}: {error}.{wish} The same command resumes after {size:,} "
                        "bytes. Or get the file elsewhere, and save it as "
                        f"{partial.with_suffix('')}"
                    ) from None
                if wish:
                    say(f"{self.name}: {error}.{wish}")
                time.sleep(max(_PAUSES[failures], asked_s))

    def _append(self, partial: Path) -> None:
        start = partial.stat().st_size
        request = urllib.request.Request(self.url, headers={"Range": f"bytes={start}-"})
        try:
            reply = urllib.request.urlopen(request, timeout=_TIMEOUT)
        except urllib.error.HTTPError as error:
            if start and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # nothing is left to get
            raise
        if reply.status != http.HTTPStatus.PARTIAL_CONTENT:
            start = 0  # this server cannot resume
        total = self.size if reply.length is None else start + reply.length
        bar = progress(None, self.name, total=total, initial=start, unit="B", unit_scale=True)
        with reply, bar, partial.open("ab" if start else "wb", buffering=0) as file:
            while chunk := reply.read1(_CHUNK):
                with storing(partial):
                    file.write(chunk)
                bar.update(len(chunk))
        if total is not None and partial.stat().st_size < total:
            raise ConnectionError("the connection was cut")

    def _mismatch(self, path: Path) -> str | None:
        size = path.stat().st_size
        if self.size not in (None, size):
            return f"it has {size:,} bytes, not {self.size:,}"
        if self.checksum is None:
            return None
        algorithm, _, wanted = self.checksum.partition(":")
        with path.open("rb") as file:
            found = hashlib.file_digest(file, algorithm).hexdigest()
        return None if found == wanted else f"its {algorithm} checksum is {found}, not {wanted}"


def _seconds_of(retry_after: str) -> float:
    """Returns the wait that a Retry-After header gives, in seconds or as a date, or else 0."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return max(email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        return 0.0
