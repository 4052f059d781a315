"""The features that are made from the row's picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pydantic

from shardmill import images
from shardmill.errors import BadRowError, UsageError, suggest
from shardmill.features.base import (
    Context,
    Drawing,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Role,
    Shape,
    StoredAs,
    Summary,
    Tensor,
    TfdsForm,
    shape_text,
)
from shardmill.images.settings import Filter
from shardmill.model.settings import ImageFormat, ImageSize, Settings

if TYPE_CHECKING:
    from shardmill.images.raster import Raster
    from shardmill.tfrecord.example import Value


class PictureFeature(Feature):
    """A key that decodes to pixels: a photo's, unless a subclass says otherwise."""

    role: ClassVar[Role | None] = "input"
    summary: ClassVar[Summary | None] = "photo"

    def draw(self, field: Field, value: Any, photos: Sequence[Raster], side: int) -> Drawing:
        from shardmill.features.drawing import draw_photo

        return draw_photo(value, side)


class EncodedFeature(PictureFeature):
    """A key that holds an image file."""

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        return images.codec.decode_pixels(record[field.key][0], field.shape[2] or 3)

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        pixels = tf.io.decode_image(record[field.key], field.shape[2], expand_animations=False)
        return tf.ensure_shape(pixels, field.shape)

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        try:
            shape = _file_shape(record[field.key][0], field)
        except BadRowError as error:
            return f"{field.key!r} cannot be read as an image: {error.detail}"
        if _fits(shape, field.shape):
            return None
        declared = shape_text(field.shape)
        return f"{field.key!r} has the shape {shape_text(shape)}, but dataset.json says {declared}"

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        height, width, _ = _file_shape(record[field.key][0], field)
        return {"height": height or 0, "width": width or 0}

    def tfds_form(self, field: Field) -> TfdsForm:
        return TfdsForm("image")


class ImageFeature(EncodedFeature):
    """The row's image as a file: untouched where it can be, and at a size of its own if given.

    Attributes:
        resize_from: the key of an earlier sized image to resize, in place of the row's image.
    """

    type: Literal["image"] = "image"
    format: ImageFormat | None = None
    quality: int | None = pydantic.Field(None, ge=1, le=100)
    size: ImageSize | None = None
    filter: Filter | None = None
    resize_from: str | None = None

    @property
    def needs_pixels(self) -> bool:
        return self.size is not None

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        if self.resize_from and key in context.features:
            self._check_origin(key, context)
        options = context.images
        settled = {
            "format": self.format or options.format or ("jpeg" if self.size else None),
            "quality": self.quality or options.quality,
            "filter": (self.filter or options.filter) if self.size else None,
        }
        shape: Shape = context.image_shape
        if self.size:
            sized = options._replace(resize=self.size)
            shape = Context(context.listing, sized, context.features).image_shape
        return [Field(key, self.model_copy(update=settled), "uint8", shape)]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        assert self.quality is not None
        if self.size is None:
            return self._encode_as_it_is(field, ingredients, self.quality)
        assert self.format is not None and self.filter is not None
        origin = ingredients.levels[self.resize_from] if self.resize_from else ingredients.pixels
        if _as_read(origin.shape, field)[2:] != field.shape[2:]:
            raise _misshapen(field, origin.shape, ingredients)
        pixels = images.geometry.fit_pixels(origin, self.size, ingredients.images.fit, self.filter)
        _require_shape(field, _as_read(pixels.shape, field), ingredients)
        ingredients.levels[field.key] = pixels
        return images.codec.encode_pixels(pixels, self.format, self.quality)

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        if self.size:
            return {}
        return super().dimensions(field, record) | {"channels": field.shape[2] or 3}

    def _encode_as_it_is(self, field: Field, ingredients: Ingredients, quality: int) -> bytes:
        _require_shape(field, _as_read(ingredients.shape, field), ingredients)
        return images.picture.encode_picture(ingredients.picture, self.format, quality)

    def _check_origin(self, key: str, context: Context) -> None:
        earlier = list(context.features)[: list(context.features).index(key)]
        sized = [name for name in earlier if getattr(context.features[name], "size", None)]
        if self.size is None or self.resize_from not in sized:
            raise UsageError(
                f"features.{key}.resize_from is {self.resize_from!r}. It must name an earlier "
                f"image, and both need a size. {suggest(str(self.resize_from), sized)}"
            )


class Level(Settings):
    size: ImageSize
    format: ImageFormat | None = None
    quality: int | None = pydantic.Field(None, ge=1, le=100)


class PyramidFeature(Feature):
    """Becomes one sized `ImageFeature` a level, under the level's name.

    Attributes:
        chain: resize each level from the one before, and not from the row's image.
    """

    type: Literal["pyramid"] = "pyramid"
    levels: dict[str, Level] = pydantic.Field(min_length=1)
    filter: Filter | None = None
    chain: bool = False

    @property
    def needs_pixels(self) -> bool:
        return True

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        inner = Context(context.listing, context.images, {})
        fields: list[Field] = []
        for name, level in self.levels.items():
            origin = fields[-1].key if self.chain and fields else None
            image = ImageFeature(**dict(level), filter=self.filter, resize_from=origin)
            fields += image.lay_out(name, inner)
        return fields


class PixelsFeature(PictureFeature):
    """Every pixel value, row-major. However they are stored, readers get uint8 RGB.

    Attributes:
        height_key: where a reader finds the height, and so the shape. Found unaided.
    """

    type: Literal["pixels"] = "pixels"
    store: Literal["bytes", "int64"] = "bytes"
    order: Literal["rgb", "bgr"] = "rgb"
    height_key: str | None = None

    @property
    def needs_pixels(self) -> bool:
        return True

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        sizes = {
            f.of: name for name, f in context.features.items() if isinstance(f, ImageSizeFeature)
        }
        if None in context.image_shape and not {"height", "width"} <= set(sizes):
            raise UsageError(
                f"The pixels in {key!r} could not be read back without their shape. Add "
                "image_size features for height and width, or resize to a fixed size."
            )
        keys = {"height_key": sizes.get("height")}
        return [Field(key, self.model_copy(update=keys), "uint8", context.image_shape)]

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("bytes") if self.store == "bytes" else StoredAs("int64", None)

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        import cv2

        pixels = ingredients.pixels
        _require_shape(field, pixels.shape, ingredients)
        if pixels.dtype != field.dtype and (self.store == "bytes" or pixels.dtype.kind == "f"):
            fault = f"its values are {pixels.dtype}"
            raise _misshapen(field, pixels.shape, ingredients, fault, f"Make them {field.dtype}.")
        if self.order == "bgr" and pixels.shape[2] == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        return pixels.tobytes() if self.store == "bytes" else pixels

    def keys_read(self, field: Field) -> tuple[str, ...]:
        return (field.key, self.height_key) if self.height_key else (field.key,)

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        import numpy as np

        flat, height = self._flat(field, record)
        pixels = flat.reshape(height, -1, field.shape[2] or 3)
        return np.array(pixels[..., ::-1] if self.order == "bgr" else pixels, np.uint8, order="C")

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        convert = tf.io.decode_raw if self.store == "bytes" else tf.cast
        height = field.shape[0] or record[str(self.height_key)]
        pixels = tf.reshape(convert(record[field.key], tf.uint8), (height, -1, field.shape[2]))
        if self.order == "bgr":
            pixels = tf.reverse(pixels, axis=[2])
        return tf.ensure_shape(pixels, field.shape)

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        flat, height = self._flat(field, record)
        column = height * (field.shape[2] or 3)
        width = field.shape[1] or len(flat) // (column or 1)
        if height > 0 and width > 0 and len(flat) == column * width:
            return None
        shape = shape_text((height, *field.shape[1:]))
        return f"{field.key!r} has {len(flat):,} values, which do not make the shape {shape}"

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        flat, height = self._flat(field, record)
        channels = field.shape[2] or 3
        return {"height": height, "width": len(flat) // (height * channels), "channels": channels}

    def tfds_form(self, field: Field) -> TfdsForm:
        caveat = f"TFDS gives {field.key!r} as it is stored, in BGR order."
        return TfdsForm(caveat=caveat if self.order == "bgr" else None)

    def _flat(self, field: Field, record: ParsedRecord) -> tuple[Raster, int]:
        """The stored values, and the picture's height."""
        import numpy as np

        values = record[field.key]
        flat = np.frombuffer(values[0], np.uint8) if isinstance(values, list) else values
        return flat, field.shape[0] or int(record[str(self.height_key)][0])


class MaskFeature(EncodedFeature):
    """The mask from `mask_column`, as a one-channel PNG with the image's geometry."""

    type: Literal["mask"] = "mask"

    role = "target"
    precedence = 3
    summary = None
    legend = "A mask tints its image wherever it is not 0."

    def blob_name(self, key: str) -> str:
        from shardmill.model.blobs import MASK

        return MASK

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        if not context.has_blob(self.blob_name(key)):
            raise UsageError(
                f"The feature {key!r} is a mask, but no row has one. Give --masks or --mask-column."
            )
        return [Field(key, self, "uint8", (*context.image_shape[:2], 1))]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        if (mask := ingredients.picture.mask_values()) is None:
            raise BadRowError("bad_mask", "the row names no mask")
        _require_shape(field, mask.shape, ingredients)
        if mask.shape[:2] != ingredients.shape[:2]:
            fault = f"its picture is {shape_text(ingredients.shape)}"
            fix = "A step that changes the picture's size has to change its `mask` alike."
            raise _misshapen(field, mask.shape, ingredients, fault, fix)
        return images.codec.encode_mask(mask)

    def draw(self, field: Field, value: Any, photos: Sequence[Raster], side: int) -> Drawing:
        from shardmill.features.drawing import draw_mask

        return draw_mask(value, photos, side)


class ImageSizeFeature(Feature):
    """A dimension of the row's image after `resize`, and before any feature's own `size`."""

    type: Literal["image_size"] = "image_size"
    of: Literal["height", "width", "channels"]

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        return [Field(key, self, "int64")]

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("int64")

    def encode(self, field: Field, ingredients: Ingredients) -> int:
        if self.of == "channels":
            return ingredients.images.channels
        return ingredients.shape[0 if self.of == "height" else 1]

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        return {self.of: int(record[field.key][0])}


def _file_shape(data: bytes, field: Field) -> Shape:
    from shardmill.images.header import read_header

    header = read_header(data)
    return _as_read((header.height, header.width, 1 if header.grey else 3), field)


def _as_read(shape: Shape, field: Field) -> Shape:
    """Readers spread a grey file over as many channels as the field has."""
    return (*shape[:2], field.shape[2]) if shape[2:] == (1,) else shape


def _fits(shape: Shape, declared: Shape) -> bool:
    pairs = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(want in (None, got) for got, want in pairs)


def _require_shape(field: Field, shape: Shape, ingredients: Ingredients) -> None:
    if not _fits(shape, field.shape):
        raise _misshapen(field, shape, ingredients)


def _misshapen(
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
