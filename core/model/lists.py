"""A column of lists, taken apart into its items and their counts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Lists:
    """Only the outer lists may differ in length. Nothing is null.

    Attributes:
        items: the innermost values of all rows, in order.
        lengths: of each row's outer list.
        inner_shape: the lengths of the lists inside those, if they are nested.
    """

    items: pa.Array
    lengths: NDArray[Any]
    inner_shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> Self:
        """The inverse of `column`."""
        whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        items, shape = whole.flatten(), []
        while pa.types.is_fixed_size_list(items.type):
            shape.append(items.type.list_size)
            items = items.flatten()
        return cls(items, np.asarray(pc.list_value_length(whole)), tuple(shape))

    def column(self) -> pa.ChunkedArray:
        values = self.items
        for length in reversed(self.inner_shape):
            values = pa.FixedSizeListArray.from_arrays(values, length)
        return pa.chunked_array([pa.LargeListArray.from_arrays(_starts(self.lengths), values)])

    @property
    def common_length(self) -> int | None:
        """None if the rows differ, or all are empty."""
        first = int(self.lengths[0])
        return first if first and (self.lengths == first).all() else None

    @property
    def item_starts(self) -> NDArray[Any]:
        """Where each row's items start, and then where the last one's end."""
        return _starts(self.lengths * np.int64(math.prod(self.inner_shape)))

    def row_of(self, item: int) -> int:
        return int(np.searchsorted(self.item_starts, item, "right")) - 1

    def first_of_each_row(self, marked: NDArray[np.bool_]) -> Iterator[tuple[int, Any]]:
        """Yields each row that has a marked item, with that item."""
        positions = np.flatnonzero(marked)
        owners = np.searchsorted(self.item_starts, positions, "right") - 1
        rows, firsts = np.unique(owners, return_index=True)
        return zip(rows.tolist(), self.items.take(positions[firsts]).to_pylist(), strict=True)

    def packed_numbers(self, numbers: NDArray[Any]) -> pa.Array:
        """Gives each row the bytes of its share of `numbers`, which stand for the items."""
        buffers = [None, pa.py_buffer(self.item_starts * numbers.itemsize), pa.py_buffer(numbers)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.lengths), buffers)

    def packed_texts(self, end: bytes) -> pa.Array:
        """Gives each row its items' text, with `end` after each."""
        nothing, mark = (pa.scalar(each, pa.large_binary()) for each in (b"", end))
        texts = self.items.cast(pa.large_string()).cast(pa.large_binary())
        ended = pc.binary_join_element_wise(texts, mark, nothing)
        return pc.binary_join(pa.LargeListArray.from_arrays(self.item_starts, ended), nothing)


def _starts(lengths: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
