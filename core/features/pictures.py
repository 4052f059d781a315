"""What the features that decode to pixels share: their shapes, and images stored as files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from shardmill import images
from shardmill.errors import BadRowError, UsageError
from shardmill.features.base import (
    Drawing,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Role,
    Shape,
    Summary,
    Tensor,
    TfdsForm,
    shape_text,
)

if TYPE_CHECKING:
    from shardmill.images.raster import Raster
    from shardmill.images.settings import ImageSettings


class PictureFeature(Feature):
    """A key that decodes to pixels: a photo's, unless a subclass says otherwise."""

    role: ClassVar[Role | None] = "input"
    summary: ClassVar[Summary | None] = "photo"

    @property
    def annotates(self) -> bool:
        return bool(self.file_columns)

    def format_version(self, field: Field) -> int:
        is_ordinary = field.dtype == "uint8" and field.shape[2] in (1, 3)
        return 1 if is_ordinary and not self.file_columns else 2

    def draw(self, field: Field, value: Any, photos: Sequence[Raster], side: int) -> Drawing:
        from shardmill.features.drawing import draw_photo

        return draw_photo(value, side)


class EncodedFeature(PictureFeature):
    """A key that holds an image file."""

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        data, channels = record[field.key][0], field.shape[2] or 3
        return images.codec.decode_pixels(data, channels, 8 if field.dtype == "uint8" else 16)

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        data, dtype = record[field.key], tf.as_dtype(field.dtype)
        pixels = tf.io.decode_image(data, field.shape[2], dtype, expand_animations=False)
        return tf.ensure_shape(pixels, field.shape)

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        try:
            shape, dtype = _described(record[field.key][0], field)
        except BadRowError as error:
            return f"{field.key!r} cannot be read as an image: {error.detail}"
        if dtype != field.dtype:
            return f"{field.key!r} holds {dtype}, but dataset.json says {field.dtype}"
        if _fits(shape, field.shape):
            return None
        declared = shape_text(field.shape)
        return f"{field.key!r} has the shape {shape_text(shape)}, but dataset.json says {declared}"

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        (height, width, _), _ = _described(record[field.key][0], field)
        return {"height": height or 0, "width": width or 0}

    def tfds_form(self, field: Field) -> TfdsForm:
        return TfdsForm("image")


def sides_of(settings: ImageSettings) -> Shape:
    """The height and the width that these give every picture."""
    size = settings.resize
    if size is None or settings.fit in ("shorter", "longer"):
        return None, None
    return size.height, size.width


def _described(data: bytes, field: Field) -> tuple[Shape, str]:
    from shardmill.images.header import read_header

    header = read_header(data)
    channels = (1 if header.grey else 3) + (header.transparent and field.shape[2] == 4)
    shape = as_read((header.height, header.width, channels), field)
    return shape, "uint16" if header.bits > 8 else "uint8"


def as_read(shape: Shape, field: Field) -> Shape:
    """Readers spread a grey file over as many channels as the field has."""
    return (*shape[:2], field.shape[2]) if shape[2:] == (1,) else shape


@lru_cache(maxsize=256)
def _fits(shape: Shape, declared: Shape) -> bool:
    pairs = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(want in (None, got) for got, want in pairs)


def require_shape(field: Field, shape: Shape, ingredients: Ingredients) -> None:
    if not _fits(shape, field.shape):
        raise misshapen(field, shape, ingredients)


def misshapen(
    field: Field, shape: Shape, ingredients: Ingredients, fault: str = "", fix: str = ""
) -> UsageError:
    """No reject, since the pipeline is at fault and not the row."""
    fault = fault or f"the spec makes it {shape_text(field.shape)}"
    fix = fix or (
        "Put ResizeImages after any step that changes the size, and keep the channels that the "
        "spec has; or give the spec the `resize` and `channels` that your step makes."
    )
    return UsageError(
        f"In the row {ingredients.row.get('id')!r}, {field.key!r} has the shape "
        f"{shape_text(shape)} (height, width, channels), but {fault}. {fix}"
    )
