"""An annotation that is defined here, and nowhere else, follows its picture through a build."""

from typing import Literal, NamedTuple

import numpy as np
import PIL.Image
import pytest

import shardmill
from shardmill import DataError, Spec, pipelines
from shardmill.errors import BadRowError
from shardmill.features.base import Feature, Field, StoredAs
from shardmill.model.columns import COLUMN, PREPARED

from support.builds import IN_PROCESS, build

WIDTH, HEIGHT = 120, 60
# Off centre both ways, but inside any centre crop.
X, Y = 41, 17


class Dot(NamedTuple):
    x: float
    y: float

    def warped(self, geometry):
        orientation, upright, left, top, kept, resized, canvas = geometry
        x, y = (self.y, self.x) if orientation > 4 else self
        x = upright.width - x if orientation in (2, 3, 6, 7) else x
        y = upright.height - y if orientation in (3, 4, 7, 8) else y
        if not (0 <= x - left < kept.width and 0 <= y - top < kept.height):
            raise BadRowError("bad_value", "the dot is cropped away")
        return Dot(
            (x - left) * resized.width / kept.width + (canvas.width - resized.width) // 2,
            (y - top) * resized.height / kept.height + (canvas.height - resized.height) // 2,
        )


class DotFeature(Feature):
    """A point that a cell gives as "X Y", on the file as it is stored."""

    type: Literal["dot"] = "dot"
    column: str

    @property
    def columns_read(self):
        return (self.column,)

    def lay_out(self, key, context):
        return [Field(key, self, "float32", (2,))]

    def prepare(self, field, rows):
        return rows.append_column(PREPARED + field.key, rows[COLUMN + self.column])

    def annotation(self, field, ingredients):
        dot = Dot(*map(float, ingredients.row[PREPARED + field.key].split()))
        return dot.warped(ingredients.picture.turn)

    def stored_as(self, field):
        return StoredAs("float", 2)

    def encode(self, field, ingredients):
        return np.array(ingredients.picture.annotations[field.key], np.float32)


FEATURES = {"image": {"type": "image"}, "dot": {"type": "dot", "column": "at"}}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A white square around the dot, under each of the eight EXIF orientations."""
    root = tmp_path_factory.mktemp("dots")
    picture = PIL.Image.new("RGB", (WIDTH, HEIGHT))
    picture.paste("white", (X - 6, Y - 6, X + 6, Y + 6))
    for orientation in range(1, 9):
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        picture.save(root / f"{orientation}.jpg", exif=exif, quality=100)
    rows = "".join(f"{orientation}.jpg,{X} {Y}\n" for orientation in range(1, 9))
    (root / "dots.csv").write_text("image,at\n" + rows)
    return root / "dots.csv"


@pytest.mark.parametrize(
    "keys", [{}, *({"resize": 40, "fit": fit} for fit in ("crop", "pad", "stretch", "shorter"))]
)
def test_it_stays_on_what_it_marks(keys, table, tmp_path):
    build(table, tmp_path, Spec(features=FEATURES, **keys))
    records = list(shardmill.load(tmp_path).as_numpy_iterator())
    assert len({tuple(record["dot"]) for record in records}) == 8
    for record in records:
        rows, columns = np.nonzero(record["image"][..., 0] > 127)
        np.testing.assert_allclose(
            record["dot"], [columns.mean() + 0.5, rows.mean() + 0.5], atol=0.6
        )


def test_it_can_reject_its_row_and_an_edit_is_a_changed_row(table, tmp_path):
    spec, edited = Spec(features=FEATURES, resize=40), table.with_name("edited.csv")
    edited.write_text(table.read_text().replace(f"1.jpg,{X}", "1.jpg,2"))
    build(edited, tmp_path, spec, max_rejects=1)
    assert "1.jpg,bad_value,the dot is cropped away" in (tmp_path / "rejects.csv").read_text()
    with pytest.raises(DataError, match=r"1 row is changed: 1\.jpg"):
        build(table, tmp_path, spec)


def test_a_transform_may_not_change_the_size_beneath_it(table, tmp_path):
    with pytest.raises(DataError, match="its mask or other annotations"):
        pipelines.build(
            table,
            tmp_path,
            Spec(features=FEATURES),
            transform=lambda image, row: image[:30],
            beam_options=IN_PROCESS,
        )
