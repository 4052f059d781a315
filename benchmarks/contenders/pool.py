"""The limit: a bare pool that makes shardmill's codec calls and writes frames, a file a task.

pool.py SOURCE OUT JOB [--fsync]
"""

import hashlib
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from pictures import SHORTER_SIDE, jpeg, pyramid, shrunk, shrunk_size
from rows import annotated, attributed, in_shards, labelled
from wire import example, frame
from zlib_ng import zlib_ng

# As in shardmill: a scaled decode leaves this many pixels to each output pixel, along a side.
_MARGIN = 2.8
_GZIP_LEVEL, _GZIP_WRAPPER = 4, 31


def untouched(source: Path, rows: Sequence) -> Iterator[dict]:
    for name, label in rows:
        data = (source.parent / name).read_bytes()
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        _decode(data, "GRAY", height, width, scale=8)
        yield {"image": data, "height": height, "width": width, "id": name.encode(), "label": label}


def resized(
    source: Path, rows: Sequence, scales=(8, 4, 2), shrink=shrunk, encode=jpeg
) -> Iterator[dict]:
    for name, label in rows:
        data = (source.parent / name).read_bytes()
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        room = min(height, width) / SHORTER_SIDE
        scale = next((scale for scale in scales if room >= _MARGIN * scale), 1)
        pixels = shrink(_decode(data, "BGR", height, width, scale))
        sizes = {"height": pixels.shape[0], "width": pixels.shape[1]}
        yield {"image": encode(pixels), **sizes, "id": name.encode(), "label": label}


def faces(source: Path, rows: Sequence) -> Iterator[dict]:
    for name, labels in rows:
        face = simplejpeg.decode_jpeg((source.parent / name).read_bytes(), "BGR", strict=True)
        yield {"name": name.encode(), "labels": labels, **pyramid(face)}


def boxes(source: Path, rows: Sequence) -> Iterator[dict]:
    for image, objects in rows:
        data = (source.parent / image["file_name"]).read_bytes()
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        _decode(data, "GRAY", height, width, scale=8)
        places, labels, names, areas, crowds = (
            map(list, zip(*objects, strict=True)) if objects else [[]] * 5
        )
        yield {
            "image/encoded": data,
            "image/format": b"jpeg",
            "image/height": height,
            "image/width": width,
            "image/filename": image["file_name"].encode(),
            "image/source_id": b"%d" % image["id"],
            "image/key/sha256": hashlib.sha256(data).hexdigest().encode(),
            "image/object/bbox/xmin": [x / width for x, _, _, _ in places],
            "image/object/bbox/xmax": [(x + w) / width for x, _, w, _ in places],
            "image/object/bbox/ymin": [y / height for _, y, _, _ in places],
            "image/object/bbox/ymax": [(y + h) / height for _, y, _, h in places],
            "image/object/class/label": labels,
            "image/object/class/text": names,
            "image/object/area": areas,
            "image/object/is_crowd": crowds,
        }


def arrays(source: Path, rows: Sequence) -> Iterator[dict]:
    numbers, values = (np.load(source / f"{name}.npy", mmap_mode="r") for name in ("row", "values"))
    for row in rows:
        yield {"row": numbers[row].tobytes(), "values": values[row].tobytes()}


def _decode(data: bytes, colours: str, height: int, width: int, scale: int) -> np.ndarray:
    least = {"min_height": -(-height // scale), "min_width": -(-width // scale)}
    return simplejpeg.decode_jpeg(data, colours, **least, strict=True)


def _antialiased(pixels: np.ndarray) -> np.ndarray:
    """The kernel of shardmill's --antialias --filter cubic."""
    import cykooz_resizer as fast  # here, so that no other job's time has its import

    (width, height), kind = shrunk_size(pixels), fast.PixelType.U8x3
    source = fast.ImageData(pixels.shape[1], pixels.shape[0], kind, pixels.tobytes())
    target = fast.ImageData(width, height, kind)
    options = fast.ResizeOptions(fast.ResizeAlg.convolution(fast.FilterType.catmull_rom))
    fast.Resizer().resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(height, width, 3)


def _png(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".png", pixels)[1].tobytes()


JOBS = {
    "untouched": (labelled, untouched),
    "resize": (labelled, resized),
    "resize-full": (labelled, partial(resized, scales=())),
    "resize-full-png": (labelled, partial(resized, scales=(), encode=_png)),
    "antialias": (labelled, partial(resized, shrink=_antialiased)),
    "antialias-full": (labelled, partial(resized, scales=(), shrink=_antialiased)),
    "faces": (attributed, faces),
    "boxes": (annotated, boxes),
    "arrays": (lambda source: range(len(np.load(source / "row.npy"))), arrays),
}


def write_shard(source: Path, out: Path, job: str, fsync: bool, index: int, rows: Sequence) -> None:
    cv2.setNumThreads(1)
    frames = (frame(example(record)) for record in JOBS[job][1](source, rows))
    gzip = job == "arrays"
    with (out / (f"{index:05}.tfrecord" + (".gz" if gzip else ""))).open("wb") as file:
        file.writelines(_gzipped(frames) if gzip else frames)
        if fsync:
            file.flush()
            os.fsync(file.fileno())


def _gzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    stream = zlib_ng.compressobj(_GZIP_LEVEL, wbits=_GZIP_WRAPPER)
    yield from map(stream.compress, chunks)
    yield stream.flush()


def main(source: Path, out: Path, job: str, fsync: bool) -> None:
    out.mkdir()
    shards = enumerate(in_shards(JOBS[job][0](source)))
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(partial(write_shard, source, out, job, fsync), shards, chunksize=1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], "--fsync" in sys.argv)
