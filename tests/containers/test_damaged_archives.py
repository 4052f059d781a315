"""A damaged archive is an error or has rejects. It never gives a shorter dataset in silence."""

import io
import stat
import struct
import tarfile
import tracemalloc
import zipfile

import pytest

from shardmill import DataError
from shardmill.model import packed

from support.builds import tree
from support.containers import pack, photo


def with_bytes(path, at, new):
    data = path.read_bytes()
    path.write_bytes(data[:at] + new + data[at + len(new) :])
    return path


def entry_of(path, name):
    """Where the member's entry in the zip's directory starts."""
    return path.read_bytes().rindex(name.encode()) - 46


@pytest.mark.parametrize("ending", ["zip", "tar", "tgz", "tar.bz2", "tar.xz"])
def test_a_cut_anywhere_is_an_error(make, photos, tmp_path, ending):
    whole = pack(tmp_path / f"whole.{ending}", photos).read_bytes()
    end = len(whole.rstrip(b"\0")) if ending == "tar" else len(whole) - 1
    for size in {0, 1, 3, 100, *range(0, end, 512), end}:
        (cut := tmp_path / f"cut.{ending}").write_bytes(whole[:size])
        with pytest.raises(DataError, match=r"cut\.\S+ is a cut-off or damaged (tar|zip) file"):
            make(cut)


@pytest.mark.parametrize("filler", [b"x", bytes(512)])
def test_a_damaged_header_in_the_middle_of_a_tar(make, photos, tmp_path, filler):
    with tarfile.open(path := pack(tmp_path / "a.tar", photos)) as archive:
        at = archive.getmembers()[5].offset
    with pytest.raises(DataError, match=r"no valid header at byte .*, after 5 members"):
        make(with_bytes(path, at, filler))


def test_a_tar_whose_download_has_only_reserved_its_end(make, photos, tmp_path):
    data = pack(path := tmp_path / "a.tar", photos).read_bytes()
    path.write_bytes(data[: 512 * 6] + bytes(2 << 20))
    with pytest.raises(DataError, match="only zeros from byte"):
        make(path)


def test_a_flipped_bit_in_a_compressed_tar(make, photos, tmp_path):
    for ending in ("tgz", "tar.bz2", "tar.xz"):
        path = pack(tmp_path / f"a.{ending}", photos)
        with pytest.raises(DataError, match="cut-off or damaged tar file"):
            make(with_bytes(path, 3000, bytes([path.read_bytes()[3000] ^ 1])))


def test_tars_that_were_joined_are_read_whole(make, photos, tmp_path):
    parts = [
        pack(tmp_path / "a.tar", photos / n, f"{n}/").read_bytes() for n in ("cat", "dog", "owl")
    ]
    (tmp_path / "a.tar").write_bytes(b"".join(parts))
    assert make(tmp_path / "a.tar").bytes == make(photos).bytes


@pytest.mark.parametrize("method", [0, 8, 12, 14])
def test_a_member_with_a_bad_checksum_is_a_reject(make, photos, tmp_path, method):
    path = pack(tmp_path / "a.zip", photos, method=method)
    at = path.read_bytes().index(b"dog/001.jpg") + 400
    made = make(with_bytes(path, at, bytes([path.read_bytes()[at] ^ 1])), max_rejects=1)
    assert made.result.records == 11
    assert made.rejects["dog/001.jpg"].startswith("corrupt: the archive's member")

    made = make(pack(path, photos, method=method), made.out, append=True)
    assert (made.result.records, made.result.rejected) == (12, 0)


def test_a_table_with_a_bad_checksum_is_an_error(make, tmp_path):
    members = {"t.csv": b"image,label\n1.jpg,cat\n", "1.jpg": photo(1)}
    path = pack(tmp_path / "a.zip", members, method=0)
    with pytest.raises(DataError, match=r"a.zip/t.csv: the archive's member fails its checksum"):
        make(with_bytes(path, path.read_bytes().index(b"cat"), b"bat") / "t.csv")


@pytest.mark.parametrize(
    ("at", "value", "message"),
    [(8, 1, "is encrypted"), (10, 9, "compressed with Deflate64"), (10, 77, "with method 77")],
)
def test_what_cannot_be_read_is_refused_when_planning(make, photos, tmp_path, at, value, message):
    path = pack(tmp_path / "a.zip", photos)
    with_bytes(path, entry_of(path, "dog/001.jpg") + at, bytes([value]))
    with pytest.raises(DataError, match=f"'dog/001.jpg' .*{message}"):
        make(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("method", [8, 12, 14])
def test_a_member_that_inflates_past_its_size_takes_no_memory(make, photos, tmp_path, method):
    path = pack(tmp_path / "a.zip", tree(photos) | {"cat/bomb.jpg": bytes(64 << 20)}, method=method)
    with_bytes(path, entry_of(path, "cat/bomb.jpg") + 24, struct.pack("<I", 1000))
    make(photos)  # so that imports are not counted
    tracemalloc.start()
    try:
        made = make(path, max_rejects=1)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert "inflates past its stated size of 1,000 bytes" in made.rejects["cat/bomb.jpg"]


@pytest.mark.parametrize("ending", ["zip", "tar"])
def test_a_member_over_the_limit_and_an_empty_one(make, photos, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(packed, "MAX_FILE_BYTES", 5000)
    members = tree(photos) | {"cat/big.jpg": bytes(5001), "cat/none.jpg": b""}
    rejects = make(pack(tmp_path / f"a.{ending}", members), max_rejects=2).rejects
    reasons = {id: text.partition(":")[0] for id, text in rejects.items()}
    assert reasons == {"cat/big.jpg": "too_large", "cat/none.jpg": "empty"}


def test_links_are_not_followed(make, photos, tmp_path):
    secret = photos / "cat/000.jpg"
    with tarfile.open(tar := pack(tmp_path / "a.tar", photos), "a") as archive:
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
            link = tarfile.TarInfo(f"cat/link{kind.decode()}.jpg")
            link.type, link.linkname = kind, str(secret)
            archive.addfile(link)
    with zipfile.ZipFile(zipped := pack(tmp_path / "a.zip", photos), "a") as archive:
        link = zipfile.ZipInfo("cat/link2.jpg")
        link.external_attr = stat.S_IFLNK << 16
        archive.writestr(link, str(secret))
    for path in (tar, zipped):
        made = make(path, max_rejects=2)
        assert made.result.records == 12
        assert "links in an archive are not followed" in made.rejects["cat/link2.jpg"]
        assert "will not be followed" in made.warnings[0]


@pytest.mark.parametrize("ending", ["zip", "tgz"])
def test_nothing_is_written_under_a_members_name(make, tmp_path, ending):
    home = tmp_path / "deep/home"
    names = ["../../up.jpg", f"{tmp_path}/absolute.jpg", "ok.jpg"]
    path = pack(home / f"a.{ending}", {name: photo(at) for at, name in enumerate(names)})
    made = make(path, home / "out", label_type="none", export_images=home / "export")
    assert made.result.records == 3
    assert all(
        name.startswith(("deep/home/out/", "deep/home/export/"))
        for name in tree(tmp_path).keys() - {f"deep/home/a.{ending}"}
    )


def test_of_members_with_one_name_the_last_is_read_with_a_warning(make, photos, tmp_path):
    with tarfile.open(path := pack(tmp_path / "a.tar", photos), "a") as archive:
        member = tarfile.TarInfo("cat/000.jpg")
        member.size = len(photo(50))
        archive.addfile(member, io.BytesIO(photo(50)))
    made = make(path)
    assert made.by_id["cat/000.jpg"]["image"] == photo(50)
    assert "several members called 'cat/000.jpg'" in made.warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_that_a_zip_does_not_mark(make, tmp_path, encoding):
    name = "café.jpg".encode(encoding)
    path = pack(tmp_path / "a.zip", {"x" * len(name): photo(1)})
    path.write_bytes(path.read_bytes().replace(b"x" * len(name), name))
    if encoding != "utf-8":
        with pytest.raises(DataError, match=r"is not UTF-8.*--encoding"):
            make(path)
    assert list(make(path, encoding=None if encoding == "utf-8" else encoding).rows) == ["café.jpg"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"<!DOCTYPE html><html>", "is an HTML page"), (b"Rar!\x1a\x07\0\1", "is a RAR archive")],
)
def test_a_failed_download_is_named(make, tmp_path, content, message):
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(DataError, match=message):
        make(tmp_path / "a.zip")
    with pytest.raises(DataError, match="is not a zip or tar file: it starts with"):
        make(tmp_path / "a.zip/train.csv")
