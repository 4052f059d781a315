"""Writes loose TFRecord files, with no pipeline and no dataset.json."""

import io
import uuid
import warnings
from collections.abc import Mapping
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import DataError, UsageError
from shardmill.limits import MAX_RECORD_BYTES
from shardmill.model.arrays import check_in_memory
from shardmill.spec import file_names
from shardmill.spec.values import parse_bytes
from shardmill.storage import paths, storage_for
from shardmill.storage.protocol import DRAFT_PREFIX
from shardmill.tfrecord.example import encode_example
from shardmill.tfrecord.framing import frame
from shardmill.tfrecord.segments import (
    DEFAULT_GZIP_LEVEL,
    Compression,
    Segment,
    SegmentWriter,
    segment_bytes_for,
)


class RotatingWriter:
    """Writes records to numbered TFRecord files, and starts another before one gets too large.

    Use it in a `with` block. It needs no pipeline, and writes no dataset.json. A file appears under
    its name only when it is complete. No file is overwritten: a number that is taken is skipped.

    Args:
        folder: The folder to write into.
        file_name: A template for the names. It needs `{index}`, and may have `{split}` and
            `{count}`, which is the number of records in the file.
        max_shard_size: The maximum size of a file on disk, in bytes or as text such as "100MB".
        last_index: The last number that was used. By default, it is the highest in the folder.
        split: The text that replaces `{split}`.
        gzip: If true, the files are compressed.

    Attributes:
        files: The paths of the files that have been finished so far.
        last_index: The number of the last finished file.

    Raises:
        UsageError: `file_name` or `max_shard_size` is not valid.
    """

    def __init__(
        self,
        folder: paths.PathLike,
        file_name: str,
        max_shard_size: int | str,
        last_index: int | None = None,
        *,
        split: str = "train",
        gzip: bool = False,
    ) -> None:
        try:
            self._cap = parse_bytes(max_shard_size)
            self._template = file_names.check_template(file_name)
            if file_names.placeholders(file_name) & {"index", "total"} != {"index"}:
                raise ValueError("the name needs {index}, and cannot have {total}")
        except ValueError as error:
            raise UsageError(
                f"RotatingWriter({file_name!r}, {max_shard_size!r}): {error}."
            ) from None
        self._folder, self._split = paths.absolute(folder), split
        self._storage = storage_for(self._folder)
        self._compression = Compression(DEFAULT_GZIP_LEVEL if gzip else None)
        self.last_index = max(self._taken(), default=-1) if last_index is None else last_index
        self.files: list[str] = []
        self._buffer = io.BytesIO()
        self._writer = SegmentWriter(self._buffer, self._compression)
        self._buffered_records = 0
        self._draft: tuple[str, BinaryIO] | None = None
        self._segments: list[Segment] = []
        self._size = 0

    def write(self, record: Any) -> None:
        """Adds one record.

        Args:
            record: A `tf.train.Example`, or its serialized bytes.

        Raises:
            UsageError: The writer is closed, or the record has another type.
        """
        if self._buffer.closed:
            raise UsageError("This RotatingWriter is closed. Make a new one.")
        if hasattr(record, "SerializeToString"):
            record = record.SerializeToString(deterministic=True)
        if not isinstance(record, bytes | bytearray | memoryview):
            raise UsageError(
                f"write takes a tf.train.Example or bytes, not {type(record).__name__}."
            )
        framed = frame(bytes(record))
        if self._writer.raw_size + len(framed) > segment_bytes_for(self._cap):
            self._flush_segment()
        self._writer.write(framed)
        self._buffered_records += 1

    def close(self) -> None:
        """Finishes the last file. Leaving the `with` block calls this."""
        if not self._buffer.closed:
            self._flush_segment()
            self._finish_file()
            self._buffer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _flush_segment(self) -> None:
        if not self._buffered_records:
            return
        segment = self._writer.end_segment(self._buffered_records)
        if self._size + segment.size > self._cap:
            self._finish_file()
        if self._draft is None:
            path = paths.join(self._folder, DRAFT_PREFIX + uuid.uuid4().hex)
            self._draft = path, self._storage.create(path)
            self._draft[1].write(self._compression.header)
            self._segments, self._size = [], self._compression.overhead
        self._draft[1].write(self._buffer.getvalue())
        self._segments.append(segment)
        self._size += segment.size
        self._buffer.seek(0)
        self._buffer.truncate()
        self._buffered_records = 0

    def _finish_file(self) -> None:
        if self._draft is None:
            return
        (draft, file), self._draft = self._draft, None
        file.write(self._compression.trailer(self._segments))
        file.close()
        count = sum(segment.records for segment in self._segments)
        # A count in the name hides a taken number from anything but a listing.
        taken = self._taken() if "count" in file_names.placeholders(self._template) else set()
        while True:
            self.last_index += 1
            name = file_names.file_name(self._template, self._split, self.last_index, count, 0)
            path = paths.join(self._folder, name)
            is_free = self.last_index not in taken and not self._storage.stat(path)
            if is_free and self._storage.link_if(draft, path, None):
                break
        self._storage.delete(draft)
        self.files.append(path)
        if self._size > self._cap:
            warnings.warn(
                f"{path} holds one record, which is over the cap by itself.", stacklevel=4
            )

    def _taken(self) -> set[int]:
        nested = "/" in self._template
        names = self._storage.walk(self._folder) if nested else self._storage.children(self._folder)
        return file_names.indexes_in(names, self._template, self._split)


def write_arrays(
    path: paths.PathLike, arrays: Mapping[str, NDArray[Any]], *, gzip: bool = True
) -> int:
    """Writes one TFRecord file in which record i holds row i of each array.

    The records are those of the `arrays` preset. The file appears complete or not at all.

    Args:
        path: The file's exact name. No extension is added.
        arrays: The arrays by name. They must all have the same length.
        gzip: If true, the file is compressed.

    Returns:
        The number of records.

    Raises:
        DataError: The arrays differ in length, have a dtype that TensorFlow cannot decode, or have
            more than 2 GiB in a row.
    """
    length = check_in_memory(arrays)
    # Text comes after the arrays, as in the pipeline's records.
    names = sorted(arrays, key=lambda name: (arrays[name].dtype.kind in "SU", name))
    if sum(values[:1].nbytes for values in arrays.values()) > MAX_RECORD_BYTES:
        raise DataError(
            "A row of these arrays is over 2 GiB. Reshape them into more, smaller rows."
        )
    location = paths.absolute(path)
    storage = storage_for(location)
    compression = Compression(DEFAULT_GZIP_LEVEL if gzip else None)
    draft = paths.join(paths.parent(location), DRAFT_PREFIX + uuid.uuid4().hex)
    try:
        with storage.create(draft) as file:
            file.write(compression.header)
            writer = SegmentWriter(file, compression)
            for index in range(length):
                values = ((name, _row_bytes(arrays[name], index)) for name in names)
                writer.write(frame(encode_example(values)))
            file.write(compression.trailer([writer.end_segment(length)]))
        storage.link(draft, location)
    finally:
        storage.delete(draft)
    return length


def _row_bytes(values: NDArray[Any], index: int) -> bytes:
    if values.dtype.kind in "SU":
        text = values[index].item().strip()
        return bytes(text.encode() if isinstance(text, str) else text)
    # A slice, since a scalar would forget its byte order.
    return np.asarray(values[index : index + 1], values.dtype.newbyteorder("<")).tobytes()
