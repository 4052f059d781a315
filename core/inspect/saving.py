"""Saves the images in records as files."""

import re
from collections.abc import Iterator

from shardmill.errors import DataError
from shardmill.inspect.values import as_image
from shardmill.storage import paths, storage_for
from shardmill.tfrecord.example import Message

_MAX_KEY_CHARACTERS = 60


def save_images(message: Message, position: int, folder: str) -> int:
    """Writes each as POSITION-N-KEY.FORMAT, untouched, and returns how many there were."""
    storage, saved = storage_for(folder), 0
    for key, value in _bytes_values(message):
        if not (image := as_image(value)):
            continue
        # A key is the file's word, and may be "../x". The number keeps the names apart.
        word = re.sub(r"[^A-Za-z0-9_]+", "_", key)[:_MAX_KEY_CHARACTERS]
        ending = image.format.replace("jpeg", "jpg")
        path = paths.join(folder, f"{position:06d}-{saved}-{word}.{ending}")
        if storage.stat(path) and storage.read(path) != value:
            raise DataError(f"{path} exists, and is another image. Give an empty folder.")
        storage.write(path, value, durable=False)
        saved += 1
    return saved


def _bytes_values(message: Message) -> Iterator[tuple[str, bytes]]:
    lists = {key: message.lists[key] for key in sorted(message.lists)} if message.lists else {}
    steps = [(key, values) for key, each in lists.items() for values in each]
    for key, values in (*sorted(message.features.items()), *steps):
        if isinstance(values, list):
            yield from ((key, value) for value in values)
