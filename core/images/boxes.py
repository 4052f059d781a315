"""Walks the boxes that HEIC, JPEG 2000 and JPEG XL files are made of."""

from collections.abc import Iterator


def boxes(data: bytes, start: int = 0) -> Iterator[tuple[bytes, int, int]]:
    """Yields each box's kind, and where its content starts and ends, if need be past the file."""
    while start + 8 <= len(data):
        size, kind, content = (
            int.from_bytes(data[start : start + 4]),
            data[start + 4 : start + 8],
            8,
        )
        if size == 1:
            size, content = int.from_bytes(data[start + 8 : start + 16]), 16
        elif size == 0:
            size = len(data) - start
        if size < content:
            return
        yield kind, start + content, start + size
        start += size


def ends_inside_a_box(data: bytes) -> bool:
    return any(end > len(data) for _, _, end in boxes(data))
