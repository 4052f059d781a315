"""Walks the boxes that HEIC, JPEG 2000 and JPEG XL files are made of."""

from collections.abc import Iterator


def boxes(data: bytes, start: int = 0, end: int | None = None) -> Iterator[tuple[bytes, int, int]]:
    """Yields each box's kind, and where its content starts and ends, if need be past the file."""
    end = len(data) if end is None else min(end, len(data))
    while start + 8 <= end:
        size, content = int.from_bytes(data[start : start + 4]), 8
        if size == 1:
            size, content = int.from_bytes(data[start + 8 : start + 16]), 16
        elif size == 0:
            size = end - start
        if size < content:
            return
        yield data[start + 4 : start + 8], start + content, start + size
        start += size


def find_boxes(
    data: bytes, kind: bytes, start: int = 0, end: int | None = None
) -> list[tuple[int, int]]:
    return [(first, last) for each, first, last in boxes(data, start, end) if each == kind]


def ends_inside_a_box(data: bytes) -> bool:
    return any(end > len(data) for _, _, end in boxes(data))
