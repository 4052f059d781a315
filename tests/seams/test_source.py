"""A new kind of source is one class and one entry in the list: here, images packed in one file."""

import json
from dataclasses import dataclass

import pyarrow as pa
import pytest

import shardmill
from shardmill import DataError, Spec, UsageError
from shardmill.errors import BadRowError
from shardmill.model.blobs import IMAGE, Blob, Locator
from shardmill.sources import loading
from shardmill.sources.locate import below
from shardmill.sources.source import Part, Source
from shardmill.storage import Version, storage_for
from shardmill.tables.table import Table

from support.builds import build, description, records_table, shard_bytes, tree
from support.photos import class_folders, draw, write_image

MARK = b"member:"
KEYS = {"splits": "train=0.75,val=0.25", "resize": 16}


def pack(folder):
    """Writes a line of JSON with each file's name and size, and then the files, each marked."""
    members = {name: MARK + data for name, data in tree(folder).items()}
    index = json.dumps({name: len(data) for name, data in members.items()})
    path = folder.with_suffix(".pack")
    path.write_bytes(f"{index}\n".encode() + b"".join(members.values()))
    return path


@dataclass(frozen=True)
class Members(Locator):
    version: Version
    columns = ("offset", "size")

    def blob(self, row):
        return Blob(self.version.path, row["offset"], row["size"], self.version)

    def content(self, data):
        if not data.startswith(MARK):
            raise BadRowError("corrupt", "the member has lost its mark")
        return data.removeprefix(MARK)


class PackSource(Source):
    def claims(self):
        return self.location.endswith(".pack")

    def check(self):
        self.require_present()

    def read(self, remarks):
        version = Version.of(self.location)
        with version.reading(), storage_for(self.location).open(self.location) as file:
            sizes = json.loads(file.readline())
            offsets = [file.tell() + sum(list(sizes.values())[:at]) for at in range(len(sizes))]
        ids = pa.chunked_array([list(sizes)])
        labels = pa.chunked_array([[name.split("/")[0] for name in sizes]])
        table = Table(self.location, {"image": ids, "label": labels}, typed=True, listed=True)
        places = {"offset": pa.chunked_array([offsets]), "size": pa.chunked_array([sizes.values()])}
        paths, images = below(self.location, ids), {IMAGE: Members(version)}
        return Part(table, ids, paths, ["image"], "image", images=images, places=places)


class CompressedPackSource(PackSource):
    def spec_with_defaults(self):
        is_said = "gzip" in self.spec.model_fields_set
        return self.spec if is_said else self.spec.model_copy(update={"gzip": True})


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setattr(loading, "SOURCES", [PackSource, *loading.SOURCES])


@pytest.fixture
def photos(tmp_path):
    return class_folders(tmp_path / "photos", 12)


def test_a_pack_is_built_loaded_and_up_to_date(photos, tmp_path):
    build(photos, tmp_path / "loose")
    source, out, files = pack(photos), tmp_path / "out", tree(photos)
    photos.rename(tmp_path / "gone")
    assert build(source, out).records == 12
    assert shard_bytes(out) == shard_bytes(tmp_path / "loose")

    loaded = {each["id"].numpy().decode(): each["label"].numpy() for each in shardmill.load(out)}
    assert loaded == {name: ["cat", "dog", "owl"].index(name[:3]) for name in files}

    assert build(source, out).status == "up_to_date"
    source.write_bytes(source.read_bytes())
    assert build(source, out).status == "up_to_date"


def test_an_append_takes_the_new_members_though_the_others_have_moved(photos, tmp_path):
    loose, out = tmp_path / "loose", tmp_path / "out"
    build(photos, loose, **KEYS), build(pack(photos), out, **KEYS)
    class_folders(photos, 4, ("ant", "cat"), start=12)
    build(photos, loose, append=True, **KEYS)
    result = build(pack(photos), out, append=True, **KEYS)
    assert (result.written, result.new_classes) == (4, ("ant",))
    assert shard_bytes(out) == shard_bytes(loose)

    write_image(photos / "dog/001.jpg", draw(99))
    with pytest.raises(DataError, match=r"1 row is changed.*dog/001\.jpg"):
        build(pack(photos), out, append=True, **KEYS)


def test_duplicates_are_found_across_a_pack_and_a_folder(photos, tmp_path):
    copy = (photos / "cat/000.jpg").read_bytes()
    (photos / "cat/copy.jpg").write_bytes(copy)
    held_out = class_folders(tmp_path / "held_out", 3, start=20)
    (held_out / "dog/again.jpg").write_bytes((photos / "dog/001.jpg").read_bytes())

    def built(name, source, further):
        spec = Spec(source={"test": further}, duplicates="drop")
        assert build(source, tmp_path / name, spec).records == 15
        return shard_bytes(tmp_path / name)

    loose = built("loose", photos, held_out)
    assert built("first", pack(photos), held_out) == loose
    assert built("further", photos, pack(held_out)) == loose
    kept = {row["id"] for row in records_table(tmp_path / "first")}
    assert {"cat/copy.jpg", "dog/001.jpg"} & kept == set()


def test_a_damaged_member_is_a_reject_that_names_its_place(photos, tmp_path):
    source = pack(photos)
    source.write_bytes(source.read_bytes().replace(MARK, MARK.upper(), 1))
    assert build(source, tmp_path / "out", max_rejects=1).records == 11
    rejects = (tmp_path / "out/rejects.csv").read_text()
    assert f"corrupt,the member has lost its mark,{source}/cat/000.jpg" in rejects


def test_the_options_of_every_source_apply(photos, tmp_path):
    source, sites = str(pack(photos)), tmp_path / "sites.csv"
    sites.write_text("image,site\n" + "".join(f"{name},{name[-5]}\n" for name in tree(photos)))
    rows = loading.load_source(source, Spec(join=sites, group="site")).rows
    assert rows["group"].to_pylist() == [name[-5] for name in tree(photos)]
    with pytest.raises(UsageError, match="--images and --image-template do not apply"):
        loading.load_source(source, Spec(images=photos))
    with pytest.raises(UsageError, match="no file or folder"):
        build(tmp_path / "nope.pack", tmp_path / "out")


def test_a_kind_has_defaults_of_its_own(photos, tmp_path):
    loading.SOURCES.insert(0, CompressedPackSource)
    source = pack(photos)
    build(source, tmp_path / "out")
    assert description(tmp_path / "out")["spec"]["gzip"]
    assert not loading.spec_for(str(source), Spec(gzip=False)).gzip
