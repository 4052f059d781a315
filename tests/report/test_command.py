import shutil
import subprocess
import sys
from collections import Counter

import cv2
import numpy as np
import pytest

from shardmill.errors import DataError
from shardmill.format.published import Published
from shardmill.report.page import write_report
from shardmill.storage import storage_for

from support.builds import build, shard_files, shardmill, tree
from support.photos import class_folders, draw, write_image
from support.servers import s3_server


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Copies of three kinds, a blank image and a bad file."""
    root = tmp_path_factory.mktemp("source")
    class_folders(root / "train", 18)
    class_folders(root / "val", 4, classes=("cat", "dog"), start=50)
    shutil.copy(root / "train/cat/000.jpg", root / "train/dog/twin.jpg")
    write_image(root / "train/cat/large.png", draw(99, 120, 90))
    write_image(root / "val/cat/small.jpg", cv2.resize(draw(99, 120, 90), (60, 45)))
    write_image(root / "train/owl/blank.png", np.full((20, 20, 3), 200, np.uint8))
    (root / "train/owl/empty.jpg").touch()
    return root


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    for kind in ("plain", "gzip"):
        build(source, folder / kind, shards=4, gzip=kind == "gzip", max_rejects=1)
    return folder


@pytest.fixture
def out(built, tmp_path, request):
    return shutil.copytree(built / getattr(request, "param", "plain"), tmp_path / "out")


plain_and_gzip = pytest.mark.parametrize("out", ["plain", "gzip"], indirect=True)


def sets(listed):
    return [
        ([r["id"] for r in each["records"]], each["across_splits"], each["conflicting_labels"])
        for each in listed
    ]


@plain_and_gzip
def test_copies_are_found_marked_and_shown(out, report):
    page = report(out)
    assert sets(page.facts["identical"]) == [
        (["train/cat/000.jpg", "train/dog/twin.jpg"], False, True)
    ]
    assert sets(page.facts["near_duplicates"]) == [
        (["train/cat/large.png", "val/cat/small.jpg"], True, False)
    ]
    assert "Identical labels conflict train/cat/000.jpg" in page.text["duplicates"]
    assert "Near-duplicate across splits train/cat/large.png" in page.text["duplicates"]
    shapes = [image.shape[:2] for image in page.images["duplicates"]]
    assert shapes == [(30, 40), (30, 40), (90, 120), (45, 60)]
    assert "1 nearly blank image" in page.text["findings"]


@plain_and_gzip
def test_the_figures_are_those_of_the_source(source, out, report):
    page = report(out)
    files = [path for path in source.glob("*/*/*") if path.stat().st_size]
    counts = Counter((path.parts[-3], path.parts[-2]) for path in files)
    assert page.rows["balance"][1:] == [
        [name, *map(str, (train := counts["train", name], val := counts["val", name], train + val))]
        for name in ("cat", "dog", "owl")
    ]
    assert "1 class missing from a split" in page.text["findings"]

    images = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in files]
    values = np.concatenate([image.reshape(-1, 3) for image in images]) / 255
    shown = np.array([row[-2:] for row in page.rows["channels"][1:]], float)
    np.testing.assert_allclose(shown.T, [values.mean(axis=0), values.std(axis=0)], atol=1e-4)
    assert page.rows["sizes"][1] == ["40x30", "2"]
    assert "Widths run from 20 to 120, and heights from 20 to 90" in page.text["sizes"]

    largest = max(path.stat().st_size for path in shard_files(out, "train"))
    assert page.rows["shards"][1][-1] == f"{largest / 1000:.1f} kB"
    assert "empty 1 row" in page.text["rejects"]
    assert "train/owl/empty.jpg" in page.text["rejects"]


@plain_and_gzip
def test_a_sample_is_declared_and_identical_records_are_still_all_found(out, report):
    page = report(out, "--sample", "3")
    assert (page.facts["sampled"], len(page.facts["identical"])) == (3, 1)
    assert sum(int(row[1]) for row in page.rows["sizes"][1:]) == 3
    for section in ("duplicates", "channels", "sizes"):
        assert "a random sample of 3 of the 26 records" in page.text[section]
    assert "Sampled 3 of 26" in shardmill("report", out, "--sample", "3").out
    assert "random sample" not in report(out, "--sample", "all").html


def test_it_adds_one_marked_file_which_is_the_same_each_time(out, report):
    before = tree(out)
    first = report(out).html
    assert first.startswith("<!doctype html>\n<!-- shardmill report -->")
    assert str(out.parent) not in first
    assert report(out).html == first
    assert tree(out) == before | {"report.html": first.encode()}


def test_a_build_deletes_the_report_that_it_makes_stale(source, out, report, tmp_path):
    report(out)
    report(out, "--out", tmp_path / "kept.html")
    build(source, out, max_rejects=1, overwrite=True)
    assert not (out / "report.html").exists()
    assert (tmp_path / "kept.html").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "is not a shardmill report"),
        (["--out", "dataset.json"], "is not a shardmill report"),
        (["--out", "records"], "is a folder"),
        (["--sample", "0"], "neither a number above 0 nor 'all'"),
    ],
)
def test_mistakes_change_nothing(out, flags, message, monkeypatch):
    monkeypatch.chdir(out)
    (out / "report.html").write_text("<!doctype html>\nMy notes")
    before = tree(out)
    outcome = shardmill("report", out, *flags)
    assert (outcome.status, tree(out)) == (2, before)
    assert message in outcome.err


@pytest.mark.parametrize("kept", [0, 0.5])
@plain_and_gzip
def test_a_shard_that_is_cut_short_is_named(out, kept):
    shard = shard_files(out)[1]
    shard.write_bytes(shard.read_bytes()[: int(shard.stat().st_size * kept)])
    outcome = shardmill("report", out)
    assert outcome.status == 1
    assert f"{shard} is damaged" in outcome.err
    assert not (out / "report.html").exists()


def test_no_report_is_left_of_a_dataset_that_changed_meanwhile(out):
    info = out / "dataset.json"

    def commit_another():
        info.write_text(info.read_text().replace('"generation": 1', '"generation": 2'))

    with pytest.raises(DataError, match="while it was being read"):
        write_report(Published.at(out), None, 1, commit_another)
    assert not (out / "report.html").exists()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server, server.in_use():
        yield server


@plain_and_gzip
def test_a_dataset_in_a_bucket_gives_the_same_page(server, out, report):
    url = f"{server.new_bucket()}/out"
    for name, data in tree(out).items():
        storage_for(url).write(f"{url}/{name}", data)
    assert shardmill("report", url).status == 0
    assert storage_for(url).read(f"{url}/report.html").decode() == report(out).html


def test_neither_tensorflow_nor_beam_is_imported(out):
    script = (
        "import sys; from shardmill.launch.cli import main; main(['report', sys.argv[1]]); "
        "print({'tensorflow', 'apache_beam'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, out], text=True)
    assert "among 25 images: 1 set, 1 across splits" in printed
    assert printed.endswith("set()\n")
