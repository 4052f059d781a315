"""An archive gives the bytes that its folder gives."""

import base64
import io
import json
import shutil
import subprocess
import tarfile
import zipfile
from unittest import mock

import numpy as np
import pytest

from shardmill import DataError, Spec, UsageError
from shardmill.archives import shelf
from shardmill.model.fetch import load_rows
from shardmill.sources.loading import load_source
from shardmill.storage.local import LocalStorage

from support.builds import shardmill, tree
from support.containers import pack, photo, samples
from support.photos import class_folders, draw, manifest, scenes, write_image
from support.public_data import public_data

KEYS = {"splits": "train=0.75,val=0.25", "resize": 16}


@pytest.mark.parametrize("top", ["", "photos/", "./"])
@pytest.mark.parametrize("ending", ["zip", "tar", "tgz", "tar.gz", "tar.bz2", "tar.xz"])
def test_an_archive_is_its_folder(make, photos, tmp_path, ending, top):
    made = make(pack(tmp_path / f"a.{ending}", photos, top), **KEYS)
    assert made.bytes == make(photos, **KEYS).bytes
    assert made.warnings == ()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_each_method_of_a_zip(make, photos, tmp_path, method):
    (photos / "cat/large.png").write_bytes(photo(1, ".png") + bytes(9 << 20))
    assert make(pack(tmp_path / "a.zip", photos, method=method)).bytes == make(photos).bytes


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_and_accented_names_in_each_format_of_tar(make, photos, tmp_path, format):
    class_folders(photos, 2, ["café" + "x" * 110], start=20)
    assert make(pack(tmp_path / "a.tar", photos, format=format)).bytes == make(photos).bytes


def test_what_the_systems_tar_and_python_pack_with_their_folders(make, photos, tmp_path):
    subprocess.run(["tar", "czf", "a.tar", "photos"], cwd=tmp_path, check=True)
    zipped = shutil.make_archive(tmp_path / "b", "zip", tmp_path, "photos")
    assert make(tmp_path / "a.tar").bytes == make(zipped).bytes == make(photos).bytes


def test_a_zip_that_was_streamed_and_has_macos_litter(make, photos, tmp_path):
    class Pipe(io.BytesIO):
        seek = tell = mock.Mock(side_effect=OSError)

    with zipfile.ZipFile(pipe := Pipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in tree(photos).items():
            with archive.open("photos\\" + name.replace("/", "\\"), "w", force_zip64=True) as file:
                file.write(data)
            archive.writestr(f"__MACOSX/photos/{name.replace('/', '/._')}", b"\0\5\26\7")
        archive.writestr(".DS_Store", b"")
    (tmp_path / "a.zip").write_bytes(pipe.getvalue())
    made = make(tmp_path / "a.zip")
    assert (made.bytes, made.warnings) == (make(photos).bytes, ())


@pytest.mark.parametrize("ending", ["zip", "tar", "tgz"])
@pytest.mark.parametrize(("top", "said"), [("", ""), ("comp/", ""), ("comp/", "comp/")])
def test_a_table_and_its_images_inside(make, tmp_path, ending, top, said):
    root = class_folders(tmp_path / "comp/train_images", 6, ["all"]).parent
    rows = [f"all/{n:03d},{n % 2}\n" for n in range(7)]
    (root / "train.csv").write_text("image_id,label\n" + "".join(rows))
    inside = f"{pack(tmp_path / f'comp.{ending}', root, top)}/{said}"
    made = make(inside + "train.csv", images=inside + "train_images", max_rejects=1, **KEYS)
    loose = make(root / "train.csv", images=root / "train_images", max_rejects=1, **KEYS)
    assert made.bytes == loose.bytes
    assert made.rejects == {"all/006": "missing: there is no such file"}


def test_a_top_folder_that_holds_its_namesake(make, tmp_path):
    members = {"1.jpg": photo(1), "a/1.jpg": photo(2)}
    made = make(pack(tmp_path / "a.zip", members, "a/"), label_type="none")
    assert {id: each["image"] for id, each in made.by_id.items()} == members


def test_a_table_may_name_loose_files_and_members_of_several_archives(make, tmp_path):
    files = {"a.zip/1.jpg": photo(1), "b.tgz/2.jpg": photo(2), "3.jpg": photo(3)}
    pack(tmp_path / "a.zip", {"1.jpg": photo(1)}), pack(tmp_path / "b.tgz", {"2.jpg": photo(2)})
    (tmp_path / "3.jpg").write_bytes(photo(3))
    (tmp_path / "t.csv").write_text("image\n" + "\n".join(files))
    assert {id: each["image"] for id, each in make(tmp_path / "t.csv").by_id.items()} == files


def test_an_archive_inside_another(make, photos, tmp_path):
    inner = pack(tmp_path / "train.zip", photos, "train/").read_bytes()
    outer = pack(tmp_path / "comp.zip", {"train.zip": inner, "sample.csv": b"id\n"})
    assert make(outer / "train.zip").bytes == make(photos).bytes


def test_a_folder_that_is_called_as_an_archive_is(make, photos, tmp_path):
    expected = make(photos).bytes
    assert make(photos.rename(tmp_path / "photos.zip")).bytes == expected


def test_masks_captions_and_a_further_source(make, tmp_path):
    root = tmp_path / "set"
    for n in range(4):
        write_image(root / f"images/{n}.jpg", draw(n))
        write_image(root / f"masks/{n}.png", np.full((30, 40), n, np.uint8))
        (root / f"images/{n}.txt").write_text(f"number {n}")
    zipped, keys = pack(tmp_path / "set.zip", root), {"columns": "caption", "resize": 16}
    made = make(zipped / "images", masks=zipped / "masks", **keys)
    assert made.bytes == make(root / "images", masks=root / "masks", **keys).bytes
    train, test = class_folders(tmp_path / "a", 6), class_folders(tmp_path / "b", 3, start=9)
    both = make(train, source={"test": pack(tmp_path / "b.tar", test)})
    assert both.bytes == make(train, source={"test": test}).bytes


@pytest.mark.parametrize("ending", ["zip", "tgz"])
@pytest.mark.parametrize(
    "name", ["voc-bccd", "roboflow-coco-chess", "roboflow-yolo-cones", "yolo-seg-coco"]
)
def test_downloaded_annotations(make, tmp_path, name, ending):
    folder, keys = public_data(f"annotated/{name}"), {"preset": "detection", "check": "header"}
    packed = pack(tmp_path / f"export.{ending}", folder, f"{name}/")
    assert make(packed, **keys).bytes == make(folder, **keys).bytes


def test_a_coco_file_and_its_images_in_two_zips(make, tmp_path):
    coco = scenes(tmp_path / "coco")
    notes = pack(tmp_path / "annotations.zip", {coco.name: coco.read_bytes()}, "annotations/")
    images = pack(tmp_path / "train.zip", coco.parent / "images", "train/")
    made = make(notes / "annotations" / coco.name, images=images, preset="instances")
    assert made.bytes == make(coco, images=coco.parent / "images", preset="instances").bytes


def test_labelme_files_that_hold_their_images(make, tmp_path):
    shape = {"label": "cat", "shape_type": "rectangle", "points": [[2, 3], [20, 25]]}
    data = base64.b64encode(photo(1)).decode()
    document = {"version": "5.0.1", "shapes": [shape], "imagePath": "a.jpg", "imageData": data}
    zipped = pack(tmp_path / "a.zip", {"a.json": json.dumps(document).encode()})
    assert make(zipped, preset="detection").examples[0]["image/encoded"] == photo(1)


@pytest.mark.parametrize("ending", ["zip", "tar", "tgz"])
def test_arrays_inside(make, tmp_path, ending):
    stacked, single = tmp_path / "stacked", tmp_path / "single"
    stacked.mkdir()
    np.save(stacked / "x.npy", np.arange(60).reshape(10, 6))
    np.save(stacked / "out_y.npy", np.arange(10))
    for n in range(6):
        (single / f"c{n % 2}").mkdir(parents=True, exist_ok=True)
        np.save(single / f"c{n % 2}/{n:03d}.npy", np.full(3, n))
    for folder in (stacked, single):
        assert make(pack(folder.with_suffix(f".{ending}"), folder)).bytes == make(folder).bytes


def test_a_globs_archives_are_one_folder(make, photos, tmp_path):
    for name in ("cat", "dog", "owl"):
        members = {f"{name}/{file}": data for file, data in tree(photos / name).items()}
        pack(tmp_path / f"part-{name}.zip", members | {"LICENSE": b"free"}, "photos/")
    assert make(tmp_path / "part-*.zip", **KEYS).bytes == make(photos, **KEYS).bytes
    pack(tmp_path / "part-odd.zip", {"cat/000.jpg": photo(99)}, "photos/")
    with pytest.raises(DataError, match=r"part-cat.zip and .*part-odd.zip have different files"):
        make(tmp_path / "part-*.zip")


def test_a_globs_archives_that_are_named_for_splits_stay_apart(make, tmp_path):
    pack(tmp_path / "train.zip", {"cat/1.jpg": photo(1), "dog/2.jpg": photo(2)})
    pack(tmp_path / "test.zip", {"cat/3.jpg": photo(3), "dog/4.jpg": photo(4)})
    made = make(tmp_path / "*.zip")
    assert {id for id, row in made.rows.items() if row["split"] == "test"} == {
        "cat/3.jpg",
        "dog/4.jpg",
    }
    assert make(tmp_path / "*.zip", folds=2).splits == {"fold0": 1, "fold1": 1, "test": 2}


def test_a_folder_of_archives_is_read_whole_or_refused(make, tmp_path):
    pack(tmp_path / "set/train/0.tar", samples(range(4)))
    assert make(tmp_path / "set").result.records == 4
    pack(tmp_path / "set/train/1.tar", samples(range(4, 8)))
    pack(tmp_path / "set/test/0.tar", samples(range(3)))
    made = make(tmp_path / "set")
    assert (made.splits, made.warnings) == ({"train": 8, "test": 3}, ())
    assert make(tmp_path / "set/train/{0..1}.tar").result.records == 8
    with pytest.raises(UsageError, match=r"no file \S+/2.tar, though it is in the range"):
        make(tmp_path / "set/train/{0..2}.tar")
    for stray in ("train/2.tar.gz", "more/2.tar", "a.parquet", "train-00000-of-00001"):
        (path := tmp_path / "set" / stray).parent.mkdir(exist_ok=True)
        path.touch()
        with pytest.raises(UsageError, match=f"may hold several datasets.*{stray}"):
            make(tmp_path / "set")
        path.unlink()


def test_a_zip_of_one_table_is_that_table(make, photos, tmp_path):
    zipped = pack(tmp_path / "labels.csv.zip", {"labels.csv": b"image,label\ncat/000.jpg,x\n"})
    assert make(zipped, images=pack(tmp_path / "train.zip", photos)).classes == {"x": 0}


def test_a_glob_of_images_or_of_tables(make, photos, tmp_path):
    expected = make(photos).bytes
    write_image(photos / "cat/left out.png", draw(1))
    assert make(photos / "*/*.jpg").bytes == make(photos / "**/*.jpg").bytes == expected
    manifest(tmp_path / "set/train-1.csv", "image,label", [("a.jpg", "cat"), ("b.jpg", "dog")])
    (tmp_path / "set/test-1.csv").write_text("Label,IMAGE\ncat,c.jpg\n")
    write_image(tmp_path / "set/c.jpg", draw(3))
    rows = make(tmp_path / "set/*.csv").rows
    found = {id: (row["split"], row["label_name"]) for id, row in rows.items()}
    assert found == {"a.jpg": ("train", "cat"), "b.jpg": ("train", "dog"), "c.jpg": ("test", "cat")}
    with pytest.raises(UsageError, match="no file matches it as a glob"):
        make(tmp_path / "set/*.parquet")


def test_a_glob_of_class_folders_is_told_how_to_take_their_files(make, photos):
    with pytest.raises(UsageError, match=r"If it matches folders, add /\*"):
        make(photos / "*")
    assert make(photos / "*/*").bytes == make(photos).bytes


def test_a_glob_asks_for_its_folder_no_more_often_as_it_matches_more(tmp_path):
    def requests(count):
        class_folders(tmp_path / str(count), count)
        spy = {"autospec": True, "side_effect": LocalStorage.is_folder}
        with mock.patch.object(LocalStorage, "is_folder", **spy) as is_folder:
            assert len(load_source(f"{tmp_path}/{count}/*/*.jpg", Spec()).rows) == count
        return is_folder.call_count

    assert requests(60) == requests(6)


def test_a_zip_or_plain_tar_needs_no_copy_and_its_workers_no_listing(photos, tmp_path):
    for ending in ("zip", "tar"):
        listed = load_source(str(pack(tmp_path / f"a.{ending}", photos)), Spec(), scratch=None)
        with mock.patch.object(shelf.Shelf, "_list", side_effect=AssertionError):
            found = {s.row["id"]: s.data for s in load_rows(listed.rows.to_pylist(), listed.blobs)}
        assert found == tree(photos)


def test_a_compressed_tar_is_unpacked_once_and_leaves_nothing(make, photos, tmp_path):
    out = tmp_path / "out"
    make(pack(tmp_path / "a.tgz", photos), out)
    class_folders(photos, 3, start=20)
    source = pack(tmp_path / "a.tgz", photos)
    with mock.patch.object(shelf, "_pour", wraps=shelf._pour) as copying:
        assert make(source, out, append=True).result.written == 3
    assert copying.call_count == 1
    assert not (out / ".shardmill").exists()


def test_plan_reads_a_compressed_tar(photos, tmp_path):
    planned = shardmill("plan", pack(tmp_path / "a.tgz", photos), "--json").json
    assert planned["splits"] == shardmill("plan", photos, "--json").json["splits"]
