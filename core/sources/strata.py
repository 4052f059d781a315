"""The values that splits are balanced on."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from shardmill.features import precision
from shardmill.sources import numbers
from shardmill.sources.combined import Combined
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks

_MAX_BINS = 10
_ROWS_PER_BIN = 10
# Up to this many whole numbers are taken for categories, such as sites or grades.
_MAX_CATEGORIES = 50


def bins(values: npt.NDArray[np.floating[Any]]) -> Cells:
    """Names each number's quantile bin; null for NaN."""
    finite = np.isfinite(values)
    count = int(np.clip(finite.sum() // _ROWS_PER_BIN, 2, _MAX_BINS))
    shares = np.arange(1, count) / count
    edges = np.quantile(values[finite], shares, method="lower") if finite.any() else shares
    positions = pa.array(np.searchsorted(edges, values), mask=~finite)
    return pa.chunked_array([pa.array([f"bin {at}" for at in range(count)]).take(positions)])


def column_strata(sources: Combined, name: str, remarks: Remarks) -> Cells:
    """Gives a column's values, or their quantile bins if it is continuous."""
    text = sources.text(name)
    if not numbers.are_numbers(text).all():
        return text
    values = precision.to_numbers(numbers.with_points(text, name, sources))
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= (_MAX_BINS if (distinct % 1).any() else _MAX_CATEGORIES):
        return text
    remarks.notes.append(f"{name!r} is continuous, so splits are balanced on its quantiles")
    return bins(values)
