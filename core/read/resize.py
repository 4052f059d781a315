"""What `load` does for `resize`. Each feature says how its own value follows."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic

from shardmill.errors import UsageError
from shardmill.features.base import Tensor
from shardmill.features.layout import Layout
from shardmill.features.resizing import Resizing
from shardmill.images.settings import Size
from shardmill.model.settings import ImageSize
from shardmill.sources.coordinates import named_as_places
from shardmill.wording import quoted


def parse_size(given: object) -> Size:
    """Takes what the spec's `resize` takes."""
    try:
        return pydantic.TypeAdapter[Size](ImageSize).validate_python(given)
    except pydantic.ValidationError:
        raise UsageError(
            f"resize is {given!r}. Give a side from 1 to 65500, as in 224, or the width and then "
            "the height, as in (224, 160) or '224x160'."
        ) from None


class Resizer:
    """Stretches the decoded records of a layout.

    Args:
        label_parts: the names of the numbers in a label that is a vector.
    """

    def __init__(self, layout: Layout, size: Size, label_parts: Sequence[str] = ()) -> None:
        self._fields, self._size = layout.fields, size
        photos = [field for field in layout.fields if field.feature.is_resizable]
        self._photos = [f.key for f in sorted(photos, key=lambda f: bool(f.feature.file_columns))]
        if not photos:
            reason = "a `size` of their own, which they keep"
            found = f"The images here have {reason}" if layout.photos else "These records have none"
            raise UsageError(f"resize is for images. {found}. Leave out resize.")
        lists = {field.key for field in layout.fields if field.shape or field.dtype == "string"}
        self._places = named_as_places([field.key for field in layout.fields], lists)
        self._warn_of_columns(label_parts if layout.playing("target") else ())

    def __call__(self, record: Mapping[str, Tensor], tf: Any) -> dict[str, Tensor]:
        resizing = Resizing(self._size, record, self._photos, self._places, tf)
        return {f.key: f.feature.resized(f, record[f.key], resizing) for f in self._fields}

    def _warn_of_columns(self, label_parts: Sequence[str]) -> None:
        """As a build does: only their names say that a table's numbers are places in the image."""
        fields = [field for field in self._fields if not field.feature.file_columns]
        columns = [name for field in fields for name in field.feature.columns_read]
        lists = {name for f in fields if f.shape for name in f.feature.columns_read}
        if found := named_as_places([*columns, *label_parts], lists):
            warnings.warn(
                f"The columns {quoted(found, 8)} seem to be coordinates, and do not follow resize. "
                "Fractions of the width and height stay true, and pixels do not.",
                stacklevel=2,
            )
