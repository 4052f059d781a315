"""--transform and --decoder, through whole builds."""

import functools
import subprocess
import sys
import textwrap

import cv2
import numpy as np
import PIL.Image
import pytest

import shardmill
from shardmill import DataError, Reject, Spec, UsageError, pipelines

from support import builds
from support.builds import IN_PROCESS, description, shard_bytes
from support.oracle import examples
from support.photos import draw, manifest, write_image

PREP = """
import shardmill

def invert(image, row):
    return 255 - image

def picky(image, row):
    if row["id"].endswith("1.png"):
        raise shardmill.Reject("too dark")
    return image

def broken(image, row):
    return helper(image)

def helper(image):
    return image[{}["corner"]]
"""


def rgb(seed, width=40, height=30):
    return draw(seed, width, height)[..., ::-1]


@pytest.fixture
def source(tmp_path):
    for index in range(4):
        write_image(tmp_path / f"source/cat/{index}.png", draw(index))
    return tmp_path / "source"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def prep(tmp_path):
    (path := tmp_path / "prep.py").write_text(PREP)
    return path


def build(source, out, spec=None, **options):
    return pipelines.build(source, out, spec, beam_options=IN_PROCESS, **options)


def images(out):
    """By id, as TensorFlow decodes them."""
    return {each["id"].numpy().decode(): each["image"].numpy() for each in shardmill.load(out)}


def assert_images(out, change):
    found = images(out)
    assert sorted(found) == [f"cat/{index}.png" for index in range(4)]
    for index in range(4):
        np.testing.assert_array_equal(found[f"cat/{index}.png"], change(rgb(index)))


def add(image, row, amount):
    return image + np.uint8(amount)


def test_transforms_run_in_order_and_stored_sizes_follow(source, out):
    def crop(image, row):
        image[0] = 7
        return image[:10, 5:25]

    build(source, out, transform=[crop, lambda image, row: PIL.Image.fromarray(image[::-1])])
    assert_images(out, lambda image: np.vstack([image[9:0:-1, 5:25], np.full((1, 20, 3), 7)]))
    assert {(each["height"], each["width"]) for each in examples(out)} == {(10, 20)}
    assert builds.shardmill("verify", out).status == 0


def test_it_gets_all_the_pixels_upright_and_in_colour_whatever_is_stored(tmp_path, out):
    picture = PIL.Image.new("RGB", (800, 400), "red")
    picture.paste("blue", (400, 0, 800, 400))
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "source").mkdir()
    picture.save(tmp_path / "source/a.jpg", exif=exif)

    def blue_band(image, row):
        assert image.shape == (800, 400, 3)
        return image[..., 2]

    build(tmp_path / "source", out, Spec(resize=8, channels=1, fit="stretch"), transform=blue_band)
    [image] = images(out).values()
    assert image.shape == (8, 8, 1)
    assert image[:3].max() < 10 and image[5:].min() > 245


@pytest.mark.parametrize("channels", [1, 3])
def test_an_image_that_it_leaves_alone_keeps_its_bytes(channels, tmp_path, out):
    files = [write_image(tmp_path / f"s/{name}.jpg", draw(0)[..., :channels]) for name in "ab"]
    build(
        files[0].parent,
        out,
        Spec(channels=channels),
        transform=lambda image, row: image // (1 + (row["id"] == "b.jpg")),
    )
    stored = {each["id"]: each["image"] for each in examples(out)}
    assert stored[b"a.jpg"] == files[0].read_bytes() != stored[b"b.jpg"]
    assert description(out)["reencoded"] == 1


def test_it_reads_the_tables_cells_and_an_edited_cell_is_a_changed_row(tmp_path, out):
    def crop(image, row):
        assert (row["label"], row["split"], row["note"]) == ("cat", "train", "fine")
        assert row["path"] == str(tmp_path / row["image"])
        return image[:, : row["right"]]

    rows = [("a.png", "cat", 11, "fine"), ("b.png", "cat", 22, "fine")]
    table = manifest(tmp_path / "t.csv", "image,label,right,note", rows)
    build(table, out, transform=crop)
    assert {name: each.shape[1] for name, each in images(out).items()} == {"a.png": 11, "b.png": 22}
    assert "right" not in description(out)["features"]
    table.write_text(table.read_text().replace("22", "23"))
    with pytest.raises(DataError, match=r"1 row is changed: b\.png"):
        build(table, out, transform=crop)
    manifest(table, "image,label,right,note", [*rows, ("c.png", "cat", "unknown", "fine")])
    with pytest.raises(DataError, match="2 rows are changed"):
        build(table, out, transform=crop, append=True)


def test_a_decoder_reads_files_of_any_kind_and_loses_nothing(tmp_path, out):
    (tmp_path / "scans/cat").mkdir(parents=True)
    for index in range(3):
        (tmp_path / f"scans/cat/{index}.scan").write_bytes(
            rgb(index).tobytes()[: 3600 - index // 2]
        )

    def decode(data, row):
        if len(data) != 3600:
            raise Reject(f"it has {len(data)} bytes")
        return np.frombuffer(data, np.uint8).reshape(30, 40, 3)

    flip = lambda image, row: image[:, ::-1]  # noqa: E731
    build(tmp_path / "scans", out, decoder=decode, transform=flip, max_rejects=1)
    found = images(out)
    assert sorted(found) == ["cat/0.scan", "cat/1.scan"]
    np.testing.assert_array_equal(found["cat/1.scan"], rgb(1)[:, ::-1])
    assert "cat/2.scan,decoder,it has 3599 bytes" in (out / "rejects.csv").read_text()
    assert [each["role"] for each in description(out)["functions"]] == ["decoder", "transform"]


def test_a_reject_is_listed_and_counted(source, out, prep):
    words = ["build", source, out, "--transform", f"{prep}:picky"]
    refused = builds.shardmill(*words)
    assert refused.status == 1 and "1.png: transform: too dark" in refused.err
    assert builds.shardmill(*words, "--max-rejects=1", "--json").json["rejected"] == 1
    assert len(images(out)) == 3


def test_an_exception_names_the_row_shows_the_users_frames_and_is_no_reject(source, out, prep):
    flags = ["--transform", f"{prep}:broken", "--max-rejects=100%", "--no-shuffle"]
    outcome = builds.shardmill("build", source, out, *flags)
    lines = [line.strip() for line in outcome.err[outcome.err.index("error: ") :].splitlines()]
    assert outcome.status == 1
    assert lines[:-1] == [
        "error: --transform prep.py:broken failed on row 1 (cat/0.png).",
        f'File "{prep}", line 13, in broken',
        "return helper(image)",
        f'File "{prep}", line 16, in helper',
        'return image[{}["corner"]]',
        "KeyError: 'corner'",
    ]
    assert not out.exists()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda image, row: None, "it gave None. Return the image"),
        (lambda image, row: (image, row), "it gave a tuple"),
        (lambda image, row: image / 255, "pixels of type float64"),
        (lambda image, row: image.transpose(2, 0, 1), r"shape \(3, 30, 40\)"),
        (lambda image, row: image[:0], r"shape \(0, 40, 3\)"),
        (lambda image, row: PIL.Image.fromarray(image).convert("P"), "an image of mode P"),
        (lambda image, row: sys.exit(0), "SystemExit: 0"),
        (lambda image, row: shardmill.open(row["path"] + ".d"), "has no dataset.json"),
    ],
)
def test_what_is_no_image_fails_the_run(function, expected, source, out):
    with pytest.raises(DataError, match=rf"(?s)failed on row \d \(cat/\d\.png\).*{expected}"):
        build(source, out, transform=function, max_rejects="100%")
    assert not out.exists()


def test_a_mask_stays_with_its_image_and_refuses_another_size(tmp_path, out):
    mask = np.arange(30 * 40, dtype=np.uint8).reshape(30, 40)
    write_image(tmp_path / "m.png", mask)
    table = manifest(tmp_path / "t.csv", "image,mask", [("a.png", "m.png")])
    spec = Spec(image_column="image", mask_column="mask")
    with pytest.raises(DataError, match=r"row 1 \(a\.png\): it made the image 40x20, and its mask"):
        build(table, out, spec, transform=lambda image, row: image[:20])
    build(table, out, spec, transform=lambda image, row: ~image)
    np.testing.assert_array_equal(shardmill.open(out)[0]["mask"][..., 0], mask)


def test_another_function_is_another_dataset(source, out):
    by_one, by_two = (functools.partial(add, amount=amount) for amount in (1, 2))
    build(source, out, transform=by_one)
    assert build(source, out, transform=by_one).status == "up_to_date"
    for mode in ({}, {"append": True}):
        with pytest.raises(DataError, match="add has changed: its code, or a value that it uses"):
            build(source, out, transform=by_two, **mode)
        with pytest.raises(DataError, match="would now go through no code of your own"):
            build(source, out, **mode)
    assert build(source, out, transform=by_two, overwrite=True).status == "overwritten"
    assert_images(out, lambda image: image + 2)


@pytest.mark.parametrize(("amount", "reused"), [(1, 3), (2, 0)])
def test_a_rerun_reuses_only_the_same_functions_work(amount, reused, source, out):
    good = (source / "cat/3.png").read_bytes()
    (source / "cat/3.png").write_bytes(b"")
    with pytest.raises(DataError, match="1 of 4 rows"):
        build(source, out, transform=functools.partial(add, amount=1))
    (source / "cat/3.png").write_bytes(good)
    assert build(source, out, transform=functools.partial(add, amount=amount)).reused == reused
    assert_images(out, lambda image: image + amount)


def test_a_scripts_function_reaches_real_workers_and_is_known_again(source, out, tmp_path):
    script = """
        import sys
        import pandas
        from shardmill.pipelines import build

        def darken(image, row):
            return image // int(pandas.Series([1, 1]).sum())

        print(build(*sys.argv[1:], transform=[darken, lambda image, row: ~image]).status)
    """
    (tmp_path / "make.py").write_text(textwrap.dedent(script))
    command = [sys.executable, tmp_path / "make.py", source, out]
    statuses = [subprocess.check_output(command, text=True, timeout=100) for _ in range(2)]
    assert statuses == ["built\n", "up_to_date\n"]
    assert_images(out, lambda image: ~(image // 2))


def test_a_file_and_a_module_name_one_function(source, out, prep, monkeypatch):
    build(source, out, transform=f"{prep}:invert")
    assert_images(out, lambda image: 255 - image)
    before = shard_bytes(out)
    monkeypatch.chdir(prep.parent)
    again = builds.shardmill("build", source, out, "--transform=prep:invert", "--json")
    assert (again.json["status"], shard_bytes(out)) == ("up_to_date", before)


def test_plan_tries_it(source, prep):
    tried = builds.shardmill("plan", source, "--transform", f"{prep}:picky")
    assert "Tried prep.py:picky on 4 rows: 1 rejected (cat/1.png: too dark)." in tried.out
    failed = builds.shardmill("plan", source, "--transform", f"{prep}:broken")
    assert failed.status == 1 and "KeyError: 'corner'" in failed.err


def test_arrays_take_none(out):
    with pytest.raises(UsageError, match="`transform`"):
        build({"x": np.zeros((2, 4, 4, 3), np.uint8)}, out, transform=lambda image, row: image)


def test_a_resize_comes_after_it(source, out):
    spec = Spec(resize=5, format="png", filter="nearest")
    build(source, out, spec, transform=lambda image, row: image[:15, :15])
    nearest = cv2.INTER_NEAREST_EXACT
    assert_images(out, lambda image: cv2.resize(image[:15, :15], (5, 5), interpolation=nearest))
