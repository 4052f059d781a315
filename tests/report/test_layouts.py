import numpy as np
import pytest

from shardmill import Spec
from shardmill.features.drawing import heat_map

from support.builds import build
from support.photos import class_folders, draw, manifest, write_image

RED, GREEN, BLUE = (250, 0, 0), (0, 250, 0), (0, 0, 250)
# The ends of the viridis colour map.
LOWEST, HIGHEST = [68, 1, 84], [253, 231, 37]


def paint(path, colour):
    return write_image(path, np.full((12, 16, 3), colour[::-1], np.uint8))


def colours(images):
    return [tuple(250 * (image[0, 0] > 128)) for image in images]


@pytest.mark.parametrize(
    "spec",
    [Spec.from_preset("kaggle"), Spec.from_preset("pixels"), Spec(sharding="beam")],
    ids=["kaggle", "pixels", "beam"],
)
def test_each_class_shows_its_own_images(tmp_path, report, spec):
    for name, colour in {"a": RED, "b": GREEN, "c": BLUE}.items():
        paint(tmp_path / f"in/{name}/1.png", colour)
    build(tmp_path / "in", tmp_path / "out", spec)
    assert colours(report(tmp_path / "out").images["samples"]) == [RED, GREEN, BLUE]


@pytest.mark.parametrize(
    ("table", "keys", "expected"),
    [
        ("image,label\nr.png,a b\ng.png,b", {"label_type": "multi"}, [RED, RED, GREEN]),
        (
            "image,a,b\nr.png,0.1,0.9\ng.png,0.8,0.2",
            {"label_type": "vector", "label_column": "a,b"},
            [GREEN, RED],
        ),
        ("image,label\nr.png,-1\ng.png,0", {}, [GREEN, RED]),
        ("image,label\nr.png,0.5\ng.png,1.5", {"label_type": "float"}, [RED, GREEN]),
        ("image\nr.png\ng.png", {"label_type": "none"}, [RED, GREEN]),
    ],
    ids=["multi", "vector", "partly labelled", "float", "none"],
)
def test_kinds_of_label(tmp_path, report, table, keys, expected):
    paint(tmp_path / "r.png", RED)
    paint(tmp_path / "g.png", GREEN)
    (tmp_path / "list.csv").write_text(table)
    build(tmp_path / "list.csv", tmp_path / "out", shuffle=False, **keys)
    assert colours(report(tmp_path / "out").images["samples"]) == expected


def test_a_pyramid_shows_every_level_and_the_attributes(tmp_path, report):
    rows = [(f"{n}.jpg", 1 if n else -1, -1) for n in range(4)]
    source = manifest(tmp_path / "faces.csv", "image,Smiling,Bald", rows)
    build(source, tmp_path / "out", Spec.from_preset("celeba"))
    page = report(tmp_path / "out")
    assert [len(image) for image in page.images["samples"]] == [128, 64, 32, 16, 8] * 4
    assert page.rows["attributes"] == [["Smiling", "75.0%"], ["Bald", "0.0%"]]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_mask_tints_only_what_it_marks(tmp_path, report, channels):
    mask = np.zeros((12, 16), np.uint8)
    mask[2:5, 3:9], mask[8:, :4] = 1, 2
    write_image(tmp_path / "mask.png", mask)
    paint(tmp_path / "a.png", (90, 90, 90))
    (tmp_path / "list.csv").write_text("image,mask\na.png,mask.png")
    keys = {"mask_column": "mask", "label_type": "none", "channels": channels}
    build(tmp_path / "list.csv", tmp_path / "out", **keys)
    _, overlaid = report(tmp_path / "out").images["samples"]
    np.testing.assert_array_equal((overlaid != 90).any(axis=2), mask > 0)
    assert len(np.unique(overlaid.reshape(-1, 3), axis=0)) == 3


def test_arrays_are_measured_and_drawn(tmp_path, report):
    field = np.random.default_rng(0).normal(1e9, 2, (6, 5, 7, 2))
    field[3, 0, 0, 0] = np.nan
    field[5] = field[4]
    others = {"flag": np.ones(6, bool), "wave": np.full((6, 300), 3 + 4j, np.complex64)}
    build({"field": field, **others}, tmp_path)
    page = report(tmp_path)
    assert sorted(page.rows["arrays"][1:]) == [
        ["field", "1e+09", f"{np.nanstd(field):.5g}", "1"],
        ["flag", "1", "0", "0"],
        ["wave", "5", "0", "0"],
    ]
    assert {image.shape[:2] for image in page.images["samples"]} == {(5, 7), (1, 1), (128, 128)}
    assert (len(page.facts["identical"]), page.facts["searched"]) == (1, 0)


def test_a_heat_map_spans_the_finite_values():
    pixels, extent = heat_map(np.array([[-1e308, 1e308, np.inf]]))
    assert pixels.tolist() == [[LOWEST, HIGHEST, [255, 0, 255]]]
    assert extent == "-1e+308 to 1e+308"
    assert heat_map(np.zeros((0, 3)))[1] == "no finite value"


def test_records_without_a_picture(tmp_path, report):
    spec = Spec(features={"name": {"type": "text", "of": "id"}})
    build(class_folders(tmp_path / "in", 3), tmp_path / "out", spec)
    page = report(tmp_path / "out")
    assert "dog/001.jpg" in page.text["samples"]
    assert not page.images


def test_markup_in_names_stays_text(tmp_path, report):
    name = '<video a="b">&amp;'
    class_folders(tmp_path / "in", 2, classes=(name, "plain"))
    write_image(tmp_path / "in" / name / f"{name}.jpg", draw(0))
    (tmp_path / "in/plain" / f"{name}.png").touch()
    build(tmp_path / "in", tmp_path / name, max_rejects=1)
    page = report(tmp_path / name)
    assert "video" not in page.tags
    assert 'a="b"' not in page.html
    for section in ("balance", "samples", "duplicates", "rejects"):
        assert name in page.text[section]


def test_many_classes_of_incompressible_images_stay_small(tmp_path, report):
    random = np.random.default_rng(0)
    for index in range(30):
        write_image(tmp_path / f"{index}.png", 255 * random.integers(0, 2, (128, 128, 3), np.uint8))
    rows = [(f"{n % 30}.png", f"{n % 1200}{'&' * 200}") for n in range(1500)]
    build(manifest(tmp_path / "list.csv", "image,label", rows), tmp_path / "out", check="header")
    page = report(tmp_path / "out", "--sample", "30")
    assert page.facts["bytes"] < 10e6
    assert "40 rows for the 1,200 classes" in page.text["samples"]
    assert "1,000, evenly spread by size, of the 1,200 classes" in page.text["balance"]
    assert "The worst 20 sets are shown" in page.text["duplicates"]
    assert "3 of 50 shown" in page.text["duplicates"]
    assert len(page.facts["identical"]) == 30
