"""Reads what Pillow does not tell of a WebP file."""


def is_lossy(data: bytes) -> bool:
    at = 12
    while (kind := data[at : at + 4]) not in (b"VP8 ", b"VP8L", b""):
        # An animation's frame holds its picture's chunks after 16 bytes of its own.
        length = 16 if kind == b"ANMF" else int.from_bytes(data[at + 4 : at + 8], "little")
        at += 8 + length + length % 2
    return kind == b"VP8 "


def claimed_pixels(data: bytes) -> int:
    """The canvas's area. Pillow takes the memory for it before it gives the size."""

    def bits(byte: int, start: int, count: int) -> int:
        return int.from_bytes(data[byte : byte + 6], "little") >> start & (1 << count) - 1

    match data[12:16]:
        case b"VP8X":
            return (bits(24, 0, 24) + 1) * (bits(24, 24, 24) + 1)
        case b"VP8L":
            return (bits(21, 0, 14) + 1) * (bits(21, 14, 14) + 1)
        case b"VP8 ":
            return bits(26, 0, 14) * bits(26, 16, 14)
    return 0
