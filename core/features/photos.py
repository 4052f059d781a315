"""The features that store the row's image or a further one: as a file, or value by value."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import pydantic

from shardmill import images
from shardmill.errors import BadRowError, UsageError, suggest
from shardmill.features.base import (
    Context,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Shape,
    StoredAs,
    Tensor,
    TfdsForm,
    shape_text,
)
from shardmill.features.copies import cannot_follow, is_named_as_mask
from shardmill.features.pictures import (
    EncodedFeature,
    PictureFeature,
    as_read,
    misshapen,
    require_shape,
    sides_of,
)
from shardmill.images.settings import Filter, Form, ImageSettings, fits_png
from shardmill.model.columns import FILE
from shardmill.model.settings import (
    ImageChannels,
    ImageDepth,
    ImageFormat,
    ImageSize,
    Settings,
    ValueRange,
)
from shardmill.wording import counted

if TYPE_CHECKING:
    from shardmill.features.resizing import Resizing
    from shardmill.images.annotations import Trail
    from shardmill.images.picture import Picture
    from shardmill.images.raster import Raster
    from shardmill.tfrecord.example import Value


class PhotoFeature(PictureFeature):
    """Says which image is stored, and at what size.

    Attributes:
        resize_from: the key of an earlier sized image to resize, in place of the row's image.
        column: names a further image's file. Only that has its own `channels`, `depth` or `range`.
    """

    size: ImageSize | None = None
    filter: Filter | None = None
    resize_from: str | None = None
    column: str | None = None
    channels: ImageChannels | None = None
    depth: ImageDepth | None = None
    range: ValueRange | None = None

    @pydantic.model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.column and self.resize_from:
            raise ValueError("column and resize_from both say which image this is; give one")
        if not self.column and (own := [key for key in Form._fields if getattr(self, key)]):
            raise ValueError(
                f"only an image with a `column` has its own {own[0]}; for the row's image, give "
                f"{own[0]} beside `features`"
            )
        return self

    @property
    def file_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.column else ()

    @property
    def is_resizable(self) -> bool:
        return self.size is None

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        return value if self.size else resizing.blended(value)

    def settings(self, spec: ImageSettings) -> ImageSettings:
        """The spec's, under its own. A range that was meant for another depth does not pass."""
        if not (self.size or self.column):
            return spec
        return spec._replace(
            resize=self.size or spec.resize,
            filter=self.filter or spec.filter,
            channels=self.channels or spec.channels,
            depth=self.depth or spec.depth,
            range=self.range or (None if self.depth else spec.range),
        )

    def filter_used(self, images: ImageSettings) -> Filter | None:
        resizes = self.size or (self.column and images.resize)
        return self.settings(images).filter if resizes else None

    def annotation(self, field: Field, ingredients: Ingredients) -> Trail:
        return images.annotations.Trail(ingredients.picture.turn)

    def _settle(self, key: str, context: Context) -> tuple[str, Shape]:
        """Gives the dtype and the shape."""
        from shardmill.features.probe import stored_kind

        context.require("images", key)
        origin = self._origin(key, context)
        dtype, channels = stored_kind(origin.column, origin.settings(context.images), context)
        return dtype, (*sides_of(self.settings(context.images)), channels)

    def _origin(self, key: str, context: Context) -> PhotoFeature:
        """The feature whose file this one's pixels come from."""
        if not self.resize_from:
            return self
        sized = {name: each for name, each in _photos_before(key, context).items() if each.size}
        if self.size is None or self.resize_from not in sized:
            raise UsageError(
                f"features.{key}.resize_from is {self.resize_from!r}. It must name an earlier "
                f"image, and both need a size. {suggest(str(self.resize_from), sized)}"
            )
        return sized[self.resize_from]._origin(self.resize_from, context)

    def _picture(self, field: Field, ingredients: Ingredients) -> Picture:
        """Gives it in the field's type, and leaves it for the features that follow."""
        if self.column:
            settings = self.settings(ingredients.images)
            picture = self._further(self.column, field.key, settings, ingredients)
            picture = _conformed(picture, field, settings)
        else:
            origin, settings = self.resize_from, ingredients.images
            picture = ingredients.pictures[origin] if origin else ingredients.picture
            picture = _conformed(picture, field, settings)
            if size := self.size:
                if picture.shape[2:] not in (field.shape[2:], (1,)):
                    raise misshapen(field, picture.shape, ingredients)
                filter = self.filter or settings.filter
                picture = images.picture.fitted(picture, size, filter, settings)
        ingredients.pictures[field.key] = picture
        return picture

    def _further(
        self, column: str, key: str, settings: ImageSettings, ingredients: Ingredients
    ) -> Picture:
        path = ingredients.row[FILE + column]
        if path == ingredients.row["path"] and settings == ingredients.images:
            return ingredients.picture
        data, trail = ingredients.file(column), ingredients.picture.annotations[key]
        assert isinstance(trail, images.annotations.Trail)
        try:
            picture = images.picture.open_alike(
                data, settings, trail.geometry, own_size=self.size is not None
            )
        except BadRowError as error:
            raise BadRowError(error.reason, f"{path} ({key!r}): {error.detail}") from None
        ingredients.losses[key] = picture.losses
        return picture


class _CompressedFeature(EncodedFeature):
    """Its keys come before a photo's in dataset.json, whose fingerprint heeds their order."""

    format: ImageFormat | None = None
    quality: int | None = pydantic.Field(None, ge=1, le=100)


class ImageFeature(PhotoFeature, _CompressedFeature):
    """An image as a file, untouched where it can be. What no PNG can hold becomes `pixels`."""

    type: Literal["image"] = "image"

    @property
    def needs_pixels(self) -> bool:
        return self.size is not None and not self.column

    def lay_out(self, key: str, context: Context) -> list[Field]:
        (dtype, shape), options = self._settle(key, context), context.images
        form = Form.of(self._origin(key, context).settings(options))
        # The spec's format is for photos, and does not bind an image with a depth of its own.
        format = self.format or (None if self.depth else options.format)
        may_be_png = fits_png(dtype, shape[2])
        may_be_jpeg = dtype == "uint8" and shape[2] in (1, 3)
        if format and not (may_be_jpeg if format == "jpeg" else may_be_png):
            raise UsageError(
                f"The feature {key!r} is {dtype} with {counted(shape[2] or 0, 'channel')}, which "
                f"TensorFlow cannot decode from a {format.upper()}. Leave out --format, and any "
                f"preset that sets it, to store it {'as a PNG' if may_be_png else 'raw'}."
            )
        if not may_be_png:
            raw = PixelsFeature(**{name: getattr(self, name) for name in _PHOTO_KEYS})
            return raw.fields(key, dtype, shape, context)
        settled = {
            "format": format or (("jpeg" if self.size else None) if form.is_photo else "png"),
            "quality": self.quality or options.quality,
            "filter": (self.filter or options.filter) if self.size or self.column else None,
        }
        return [Field(key, self.model_copy(update=settled), dtype, shape)]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        assert self.quality is not None
        picture = self._picture(field, ingredients)
        require_shape(field, as_read(picture.shape, field), ingredients)
        data = images.picture.encode_picture(picture, self.format, self.quality)
        if not (self.column or ingredients.image_file):
            ingredients.image_file = data
        return data

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        # A further image that was never laid out was found in somebody's records.
        if not self.column or self.quality:
            return super().resized(field, value, resizing)
        if is_named_as_mask(field.key):
            return resizing.nearest(value)
        raise cannot_follow(field.key, "may be a photo or a mask")

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        if self.size or self.column:
            return {}
        return super().dimensions(field, record) | {"channels": field.shape[2] or 3}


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

    def filter_used(self, images: ImageSettings) -> Filter | None:
        return self.filter or images.filter

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        names = list(self.levels)
        origins = [None, *names] if self.chain else [None] * len(names)
        levels = {
            name: ImageFeature(**dict(self.levels[name]), filter=self.filter, resize_from=origin)
            for name, origin in zip(names, origins, strict=False)
        }
        inner = dataclasses.replace(context, features=levels)
        return [field for name, image in levels.items() for field in image.lay_out(name, inner)]


class PixelsFeature(PhotoFeature):
    """Every value, row-major and little-endian. However they are stored, readers get RGB order.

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
        dtype, shape = self._settle(key, context)
        has_sizes = self.size or self.column or {"height", "width"} <= _size_keys(context).keys()
        if None in shape and not has_sizes:
            raise UsageError(
                f"The pixels in {key!r} could not be read back without their shape. Add "
                "image_size features for height and width, or resize to a fixed size."
            )
        if self.store == "int64" and dtype.startswith("float"):
            raise UsageError(f"The pixels in {key!r} are {dtype}. Give them `store: bytes`.")
        if self.order == "bgr" and shape[2] not in (1, 3):
            raise UsageError(f"The pixels in {key!r} have {shape[2]} channels. Give `order: rgb`.")
        return self.fields(key, dtype, shape, context)

    def fields(self, key: str, dtype: str, shape: Shape, context: Context) -> list[Field]:
        """Its own and, if the record has none and needs one, a key for the height."""
        height_key = _size_keys(context, key if self.size or self.column else None).get("height")
        added = []
        if height_key is None and None in shape:
            height_key = f"{key}/height"
            added = [Field(height_key, ImageSizeFeature(of="height", image=key), "int64")]
        return [
            Field(key, self.model_copy(update={"height_key": height_key}), dtype, shape),
            *added,
        ]

    def format_version(self, field: Field) -> int:
        return 2 if self.size else super().format_version(field)

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("bytes") if self.store == "bytes" else StoredAs("int64", None)

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        import cv2

        pixels = images.picture.pixels_of(self._picture(field, ingredients))
        require_shape(field, pixels.shape, ingredients)
        if pixels.dtype != field.dtype and (self.store == "bytes" or pixels.dtype.kind == "f"):
            fault = f"its values are {pixels.dtype}"
            raise misshapen(field, pixels.shape, ingredients, fault, f"Make them {field.dtype}.")
        if self.order == "bgr" and pixels.shape[2] == 3:
            is_bytes = pixels.dtype == "uint8"
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if is_bytes else pixels[..., ::-1]
        return pixels.tobytes() if self.store == "bytes" else pixels

    def keys_read(self, field: Field) -> tuple[str, ...]:
        return (field.key, self.height_key) if self.height_key else (field.key,)

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        import numpy as np

        flat, height = self._flat(field, record)
        pixels = flat.reshape(height, -1, field.shape[2] or 3)
        return np.array(pixels[..., :: -1 if self.order == "bgr" else 1], field.dtype, order="C")

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        convert = tf.io.decode_raw if self.store == "bytes" else tf.cast
        height = field.shape[0] or record[str(self.height_key)]
        flat = convert(record[field.key], tf.as_dtype(field.dtype))
        pixels = tf.reshape(flat, (height, -1, field.shape[2]))
        if self.order == "bgr":
            pixels = tf.reverse(pixels, axis=[2])
        return tf.ensure_shape(pixels, field.shape)

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        try:
            flat, height = self._flat(field, record)
        except ValueError:
            return f"{field.key!r} does not hold a whole number of {field.dtype} values"
        column = height * (field.shape[2] or 3)
        width = field.shape[1] or len(flat) // (column or 1)
        if height > 0 and width > 0 and len(flat) == column * width:
            return None
        shape = shape_text((height, *field.shape[1:]))
        return f"{field.key!r} has {len(flat):,} values, which do not make the shape {shape}"

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        if self.size or self.column:
            return {}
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
        flat = np.frombuffer(values[0], field.dtype) if isinstance(values, list) else values
        return flat, field.shape[0] or int(record[str(self.height_key)][0])


class ImageSizeFeature(Feature):
    """A dimension of the row's image after `resize`, and before any feature's own `size`.

    Attributes:
        image: the key of an earlier image, to measure that as it is stored.
    """

    type: Literal["image_size"] = "image_size"
    of: Literal["height", "width", "channels"]
    image: str | None = None

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        if self.image and self.image not in (earlier := _photos_before(key, context)):
            raise UsageError(
                f"features.{key}.image is {self.image!r}. It must name an earlier image. "
                + suggest(self.image, earlier)
            )
        return [Field(key, self, "int64")]

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("int64")

    def encode(self, field: Field, ingredients: Ingredients) -> int:
        picture = ingredients.pictures[self.image] if self.image else ingredients.picture
        if self.of == "channels":
            return picture.channels
        return picture.shape[0 if self.of == "height" else 1]

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        follows = self.of != "channels" and self.image in (None, *resizing.photos)
        return resizing.new_side(self.of) if follows else value

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        return {} if self.image else {self.of: int(record[field.key][0])}


_PHOTO_KEYS = [name for name in PhotoFeature.model_fields if name != "type"]


def follows_image_file(key: str, context: Context) -> bool:
    """Whether the row's image is stored as a file by the time that this key is encoded."""
    earlier = _photos_before(key, context).items()
    own = ((k, each) for k, each in earlier if isinstance(each, ImageFeature) and not each.column)
    return any(isinstance(each.lay_out(k, context)[0].feature, ImageFeature) for k, each in own)


def _photos_before(key: str, context: Context) -> dict[str, PhotoFeature]:
    earlier = list(context.features.items())[: list(context.features).index(key)]
    return {name: each for name, each in earlier if isinstance(each, PhotoFeature)}


def _size_keys(context: Context, image: str | None = None) -> dict[str, str]:
    sizes = ((key, f) for key, f in context.features.items() if isinstance(f, ImageSizeFeature))
    return {feature.of: key for key, feature in sizes if feature.image == image}


def _conformed(picture: Picture, field: Field, settings: ImageSettings) -> Picture:
    """Rejects a file that is unlike those from which the field was settled."""
    if picture.pixels is None:
        return picture
    if settings.channels == "all" and picture.shape[2] != field.shape[2]:
        raise BadRowError(
            "unsupported",
            f"{field.key!r} has {picture.shape[2]} channels here, and {field.shape[2]} in the "
            "first rows; give --channels 1, 3 or 4 to make them alike",
        )
    if field.dtype == "uint8" or field.dtype == picture.pixels.dtype:
        return picture
    if (pixels := images.conversion.exactly(picture.pixels, field.dtype)) is None:
        raise BadRowError(
            "unsupported",
            f"{field.key!r} has {images.conversion.describe_values(picture.pixels)} here, which "
            f"the {field.dtype} of the first rows cannot hold; "
            + ("convert it" if settings.depth == "float" else "give --depth float"),
        )
    return dataclasses.replace(picture, pixels=pixels, original=None)
