"""Reads files or a dataset, and describes what it finds."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from shardmill.format.published import Published
from shardmill.inspect.saving import save_images
from shardmill.inspect.schema import Schema
from shardmill.inspect.values import record_json
from shardmill.storage import map_ahead, paths, storage_for
from shardmill.tfrecord.example import Message, recognise
from shardmill.tfrecord.framing import DamageError, compression_of, read_file

# dataset.json has the counts, so a look at a dataset need not read it all.
_DATASET_SAMPLE = 1000


class _File(NamedTuple):
    path: str
    size: int
    compression: str


def survey(
    target: Published | Sequence[str], show: int, limit: int | None, image_folder: str | None
) -> dict[str, Any]:
    """Gives the JSON that docs/inspecting.md describes."""
    if isinstance(target, Published):
        info = target.info
        files = [_File(target.path(s.file), s.bytes, info.compression) for s in info.shards]
        known = {"records": info.records, "dataset": _dataset_json(target)}
        if limit is None and image_folder is None:
            limit = max(show, _DATASET_SAMPLE)
    else:
        files = list(map_ahead(_look_at, target, storage_for(target[0]).concurrency))
        known = {}

    problems: list[str] = []
    schema, first, read, saved = Schema(), [], 0, 0
    payloads = _payloads(files, problems)
    for position, payload in enumerate(itertools.islice(payloads, limit)):
        message = recognise(payload)
        schema.add(message)
        if position < show:
            first.append(record_json(payload, message and _as_shown(message, target)))
        if message and image_folder is not None:
            saved += save_images(message, position, paths.absolute(image_folder))
        read += 1
    is_all = next(payloads, None) is None and not problems
    return {
        "status": "damaged" if problems else "ok",
        "files": len(files),
        "bytes": sum(file.size for file in files),
        "compression": sorted({file.compression for file in files}),
        "records": read if is_all else None,
        "records_read": read,
        **known,
        **schema.to_json(),
        "first": first,
        "images_saved": saved,
        "problems": problems,
    }


def _as_shown(message: Message, target: Published | Sequence[str]) -> Message:
    fields = target.info.layout.fields if isinstance(target, Published) else ()
    stored = message.features
    shown = {f.key: f.feature.shown(f, stored[f.key]) for f in fields if f.key in stored}
    return message._replace(features=stored | shown)


def _look_at(path: str) -> _File:
    found = storage_for(path).stat(path)
    return _File(path, found.size if found else 0, compression_of(path))


def _payloads(files: Sequence[_File], problems: list[str]) -> Iterator[bytes]:
    """Damage ends a file, since nothing tells where its next record starts, but not the survey."""
    for file in files:
        try:
            yield from read_file(file.path, file.compression != "none")
        except DamageError as error:
            problems.append(str(error))
        except FileNotFoundError:
            problems.append(f"{file.path} is missing")


def _dataset_json(dataset: Published) -> dict[str, Any]:
    info = dataset.info
    return {
        "generation": info.generation,
        "rejected": info.rejected,
        "splits": {
            name: {"records": split.records, "files": len(split.shards), "classes": split.classes}
            for name, split in info.splits.items()
        },
        "classes": {each.name: each.number for each in info.classes},
        "decoded": {field.key: field.describe_type() for field in info.layout.fields},
        "exports": list(info.exports),
    }
