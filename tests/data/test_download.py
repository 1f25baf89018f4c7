"""Downloads, against a server on the loopback address."""

import hashlib
import random
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from algoperf_like._core.data import download
from algoperf_like._core.data.download import Download
from algoperf_like._core.errors import InputError

CONTENT = random.Random(0).randbytes(100_000)
CHECKSUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        asked = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        server.starts.append(asked)
        start = asked if server.resumes else 0
        if server.waits:
            self.send_response(429)
            self.send_header("Retry-After", server.waits.pop(0))
            return self.end_headers()
        if server.status or start >= len(CONTENT):
            return self.send_error(server.status or 416)
        self.send_response(206 if server.resumes else 200)
        self.send_header("Content-Length", len(CONTENT) - start)
        self.end_headers()
        self.wfile.write(CONTENT[start:][: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """`cuts` says how many bytes each reply sends before the connection is cut."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "_PAUSES", (0.0, 0.0))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.starts, server.cuts, server.resumes, server.status = [], [], True, None
        server.waits = []
        server.url = f"http://127.0.0.1:{server.server_port}/set.bin"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("known", [(len(CONTENT), CHECKSUM), ()], ids=["listed", "unlisted"])
def test_a_cut_connection_resumes_where_it_was_cut(server, tmp_path, known):
    server.cuts = [30_000, 1, 0, 20_000]
    Download(server.url, *known).fetch(tmp_path)
    assert server.starts == [0, 30_000, 30_001, 30_001, 50_001]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"set.bin": CONTENT}


def test_too_many_requests_are_repeated_after_the_wait_that_is_asked(server, tmp_path, monkeypatch):
    slept = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=slept.append, time=lambda: 1e9))
    monkeypatch.setattr(download, "_PAUSES", (0.0, 1.0, 2.0, 3.0))
    server.waits = ["86400"]
    with pytest.raises(InputError, match="asks to wait 86,400 s"):
        Download(server.url).fetch(tmp_path)
    server.waits = ["7", formatdate(1e9 + 40, usegmt=True), "soon"]
    Download(server.url, checksum=CHECKSUM).fetch(tmp_path)
    assert slept == [7, 40, 3]


def test_the_next_command_resumes_one_that_gave_up(server, tmp_path):
    server.cuts, file = [30_000, 0, 0], Download(server.url, checksum=CHECKSUM)
    with pytest.raises(InputError, match="resumes after 30,000 bytes"):
        file.fetch(tmp_path)
    assert not (tmp_path / "set.bin").exists()
    file.fetch(tmp_path)
    file.fetch(tmp_path)
    assert server.starts == [0, 30_000, 30_000, 30_000]
    assert (tmp_path / "set.bin").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("resumes", "part"), [(False, b"other"), (True, CONTENT)], ids=["no", "all"]
)
def test_a_server_that_cannot_resume_or_has_no_more(server, tmp_path, resumes, part):
    server.resumes = resumes
    (tmp_path / "set.bin.part").write_bytes(part)
    Download(server.url).fetch(tmp_path)
    assert (tmp_path / "set.bin").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("known", "cause"),
    [
        ({"checksum": "sha256:" + "0" * 64}, "its sha256 checksum is"),
        ({"checksum": "md5:" + "0" * 32}, f"is {hashlib.md5(CONTENT).hexdigest()}, not 000"),
        ({"size": 7}, "100,000 bytes, not 7"),
    ],
)
def test_a_wrong_checksum_or_size_is_refused(server, tmp_path, known, cause):
    with pytest.raises(InputError, match=cause):
        Download(server.url, **known).fetch(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_wrong_file_of_the_users_is_named_and_kept(server, tmp_path):
    (tmp_path / "set.bin").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"set\.bin: its sha256 checksum"):
        Download(server.url, checksum=CHECKSUM).fetch(tmp_path)
    assert ((tmp_path / "set.bin").read_bytes(), server.starts) == (b"mine", [])


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (503, 2)])
def test_only_a_servers_own_trouble_is_retried(server, tmp_path, status, attempts):
    server.status = status
    with pytest.raises(InputError, match=f"HTTP Error {status}"):
        Download(server.url).fetch(tmp_path)
    assert len(server.starts) == attempts


def test_the_command_asks_the_server_only_when_told_to(server, tmp_path, capsys):
    from algoperf_like._core.cli.main import main

    (tmp_path / "own.py").write_text(
        f"""
import shutil
from algoperf_like._core.data.data_set import DataSet, Download
from algoperf_like._workloads.classifier.mnist import config, load_data, loss, model

def data_set(config):
    return DataSet(
        name="own", workload="own", what="bytes", source="here", size="100 kB", licence="free",
        folder="own", examples={{"train": 100_000}},
        shards=lambda folder, split: list(folder.glob("*.bin")),
        count=lambda shard: len(shard.read_bytes()),
        downloads=(Download({server.url!r}, checksum={CHECKSUM!r}),),
        convert=lambda raw, folder: shutil.copy(raw / "set.bin", folder),
    )
"""
    )
    command = ["data", f"--workload={tmp_path / 'own.py'}", f"--data_dir={tmp_path}"]
    assert [main([*command, *flags]) for flags in ([], ["--prepare"], ["--verify"])] == [0, 2, 2]
    out, err = capsys.readouterr()
    assert "licence  free" in out and "--download --prepare" in out
    assert "lacks set.bin. Add --download" in err
    assert not server.starts

    lacking = (
        (tmp_path / "own.py")
        .read_text()
        .replace("list(folder.glob(", "require('absent', 'x') and list(folder.glob(")
    )
    (tmp_path / "lacking.py").write_text(
        f"from algoperf_like._core.errors import require\n{lacking}"
    )
    (tmp_path / "own").mkdir()
    assert main([*command[::2], f"--workload={tmp_path / 'lacking.py'}", "--download"]) == 2
    assert "pip install" in capsys.readouterr().err and not server.starts

    server.cuts = [500]
    assert main([*command, "--download", "--prepare", "--verify"]) == 0
    assert "train 100,000" in capsys.readouterr().out
    assert server.starts == [0, 500]
