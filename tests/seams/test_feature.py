"""A feature type that is defined here, and nowhere else, works in every part of shardmill."""

import ast
import base64
import json
import re
import shutil
from typing import Literal

import cv2
import numpy as np
import pytest

import shardmill
from shardmill.features.base import TYPES, Drawing, Feature, Field, StoredAs, TfdsForm

from support import builds
from support.photos import write_image
from support.public_data import ROOT
from support.records import rewrite_record

COLOURS = {"blue": (0, 0, 200), "red": (200, 10, 0)}


class Tint(Feature):
    """The picture's mean colour, from 0 to `white`."""

    type: Literal["tint"] = "tint"
    white: int = 255

    role = "target"
    precedence = 10
    summary = "numbers"
    legend = "A swatch shows the mean colour."

    @property
    def needs_pixels(self):
        return True

    def lay_out(self, key, context):
        context.require("images", key)
        return [Field(key, self, "int64", (3,))]

    def stored_as(self, field):
        return StoredAs("int64", 3)

    def encode(self, field, ingredients):
        return (ingredients.pixels.mean(axis=(0, 1)) * self.white / 255).round().astype(np.int64)

    def decode(self, field, record):
        return record[field.key]

    def check(self, field, record):
        top = record[field.key].max()
        return f"{field.key!r} reaches {top}, past {self.white}" if top > self.white else None

    def tfds_form(self, field):
        return TfdsForm(caveat=f"White is {self.white} in {field.key!r}.")

    def draw(self, field, value, photos, side):
        return Drawing(np.full((5, 7, 3), value * 255 // self.white, np.uint8), "swatch")


SPEC = """
shuffle: false
features:
  image: {type: image}
  label: {type: label}
  mean: {type: tint, white: 510}
"""
MEANS = [[0, 0, 400], [400, 20, 0]]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("tint")
    for name, colour in COLOURS.items():
        write_image(root / f"in/{name}/a.png", np.full((12, 16, 3), colour[::-1], np.uint8))
    (root / "spec.yaml").write_text(SPEC)
    outcome = builds.shardmill("build", root / "in", root / "out", "--spec", root / "spec.yaml")
    assert outcome.status == 0, outcome.err
    return root / "out"


@pytest.fixture
def out(built, tmp_path):
    return shutil.copytree(built, tmp_path / "out")


def test_a_spec_and_the_description_name_it(built):
    spec = shardmill.Spec(features={"mean": {"type": "tint", "white": 9}})
    assert spec == shardmill.Spec(features={"mean": Tint(white=9)})
    assert "white: 9" in spec.to_yaml()
    with pytest.raises(shardmill.UsageError, match=r"mean\.wite .* Did you mean 'white'"):
        shardmill.Spec(features={"mean": {"type": "tint", "wite": 9}})
    described = builds.description(built)["features"]["mean"]
    assert described == {"type": "tint", "white": 510, "dtype": "int64", "shape": [3]}


@pytest.mark.parametrize("reader", ["load", "open"])
def test_readers_decode_it_and_take_it_for_the_target(built, reader):
    read = getattr(shardmill, reader)
    assert [np.array(record["mean"]).tolist() for record in read(built)] == MEANS
    pairs = [(image.shape, np.array(mean).tolist()) for image, mean in read(built, supervised=True)]
    assert pairs == [((12, 16, 3), mean) for mean in MEANS]


def test_its_own_check_catches_a_bad_record(out):
    assert builds.shardmill("verify", out).status == 0
    rewrite_record(builds.shard_files(out)[0], 1, mean=np.array([511, 0, 0]))
    outcome = builds.shardmill("verify", out)
    assert outcome.status == 1
    assert "in record 2, 'mean' reaches 511, past 510" in outcome.err


def test_it_is_exported_to_tfds(out):
    warnings = builds.shardmill("export", "tfds", out, "--json").json["warnings"]
    assert warnings == ["White is 510 in 'mean'."]
    features = json.loads((out / "features.json").read_text())["featuresDict"]["features"]
    tensor = {"shape": {"dimensions": ["3"]}, "dtype": "int64", "encoding": "none"}
    assert features["mean"]["tensor"] == tensor
    pair = json.loads((out / "dataset_info.json").read_text())["supervisedKeys"]["tuple"]["items"]
    assert pair == [{"featureKey": "image"}, {"featureKey": "mean"}]


def test_the_report_draws_and_measures_it(out):
    assert builds.shardmill("report", out).status == 0
    page = (out / "report.html").read_text()
    files = map(base64.b64decode, re.findall(r'base64,([^"]+)" alt="mean"', page))
    swatches = [cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR) for file in files]
    expected = [np.full((5, 7, 3), colour[::-1]) for colour in COLOURS.values()]
    np.testing.assert_array_equal(swatches, expected)
    assert Tint.legend in page
    assert f">{np.mean(MEANS):.5g}<" in page


def test_a_type_needs_a_name_of_its_own():
    with pytest.raises(TypeError, match="'image' is "):

        class Rival(Feature):
            type: Literal["image"] = "image"

    with pytest.raises(TypeError, match=r"type: Literal\['loose'\]"):

        class Loose(Feature):
            type: str = "loose"

    class Paler(Tint):
        white: int = 100

    assert (TYPES["tint"], "loose" in TYPES) == (Tint, False)


def type_tests(code):
    """The lines that do more with a feature's class than make one, or that compare its `type`."""
    classes = {base.__name__ for each in TYPES.values() for base in each.__mro__}
    classes -= {base.__name__ for base in Feature.__mro__}

    def names_a_type(node):
        return any(isinstance(n, ast.Constant) and n.value in TYPES for n in ast.walk(node))

    for parent in ast.walk(ast.parse(code)):
        for node in ast.iter_child_nodes(parent):
            name = getattr(node, "attr", None) or getattr(node, "id", None)
            is_made = node is getattr(parent, "func", None) or isinstance(parent, ast.IfExp)
            is_compared = isinstance(parent, ast.Compare | ast.Match) and (
                names_a_type(parent) or "feature" in ast.unparse(node)
            )
            if (name in classes and not is_made) or (name == "type" and is_compared):
                yield node.lineno


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(each, features.MaskFeature)",
        "isinstance(each, EncodedFeature | TextFeature)",
        "layout.first(features.ImageFeature)",
        "type(each) is LabelFeature",
        "each.type == 'mask'",
        "field.feature.type in wanted",
        "match each:\n case features.TextFeature(): pass",
        "match each.type:\n case 'array': pass",
    ],
)
def test_the_scan_knows_a_type_test(code):
    assert list(type_tests(code))


def test_nothing_outside_features_tests_a_type():
    folders = [ROOT / name for name in ("core", "transforms", "pipelines", "launch")]
    files = [path for folder in folders for path in folder.rglob("*.py")]
    outside = [path for path in files if ROOT / "core/features" not in path.parents]
    assert [f"{path}:{line}" for path in outside for line in type_tests(path.read_text())] == []
    templates = "".join(path.read_text() for path in (ROOT / "core").rglob("*.html"))
    # The one use prints the name.
    assert re.findall(r"feature\.type.{0,10}", templates) == ["feature.type | replace"]
