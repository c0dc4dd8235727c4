import io
import tarfile

import pytest

from rl_entry.core.errors import BadInput
from rl_entry.policy import archive
from rl_entry.policy.archive import opened


def pack(file, *members):
    with tarfile.open(file, "w:gz") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, link
            content = b"content" * 1000 if kind == tarfile.REGTYPE else b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file


def plain(name):
    return name, tarfile.REGTYPE, ""


@pytest.mark.parametrize("prefix", ["", "./", "model/"])
@pytest.mark.parametrize("by_folder", [False, True])
def test_an_archive_is_unpacked_to_scratch_space_and_removed(tmp_path, prefix, by_folder):
    file = pack(tmp_path / "model.tar.gz", plain(f"{prefix}a"), plain(f"{prefix}inner/b"))
    with opened(tmp_path if by_folder else file) as folder:
        assert (folder / "a").is_file()
        assert (folder / "inner" / "b").read_bytes().startswith(b"content")
    assert not folder.exists()
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    "members",
    [
        [plain("../escaped")],
        [plain("inner/../../escaped")],
        [plain("{outside}/escaped")],
        [("link", tarfile.SYMTYPE, "{outside}"), plain("link/escaped")],
        [("link", tarfile.LNKTYPE, "{outside}/model.tar.gz")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_an_archive_cannot_leave_its_folder(tmp_path, monkeypatch, members):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    members = [
        (name.format(outside=tmp_path), kind, link.format(outside=tmp_path))
        for name, kind, link in members
    ]
    file = pack(tmp_path / "model.tar.gz", *members)
    with pytest.raises(BadInput, match="is a link or lies outside"), opened(file):
        pass
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("kept_bytes", [0, 20, 100])
def test_a_cut_archive_is_refused(tmp_path, kept_bytes):
    file = pack(tmp_path / "model.tar.gz", plain("a"), plain("b"))
    file.write_bytes(file.read_bytes()[:kept_bytes])
    with pytest.raises(BadInput, match="not a complete tar archive"), opened(file):
        pass


@pytest.mark.parametrize(("limit", "value"), [("MAX_UNPACKED_BYTES", 10_000), ("MAX_MEMBERS", 1)])
def test_an_archive_has_limits(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(archive, limit, value)
    file = pack(tmp_path / "model.tar.gz", plain("a"), plain("b"))
    with pytest.raises(BadInput, match="beyond the limit"), opened(file):
        pass


@pytest.mark.parametrize(
    "stray", ["._model", ".DS_Store", "__MACOSX/model/notes", "model/._a", "README.txt"]
)
def test_stray_files_in_an_archive_and_beside_it_are_ignored(tmp_path, stray):
    pack(tmp_path / "mine.tar.gz", plain(stray), plain("model/a"), plain("model/manifest.json"))
    (tmp_path / "._mine.tar.gz").write_bytes(b"resource fork")
    with opened(tmp_path) as folder:
        assert sorted(path.name for path in folder.iterdir()) == ["a", "manifest.json"]


def test_several_archives_are_not_guessed_between(tmp_path):
    for name in ("one", "two"):
        pack(tmp_path / f"{name}.tar.gz", plain("a"))
    with pytest.raises(BadInput, match="several archives"), opened(tmp_path):
        pass
