import tarfile
import zipfile

import pytest

from algoperf_like._core.data.archives import members, unpack
from algoperf_like._core.errors import InputError
from tests.full_size.samples.photographs import tar

FILES = {"a.txt": b"one", "inner/b.bin": bytes(range(256)) * 40}


def write(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    else:
        path.write_bytes(tar(files, "w:gz" if path.suffix == ".gz" else "w"))
    return path


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_an_archive_is_read_whole_or_named_as_cut_off(tmp_path, name):
    archive = write(tmp_path / name, FILES)
    assert dict(members(archive)) == FILES
    unpack(archive, tmp_path / "out")
    assert {name: (tmp_path / "out" / name).read_bytes() for name in FILES} == FILES

    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 3])
    with pytest.raises(InputError, match=f"{name} is cut off or damaged"):
        dict(members(archive))


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
@pytest.mark.parametrize("member", ["../beside", "inner/../../beside", "{folder}/beside"])
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, name, member):
    archive = write(tmp_path / name, {member.format(folder=tmp_path): b"x"})
    with pytest.raises(InputError, match="would land outside"):
        unpack(archive, tmp_path / "out")
    assert not (tmp_path / "beside").exists()


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_is_refused(tmp_path, kind):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = kind, str(tmp_path)
        archive.addfile(link)
    with pytest.raises(InputError, match="'link' is a link"):
        unpack(tmp_path / "a.tar", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("only", [["a.txt"], lambda name: name.endswith(".txt")])
def test_a_link_that_is_not_needed_is_skipped(tmp_path, only):
    path = write(tmp_path / "a.tar", FILES)
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, "a.txt"
        archive.addfile(link)
    assert dict(members(path, only)) == {"a.txt": b"one"}
    with pytest.raises(InputError, match="'link' is a link"):
        dict(members(path, ["link"]))
