import csv
import shutil
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from shardmill import DataError, Spec
from shardmill.write import looks

from support.builds import description, shardmill, shardmill_process, tree
from support.containers import hub_file, photo
from support.living import places
from support.photos import draw, manifest, write_image
from support.plain_runner import PlainRunner
from support.public_data import public_data

SPLITS = "train=0.5,val=0.5"
COPIES = {
    "small": lambda image: image.resize((image.width // 2, image.height // 2)),
    "mirrored": ImageOps.mirror,
    "stretched": lambda image: image.resize((image.height, image.height)),
}


def run(source, out, mode=None, **keys):
    return PlainRunner().build(source, out, Spec(**keys), **({mode: True} if mode else {}))


def scrape(root, numbers, copies=COPIES):
    """Writes N-original.jpg and, with Pillow, an altered copy of each."""
    for n in numbers:
        original = write_image(root / f"{n:02d}-original.jpg", draw(n, 400, 300))
        for name in list(copies)[n % 3 :][:1]:
            COPIES[name](Image.open(original)).save(root / f"{n:02d}-{name}.jpg", quality=60)
    return root


def listed(out):
    sets = {}
    for line in csv.DictReader((out / "near-duplicates.csv").read_text().splitlines()):
        sets.setdefault(line["set"], []).append(line["id"])
    return list(sets.values())


def divided(out):
    found = {(id[:2], split) for id, split in places(out).items()}
    return len(found) - len(dict(found))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return scrape(tmp_path_factory.mktemp("scrape"), range(18))


def test_the_summary_claims_only_what_was_searched(source, tmp_path):
    err = shardmill("build", source, tmp_path / "a", "--splits", SPLITS, "--duplicates", "drop").err
    assert "Duplicates: no two records are identical\nResized or mirrored copies were not" in err
    assert "near_duplicates" not in description(tmp_path / "a")

    flags = "--splits", SPLITS, "--resize", 16, "--near-duplicates", "report", "--json"
    outcome, out = shardmill("build", source, tmp_path / "b", *flags), tmp_path / "b"
    assert places(out) == places(tmp_path / "a")
    assert [[id[:2] for id in each] for each in listed(out)] == [
        [f"{n:02d}"] * 2 for n in range(18)
    ]
    assert outcome.json["near_duplicates"]["across_splits"] == divided(out) > 0
    assert "Near-duplicates among the 36 records searched: 36 records in 18 sets" in outcome.err
    assert shardmill_process("build", source, tmp_path / "c", *flags, "--workers", 2).status == 0
    assert tree(tmp_path / "c") == tree(out)


def test_together_leaves_no_copy_in_another_split(source, tmp_path):
    result = run(source, tmp_path, splits=SPLITS, near_duplicates="together")
    assert (result.splits, divided(tmp_path)) == ({"train": 18, "val": 18}, 0)


def test_drop_keeps_the_largest_or_the_held_out_one(source, tmp_path):
    run(source, tmp_path / "a", near_duplicates="drop")
    kept = {f"{n:02d}-{'mirrored' if n % 3 == 1 else 'original'}.jpg" for n in range(18)}
    assert places(tmp_path / "a").keys() == kept
    assert "duplicate,looks like 00-original.jpg" in (tmp_path / "a/rejects.csv").read_text()
    rows = [(source / "00-original.jpg", "train"), (source / "00-small.jpg", "test")]
    table = manifest(tmp_path / "t.csv", "image,part", [(str(path), part) for path, part in rows])
    run(table, tmp_path / "b", split_column="part", near_duplicates="drop")
    assert list(places(tmp_path / "b").values()) == ["test"]


def test_fail_names_the_sets(source, tmp_path):
    with pytest.raises(DataError, match=r"in 18 sets.\n  00-original.jpg ~ 00-small.jpg"):
        run(source, tmp_path, near_duplicates="fail")
    assert not (tmp_path / "dataset.json").exists()


@pytest.mark.parametrize("mode", ["append", "sync"])
@pytest.mark.parametrize("policy", ["together", "drop"])
def test_later_runs_look_only_at_new_images(mode, policy, tmp_path):
    source, out = scrape(tmp_path / "source", range(12), ()), tmp_path / "out"
    keys = {"splits": SPLITS, "near_duplicates": policy}
    run(source, out, **keys)
    before = places(out)
    for numbers, new in ((range(12), 12), ([12], 2)):
        scrape(source, numbers)
        with mock.patch.object(looks, "look_of", wraps=looks.look_of) as looking:
            result = run(source, out, mode, **keys)
        assert looking.call_count == new
    assert (before.items() <= places(out).items(), divided(out)) == (True, 0)
    assert result.records == result.near_duplicates["searched"] == (13 if policy == "drop" else 26)
    scrape(source, [13], ())
    [warning] = run(source, out, mode, splits=SPLITS).warnings
    assert "made with --near-duplicates and this run is not" in warning
    assert not (out / "near-duplicates.csv").exists()


def test_a_dataset_that_was_built_without_a_search_gets_one(source, tmp_path):
    run(source, tmp_path, splits=SPLITS)
    before = places(tmp_path)
    result = run(source, tmp_path, "sync", splits=SPLITS, near_duplicates="drop")
    assert (result.near_duplicates["sets"], places(tmp_path)) == (18, before)
    run(source, tmp_path, "overwrite", splits_from=tmp_path, near_duplicates="drop")
    assert len(places(tmp_path)) == 18 and places(tmp_path).items() <= before.items()
    held_out = {id[:2] for id, split in before.items() if split == "val"}
    assert {id[:2] for id, split in places(tmp_path).items() if split == "val"} == held_out


def test_a_mended_label_does_not_get_a_published_copy_dropped(source, tmp_path):
    def table(label):
        rows = [(str(source / "00-original.jpg"), "a"), (str(source / "00-small.jpg"), label)]
        return manifest(tmp_path / "t.csv", "image,label", rows)

    run(table("a"), tmp_path / "out")
    result = run(table("b"), tmp_path / "out", "sync", near_duplicates="drop")
    assert (result.records, result.changed, result.near_duplicates["conflicting_labels"]) == (
        2,
        1,
        1,
    )


def test_blank_and_broken_images_are_not_counted_as_searched(tmp_path):
    source = scrape(tmp_path / "source", [0], ())
    for name, level in (("a.png", 0), ("b.png", 1), ("c.png", 1)):
        write_image(source / name, np.full((9, 9, 3), level, np.uint8))
    (source / "d.jpg").write_bytes(b"no image")
    flags = "--near-duplicates", "drop", "--max-rejects", 1, "--json"
    found = shardmill("build", source, tmp_path / "out", *flags).json
    assert (found["near_duplicates"]["searched"], found["records"], found["rejected"]) == (1, 3, 2)


def test_a_decoders_files_and_images_inside_parquet(tmp_path):
    for name, pixels in {"a": draw(0, 80, 60), "b": draw(0, 40, 30), "c": draw(1)}.items():
        with (tmp_path / f"{name}.scan").open("wb") as file:
            np.save(file, pixels)
    (tmp_path / "scans.py").write_text(
        "import io, numpy\ndef read(data, row):\n    return numpy.load(io.BytesIO(data))\n"
    )
    table = manifest(tmp_path / "t.csv", "image,label", [(f"{name}.scan", 0) for name in "abc"])
    flags = "--near-duplicates", "report", "--decoder", f"{tmp_path}/scans.py:read"
    assert shardmill("build", table, tmp_path / "a", *flags).status == 0
    assert listed(tmp_path / "a") == [["a.scan", "b.scan"]]

    mirrored = cv2.imdecode(np.frombuffer(photo(0), np.uint8), cv2.IMREAD_COLOR)[:, ::-1]
    copy = cv2.imencode(".jpg", mirrored)[1].tobytes()
    with mock.patch("support.containers.photo", lambda n: copy if n == 5 else photo(n)):
        hub_file(tmp_path / "train.parquet", range(6))
    assert run(tmp_path / "train.parquet", tmp_path / "b", near_duplicates="drop").records == 5


def test_records_that_are_copied(source, tmp_path):
    run(source, tmp_path / "first")
    for name, given in (("dataset", tmp_path / "first"), ("files", tmp_path / "first/*.tfrecord")):
        result = run(given, tmp_path / name, near_duplicates="drop")
        assert (result.records, result.near_duplicates["searched"]) == (18, 18)


def test_arrays_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(4))
    outcome = shardmill("build", tmp_path / "x.npy", tmp_path / "out", "--near-duplicates", "drop")
    assert (outcome.status, "--near-duplicates" in outcome.err) == (2, True)


def test_the_flowers_copies_are_found_and_nothing_else_is(tmp_path):
    source = shutil.copytree(public_data("flowers"), tmp_path / "flowers")
    originals = sorted(source.glob("*/*.jpg"))[5::20]
    for path, alter in zip(originals, list(COPIES.values()) * 11, strict=False):
        alter(Image.open(path)).save(path.with_suffix(".copy.jpg"), quality=75)
    run(source, tmp_path / "out", near_duplicates="report", check="header")
    names = [path.relative_to(source).as_posix() for path in originals]
    assert listed(tmp_path / "out") == [[name.replace(".jpg", ".copy.jpg"), name] for name in names]
