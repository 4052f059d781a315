"""The features that store a row's objects. Each key has an entry for every object, in one order."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from shardmill import images
from shardmill.errors import BadRowError, UsageError
from shardmill.features.base import (
    Context,
    Drawing,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Shape,
    StoredAs,
    Tensor,
    TfdsForm,
)
from shardmill.features.photos import PhotoFeature
from shardmill.features.pictures import EncodedFeature, misshapen, sides_of
from shardmill.model.columns import OBJECT_NAMES, OBJECT_PLACES, OBJECTS, SEPARATOR

if TYPE_CHECKING:
    from shardmill.features.resizing import Resizing
    from shardmill.images.objects import Objects
    from shardmill.images.picture import Picture
    from shardmill.images.raster import Raster
    from shardmill.tfrecord.example import Kind, Value

Unit = Literal["fraction", "pixel"]

EDGES = ("xmin", "ymin", "xmax", "ymax")
_KINDS: dict[str, Kind] = {"int64": "int64", "float32": "float"}
_SIDE_ALONG = {"x": "width", "y": "height"}
_COUNT = "number of objects"


class FromObjects(Feature):
    """All of these share one annotation, so an object that is dropped leaves every key."""

    wants: ClassVar[frozenset[str]] = frozenset({"boxes"})

    def annotation_name(self, key: str) -> str:
        return OBJECTS

    def annotation(self, field: Field, ingredients: Ingredients) -> Objects:
        row, objects = ingredients.row, images.objects
        sheet = images.instances.unpack_sheet(row[OBJECTS])
        names, turn = row[OBJECT_NAMES].split(SEPARATOR), ingredients.picture.turn
        try:
            return objects.place_objects(sheet, row["label"], names, turn)
        except objects.BadObjectError as error:
            file, *places = row[OBJECT_PLACES].split(SEPARATOR)
            detail = f"{file}, {places[error.position]} ({names[error.position]!r}): {error.detail}"
        except BadRowError as error:
            detail = f"{row[OBJECT_PLACES].partition(SEPARATOR)[0]}: {error.detail}"
        raise images.instances.bad_annotation(detail)

    def format_version(self, field: Field) -> int:
        return 2

    def _require_own_image(self, key: str, context: Context) -> None:
        context.require("images", key)
        features = context.features.values()
        photos = [each for each in features if isinstance(each, PhotoFeature)]
        has_own = any(not (each.size or each.column) for each in photos)
        if not has_own and (photos or any(each.needs_pixels for each in features)):
            raise UsageError(
                f"The feature {key!r} follows the row's image, and every image in this record has "
                "a `size` or a `column` of its own. Give the size as `resize`, beside `features`."
            )

    def _objects(self, field: Field, ingredients: Ingredients) -> Objects:
        objects = objects_on(ingredients.picture)
        assert objects is not None
        if objects.size[::-1] != ingredients.shape[:2]:
            fault = f"its objects are for {objects.size}"
            fix = "Keep the picture's size, and use --resize and --fit."
            raise misshapen(field, ingredients.shape, ingredients, fault, fix)
        return objects


class _ListedFeature(FromObjects):
    """A flat list of numbers or text, whose first axis is the objects."""

    def _field(self, key: str, context: Context, dtype: str, *inner: int | None) -> list[Field]:
        self._require_own_image(key, context)
        return [Field(key, self, dtype, (None, *inner))]

    def padding(self, field: Field) -> int | str:
        return "" if field.dtype == "string" else -1

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs(_KINDS.get(field.dtype, "bytes"), None)

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        import numpy as np

        values = self._values(self._objects(field, ingredients))
        if field.dtype == "string":
            return [text.encode() for text in values]
        return np.array(values, field.dtype)

    def _values(self, objects: Objects) -> list[Any]:
        raise NotImplementedError

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        import numpy as np

        values, shape = record[field.key], _reshape_target(field.shape)
        if field.dtype == "string":
            return np.array([text.decode() for text in values], object).reshape(shape).tolist()
        return np.reshape(values, shape)

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        return tf.reshape(record[field.key], _reshape_target(field.shape))

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        count, each = len(record[field.key]), _entries_an_object(field)
        return f"{field.key!r} has {count} values, not {each} per object" if count % each else None

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        return {_COUNT: len(record[field.key]) // _entries_an_object(field)}

    def tfds_form(self, field: Field) -> TfdsForm:
        return TfdsForm("rows")


class BoxFeature(_ListedFeature):
    """One edge of each object's box, from the top left of the stored image."""

    type: Literal["box"] = "box"
    of: Literal["xmin", "ymin", "xmax", "ymax"]
    unit: Unit = "fraction"

    legend = "Each box is drawn in its class's colour."

    def lay_out(self, key: str, context: Context) -> list[Field]:
        return self._field(key, context, "float32")

    def _values(self, objects: Objects) -> list[Any]:
        at = EDGES.index(self.of)
        side = objects.size[at % 2] if self.unit == "fraction" else 1
        return [each.box[at] / side for each in objects.kept]

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        return resizing.scaled(value, _SIDE_ALONG[self.of[0]]) if self.unit == "pixel" else value

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        most = 1 if self.unit == "fraction" else math.inf
        stray = next((value for value in record[field.key] if not 0 <= float(value) <= most), None)
        return None if stray is None else f"{field.key!r} holds {stray!s}, outside the image"


class ObjectFeature(_ListedFeature):
    """Each object's class number, class name, area in square pixels, or one of its flags."""

    type: Literal["object"] = "object"
    of: Literal["label", "name", "area", "is_crowd", "difficult", "truncated", "group_of"]

    def lay_out(self, key: str, context: Context) -> list[Field]:
        return self._field(
            key, context, {"name": "string", "area": "float32"}.get(self.of, "int64")
        )

    def _values(self, objects: Objects) -> list[Any]:
        if self.of in ("label", "name", "area"):
            return [getattr(each, self.of) for each in objects.kept]
        return [getattr(each.given, self.of) for each in objects.kept]

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        return resizing.scaled(value, "height", "width") if self.of == "area" else value


class KeypointFeature(_ListedFeature):
    """A value for each keypoint of each object, or each object's `count` of labelled ones.

    An unlabelled keypoint has 0 for `x`, `y` and `visibility`.

    Attributes:
        names: the keypoints, in order. By default all that the source has.
    """

    type: Literal["keypoint"] = "keypoint"
    of: Literal["x", "y", "visibility", "name", "count"]
    unit: Unit = "fraction"
    names: tuple[str, ...] | None = None

    wants = frozenset({"boxes", "keypoints"})
    legend = "A keypoint is a dot, or a ring if it is hidden."

    def lay_out(self, key: str, context: Context) -> list[Field]:
        found = context.listing.keypoint_names
        earlier = (each.feature for each in context.earlier if each.key == key)
        known = next((each.names for each in earlier if isinstance(each, KeypointFeature)), None)
        names = self.names or tuple(dict.fromkeys((*(known or ()), *found)))
        if self.names and not set(names) & set(found):
            raise UsageError(
                f"features.{key}.names has none of the source's keypoints: {', '.join(found)}."
            )
        dtype = {"x": "float32", "y": "float32", "name": "string"}.get(self.of, "int64")
        inner = () if self.of == "count" else (len(names),)
        return self.model_copy(update={"names": names})._field(key, context, dtype, *inner)

    def _values(self, objects: Objects) -> list[Any]:
        names = self.names or ()
        if self.of == "name":
            return list(names) * len(objects.kept)
        if self.of == "count":
            return [len(each.keypoints.keys() & names) for each in objects.kept]
        at = ("x", "y", "visibility").index(self.of)
        values = [each.keypoints.get(n, (0, 0, 0))[at] for each in objects.kept for n in names]
        if self.of == "visibility" or self.unit == "pixel":
            return values
        return [value / objects.size[at] for value in values]

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        is_length = self.unit == "pixel" and self.of in _SIDE_ALONG
        return resizing.scaled(value, _SIDE_ALONG[self.of]) if is_length else value


class ObjectMaskFeature(_ListedFeature):
    """A PNG of 0 and 1 for each object, of the whole image's size."""

    type: Literal["object_mask"] = "object_mask"

    wants = frozenset({"boxes", "masks"})
    legend = "An object's mask tints it."

    def lay_out(self, key: str, context: Context) -> list[Field]:
        return self._field(key, context, "uint8", *sides_of(context.images))

    def padding(self, field: Field) -> int:
        return 0

    def encode(self, field: Field, ingredients: Ingredients) -> list[bytes]:
        objects = self._objects(field, ingredients)
        return [images.sparse_png.encode_sparse_mask(objects.mask(each)) for each in objects.kept]

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        import numpy as np

        masks = [images.codec.decode_pixels(data, 1)[..., 0] for data in record[field.key]]
        return np.stack(masks) if masks else np.zeros([n or 0 for n in field.shape], np.uint8)

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        def decode(data: Tensor) -> Tensor:
            return tf.io.decode_png(data, 1)[..., 0]

        files, signature = record[field.key], tf.TensorSpec(field.shape[1:], tf.uint8)
        masks = tf.cond(
            tf.size(files) > 0,
            lambda: tf.map_fn(decode, files, fn_output_signature=signature),
            lambda: tf.zeros([length or 0 for length in field.shape], tf.uint8),
        )
        return tf.ensure_shape(masks, field.shape)

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        tf = resizing.tf
        # With no mask to measure, the key alone does not know the image's size.
        shape = tf.shape(value, tf.int64)[0], *map(resizing.old_side, ("height", "width"))
        return resizing.nearest(tf.reshape(value, shape), first_axis=1)

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        try:
            sizes = _sizes(record[field.key])
        except BadRowError as error:
            return f"{field.key!r} holds a mask that cannot be read: {error.detail}"
        return f"{field.key!r} holds masks of different sizes" if len(sizes) > 1 else None

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        found = {_COUNT: len(record[field.key])}
        for height, width in _sizes(record[field.key][:1]):
            found |= {"height": height, "width": width}
        return found

    def tfds_form(self, field: Field) -> TfdsForm:
        return TfdsForm("files", f"TFDS gives {field.key!r} as PNG files, one for each object.")


class ClassMaskFeature(FromObjects, EncodedFeature):
    """One PNG of class numbers, with 0 for the background. Smaller objects lie on larger ones."""

    type: Literal["class_mask"] = "class_mask"

    wants = frozenset({"boxes", "masks"})
    role = "target"
    precedence = 3
    summary = None
    legend = "A mask tints its image wherever it is not 0."

    @property
    def annotates(self) -> bool:
        return True

    def lay_out(self, key: str, context: Context) -> list[Field]:
        self._require_own_image(key, context)
        if (highest := max(context.listing.classes.values(), default=0)) > 65535:
            raise UsageError(
                f"The mask {key!r} cannot hold the class number {highest}. Give --classes a list "
                "of the names, to number them from 1."
            )
        dtype = "uint8" if highest < 256 else "uint16"
        return [Field(key, self, dtype, (*sides_of(context.images), 1))]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        import numpy as np

        objects = self._objects(field, ingredients)
        classes = np.zeros((*objects.size[::-1], 1), field.dtype)
        for each in sorted(objects.kept, key=lambda each: -each.area):
            np.copyto(classes, each.label, where=objects.mask(each).view(bool))
        return images.codec.encode_mask(classes)

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        return resizing.nearest(value)

    def draw(self, field: Field, value: Any, photos: Sequence[Raster], side: int) -> Drawing:
        from shardmill.features.drawing import draw_mask

        return draw_mask(value, photos, side)


def objects_on(picture: Picture | None) -> Objects | None:
    if picture is None or OBJECTS not in picture.annotations:
        return None
    return cast("Objects", picture.annotations[OBJECTS])


def _reshape_target(shape: Shape) -> list[int]:
    return [length or -1 for length in shape]


def _entries_an_object(field: Field) -> int:
    return math.prod(length or 1 for length in field.shape)


def _sizes(files: Any) -> set[tuple[int, int]]:
    from shardmill.images.header import read_header

    return {(header.height, header.width) for header in map(read_header, files)}
