"""The features that hold an array's raw data."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from shardmill.errors import BadRowError, UsageError, suggest
from shardmill.features.base import (
    TARGET_PREFIX,
    Context,
    Drawing,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Role,
    Shape,
    StoredAs,
    Tensor,
    TfdsForm,
    shape_text,
)
from shardmill.model.columns import COLUMN, FILE, PREPARED
from shardmill.model.settings import ArrayShape, Names

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from shardmill.images.raster import Raster
    from shardmill.tfrecord.example import Value

_YES = ["1", "+1", "1.0"]
_NO = ["0", "-1", "0.0", "-1.0"]
# tf.io.decode_raw lacks these two, but gives their bits under another name.
_SAME_BITS = {"uint32": "int32", "uint64": "int64"}
# If this share of the files has one shape, the others may well be mistakes.
_NEARLY_ALL = 0.8


class RawFeature(Feature):
    """A key that holds an array's data, in C order and little-endian."""

    def shape_in(self, field: Field, record: Mapping[str, Any]) -> Any:
        """The shape of one record's array. `record` holds NumPy's values or TensorFlow's."""
        return [-1 if length is None else length for length in field.shape]

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        import numpy as np

        values = np.frombuffer(record[field.key][0], np.dtype(field.dtype).newbyteorder("<"))
        return values.astype(field.dtype).reshape(self.shape_in(field, record))

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        values = tf.io.decode_raw(record[field.key], _SAME_BITS.get(field.dtype, field.dtype))
        if field.dtype in _SAME_BITS:
            values = tf.bitcast(values, field.dtype)
        shape = tf.reshape(tf.cast(self.shape_in(field, record), tf.int64), [len(field.shape)])
        return tf.ensure_shape(tf.reshape(values, shape), field.shape)

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        import numpy as np

        shape = tuple(map(int, self.shape_in(field, record)))
        if min(shape, default=0) < 0 or not _fits(shape, field.shape):
            declared = shape_text(field.shape)
            return f"{field.key!r} has the shape {shape}, but dataset.json says {declared}"
        size = math.prod(shape) * np.dtype(field.dtype).itemsize
        found = len(record[field.key][0])
        return None if found == size else f"{field.key!r} has {found:,} bytes, not {size:,}"


class AttributesFeature(RawFeature):
    """One byte a column: 1 stays 1, and -1 and 0 become 0. Anything else rejects the row.

    Attributes:
        columns: by default, every column of the manifest that has no other role.
    """

    type: Literal["attributes"] = "attributes"
    columns: Names = ()

    role = "target"
    precedence = 1
    summary = "flags"

    @property
    def columns_read(self) -> tuple[str, ...]:
        return self.columns

    @property
    def wants_spare_columns(self) -> bool:
        return not self.columns

    def lay_out(self, key: str, context: Context) -> list[Field]:
        columns = self.columns or context.listing.spare_columns
        if not columns:
            raise UsageError(
                f"The feature {key!r} needs a table with a column for each attribute, "
                "and the source has none. Give the attribute list as SOURCE."
            )
        for name in columns:
            context.column(name, key)
        return [Field(key, self.model_copy(update={"columns": columns}), "uint8", (len(columns),))]

    def prepare(self, field: Field, rows: Any) -> Any:
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        from shardmill.model.rows import reject_rows

        flags = np.empty((len(rows), len(self.columns)), np.uint8)
        faults: dict[int, str] = {}
        for position, name in enumerate(self.columns):
            cells = rows[COLUMN + name]
            # One stray cell makes text of a whole column.
            yes, no = (_YES, _NO) if pa.types.is_string(cells.type) else ([1], [0, -1])
            flags[:, position] = pc.is_in(cells, pa.array(yes, cells.type)).to_numpy()
            valid = pc.is_in(cells, pa.array([*yes, *no], cells.type)).to_numpy()
            flags[~valid, position] = 2  # never stored, but mending the cell must change the row
            for index in np.flatnonzero(~valid):
                value = cells[index].cast(pa.string()).as_py().replace("nan", "")
                faults.setdefault(int(index), f"{name} is {value!r}; give 1, 0 or -1")
        width = pa.binary(len(self.columns))
        packed = pa.FixedSizeBinaryArray.from_buffers(width, len(rows), [None, pa.py_buffer(flags)])
        return reject_rows(rows.append_column(PREPARED + field.key, packed), "bad_value", faults)

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        packed: bytes = ingredients.row[PREPARED + field.key]
        return packed


class ArrayFeature(RawFeature):
    """One row of a NumPy array, or the whole array in a .npy file of the row's.

    Attributes:
        array: the array's name in the source; by default the key.
        column: the column that names the files, unless they are the source's own samples.
        shape: a file's, with None where it varies. By default, what a sample of the files shows.
        supervised: its place in the pair that `supervised=True` gives. For a file, found unaided.
        shape_key: where a reader finds a shape that varies. Found unaided.
    """

    type: Literal["array"] = "array"
    array: str | None = None
    column: str | None = None
    shape: ArrayShape | None = None
    supervised: Role | None = None
    shape_key: str | None = None

    # Beside an image or a label, it is not what a pair is made of.
    precedence = -1
    summary = "numbers"
    legend = (
        "A heat map shows an array's two longest axes, at the middle of any others, from its "
        "lowest value (violet) to its highest (yellow). Magenta is NaN or infinite."
    )

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if self.array and self.column:
            raise ValueError("give array or column, and not both")
        return self

    @property
    def role(self) -> Role | None:  # type: ignore[override]
        return self.supervised

    @property
    def file_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.column else ()

    @property
    def reads_own_array(self) -> bool:
        return not (self.array or self.column)

    def blob_name(self, key: str) -> str:
        return self.array or key

    def lay_out(self, key: str, context: Context) -> list[Field]:
        if (files := self._files(context)) is None:
            return [self._lay_out_row(key, context)]
        dtype, shape = self._earlier_type(key, context) or self._sampled_type(files, context)
        shape_key = f"{key}_shape" if None in shape else None
        role = self.supervised or _role_of(key, context)
        settled = self.model_copy(update={"shape_key": shape_key, "supervised": role})
        fields = [Field(key, settled, dtype, shape)]
        if shape_key:
            fields.append(
                Field(shape_key, ShapeFeature(column=self.column), "int64", (len(shape),))
            )
        return fields

    def warnings(self, key: str, context: Context) -> list[str]:
        files = self._files(context)
        if files is None or self.shape is not None or self._earlier_type(key, context):
            return []
        shapes = self._sample(files, context)[1]
        [(usual, count)] = Counter(shapes.values()).most_common(1)
        if count == len(shapes) or count < _NEARLY_ALL * len(shapes):
            return []
        odd = next(path for path, shape in shapes.items() if shape != usual)
        return [
            f"{count} of the {len(shapes)} arrays tried have the shape {usual}, but {odd} has "
            f"{shapes[odd]}, so {key!r} is stored with a shape that varies. If it does, give "
            f"{self._declaring(_covering(shapes.values()))}; to reject the odd ones, give "
            f"{self._declaring(usual)}."
        ]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        if self.array:
            return ingredients.arrays[self.array]
        values = _read_file(self.column, ingredients)
        if fault := self._misfit(field, values):
            raise BadRowError("bad_value", f"{_place(self.column, ingredients)} {fault}")
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()

    def format_version(self, field: Field) -> int:
        return 1 if self.array and not self.supervised else 2

    def keys_read(self, field: Field) -> tuple[str, ...]:
        return (field.key, self.shape_key) if self.shape_key else (field.key,)

    def shape_in(self, field: Field, record: Mapping[str, Any]) -> Any:
        return record[self.shape_key] if self.shape_key else super().shape_in(field, record)

    def tfds_form(self, field: Field) -> TfdsForm:
        if field.dtype == "uint32":
            return TfdsForm(
                "bytes", f"TFDS cannot decode uint32, and gives {field.key!r} as bytes."
            )
        return TfdsForm()

    def draw(self, field: Field, value: Any, photos: Sequence[Raster], side: int) -> Drawing:
        from shardmill.features.drawing import draw_array

        return draw_array(value, side)

    def _files(self, context: Context) -> Any:
        """The column of its files' paths, unless it is a row of an array."""
        from shardmill.model.blobs import ARRAY

        if self.column:
            return context.listing.rows[FILE + self.column]
        has_own = self.reads_own_array and context.has_blob(ARRAY)
        return context.listing.rows["path"] if has_own else None

    def _lay_out_row(self, key: str, context: Context) -> Field:
        name, arrays = self.blob_name(key), context.listing.blobs.arrays.get("")
        if not arrays:
            kind = "images" if context.listing.blobs.has_images else "one .npy file per row"
            raise UsageError(
                f"The feature {key!r} is made from arrays, but the source holds {kind}. Remove it, "
                "or give it the `column` that names its .npy files."
            )
        if name not in arrays:
            raise UsageError(
                f"The feature {key!r} reads the array {name!r}, which the source lacks. "
                + suggest(name, arrays)
            )
        shape = arrays[name].shape[1:]
        if self.shape not in (None, shape):
            raise UsageError(
                f"features.{key}.shape is {self.shape}, but a row of {name!r} has the shape "
                f"{shape}. Leave it out."
            )
        return Field(key, self.model_copy(update={"array": name}), arrays[name].dtype.name, shape)

    def _earlier_type(self, key: str, context: Context) -> tuple[str, Shape] | None:
        """An append keeps the dataset's, whatever a sample of the files would show today."""
        earlier = (f for f in context.earlier if f.key == key and f.feature.type == self.type)
        return next(((f.dtype, f.shape) for f in earlier if self.shape in (None, f.shape)), None)

    def _sample(self, files: Any, context: Context) -> tuple[str, dict[str, Shape]]:
        if (key := (self.type, self.column)) not in context.memo:
            context.memo[key] = _usual_files(files)
        sample: tuple[str, dict[str, Shape]] = context.memo[key]
        return sample

    def _sampled_type(self, files: Any, context: Context) -> tuple[str, Shape]:
        dtype, shapes = self._sample(files, context)
        return dtype, _covering(shapes.values()) if self.shape is None else self.shape

    def _misfit(self, field: Field, values: NDArray[Any]) -> str | None:
        if values.dtype.name != field.dtype:
            return f"is {values.dtype.name}, and the others are {field.dtype}. Save all alike"
        if _fits(values.shape, field.shape):
            return None
        fault = f"has the shape {values.shape}, not {shape_text(field.shape) or '()'}"
        if values.ndim != len(field.shape):
            return f"{fault}. Lengths may vary, but save all with one number of axes"
        wider = _covering([values.shape, field.shape])
        return f"{fault}. If shapes vary, give {self._declaring(wider)}"

    def _declaring(self, shape: Shape) -> str:
        lengths = ["any" if length is None else str(length) for length in shape]
        if self.column:
            return f"the feature `shape: [{', '.join(lengths)}]`"
        return f"--array-shape {','.join(lengths)}"


class ShapeFeature(Feature):
    """The shape of the array in a .npy file of the row's. An array that varies adds one itself."""

    type: Literal["array_shape"] = "array_shape"
    column: str | None = None

    def lay_out(self, key: str, context: Context) -> list[Field]:
        raise UsageError(f"The feature {key!r} comes with any array that varies. Remove it.")

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("int64", field.shape[0])

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        import numpy as np

        return np.array(_read_file(self.column, ingredients).shape, np.int64)

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        return record[field.key]

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        return tf.reshape(record[field.key], field.shape)


def _read_file(column: str | None, ingredients: Ingredients) -> NDArray[Any]:
    from shardmill.model.blobs import ARRAY
    from shardmill.model.npy import read_sample

    data = ingredients.file(column) if column else ingredients.arrays[ARRAY]
    try:
        return read_sample(data)
    except BadRowError as error:
        raise BadRowError(error.reason, f"{_place(column, ingredients)} {error.detail}") from None


def _place(column: str | None, ingredients: Ingredients) -> str:
    """A reject is listed with the row's own file, so only another needs naming."""
    return str(ingredients.row[FILE + column]) if column else "the file"


def _usual_files(files: Any) -> tuple[str, dict[str, Shape]]:
    """The commonest dtype in a sample, and the shapes with it and the commonest number of axes."""
    from shardmill.model.npy import sample_headers

    headers = sample_headers(files)
    kinds = {path: (each.dtype.name, len(each.shape)) for path, each in headers.items()}
    [(usual, _)] = Counter(kinds.values()).most_common(1)
    return usual[0], {path: headers[path].shape for path in kinds if kinds[path] == usual}


def _covering(shapes: Iterable[Shape]) -> Shape:
    return tuple(axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True))


def _fits(shape: Shape, declared: Shape) -> bool:
    return len(shape) == len(declared) and _covering([shape, declared]) == declared


def _role_of(key: str, context: Context) -> Role | None:
    """An array completes a pair with a label or an image. Arrays alone go by their names."""
    roles = {each.role for each in context.features.values()}
    if key.startswith(TARGET_PREFIX):
        return "target" if "input" in roles else None
    return "input" if "target" in roles else None
