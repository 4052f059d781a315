"""Saves processed images as files, under their rows' names."""

import hashlib
import os
import re
from collections.abc import Collection

from shardmill.images.header import sniff_format
from shardmill.storage import map_ahead, paths, storage_for

# The first is the one that is added.
_EXTENSIONS = {
    "jpeg": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "png": (".png",),
    "tiff": (".tif", ".tiff"),
}
_IMAGE_EXTENSION = re.compile(
    r"\.(jpe?g|jpe|jfif|png|webp|avif|gif|bmp|tiff?|p[bgpn]m)\Z", re.IGNORECASE
)
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]|(?<=\A[A-Za-z]):")
_DIGEST_DIGITS = 16
_DIGEST = re.compile(rf"~[0-9a-f]{{{_DIGEST_DIGITS}}}\Z")
# File systems allow 255 bytes a name and object stores 1,024 a path; these leave room.
_MAX_NAME_BYTES = 230
_MAX_PATH_BYTES = 700


def export_image(folder: str, image_id: str, data: bytes) -> None:
    """Writes an encoded image below `folder`, whatever its id holds."""
    format = sniff_format(data) or "bin"
    extensions = _EXTENSIONS.get(format, (f".{format}",))
    name = _own_name(image_id, extensions)
    if name is None or _passes_a_link(folder, name):
        name = _made_name(image_id, extensions)
    storage_for(folder).write(paths.join(folder, name), data, durable=False)


def forget_images(folder: str, stale: Collection[str], living: Collection[str]) -> None:
    """Deletes the files of the `stale` ids. One that is also `living` keeps its newest."""
    storage = storage_for(folder)

    def forget(image_id: str) -> None:
        names = (name for name in _names_of(image_id) if not _passes_a_link(folder, name))
        stats = ((name, storage.stat(paths.join(folder, name))) for name in names)
        found = [name for _, name in sorted((stat.modified, name) for name, stat in stats if stat)]
        for name in found[:-1] if image_id in living else found:
            # The ids "a" and "a.jpg" share a file.
            others = {name, name.rpartition(".")[0]} - {image_id}
            if not any(other in living and name in _names_of(other) for other in others):
                storage.delete(paths.join(folder, name))
                while name := name.rpartition("/")[0]:
                    storage.prune(paths.join(folder, name))

    list(map_ahead(forget, stale, storage.concurrency))


def _names_of(image_id: str) -> set[str]:
    """Every name that `export_image` may have given it."""
    own = (_own_name(image_id, extensions) for extensions in _EXTENSIONS.values())
    made = (_made_name(image_id, extensions) for extensions in _EXTENSIONS.values())
    return {*filter(None, own), *made}


def _own_name(image_id: str, extensions: tuple[str, ...]) -> str | None:
    """Returns the id as a relative path, or None if that is unsafe or could be another id's."""
    if _UNSAFE.search(image_id) or not paths.stays_inside(image_id):
        return None
    *folders, file = parts = image_id.split("/")
    if len(image_id.encode()) > _MAX_PATH_BYTES:
        return None
    if any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        return None
    # a.jpg/b.jpg needs a folder where a.jpg needs a file.
    if any(_IMAGE_EXTENSION.search(part) for part in folders):
        return None
    stem = _stem(file, extensions)
    if _DIGEST.search(stem):
        return None
    if stem == file:
        return image_id + extensions[0]
    # a.png.jpg is where a.png goes once it is a JPEG.
    is_taken = file == stem + extensions[0] and _IMAGE_EXTENSION.search(stem)
    return None if is_taken and _stem(stem, extensions) == stem else image_id


def _made_name(image_id: str, extensions: tuple[str, ...]) -> str:
    """Returns a name for the top of the folder: the id's last part, and a digest of all of it."""
    digest = hashlib.sha256(image_id.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_DIGITS]
    stem = _stem(re.split(r"[/\\]", image_id)[-1], extensions)
    readable = re.sub(r"[^\w.-]", "_", stem).lstrip(".")[:48]
    return f"{readable}~{digest}{extensions[0]}"


def _stem(name: str, extensions: tuple[str, ...]) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(extensions) else name


def _passes_a_link(folder: str, name: str) -> bool:
    """A link in the file's own place does no harm: writing replaces it."""
    if paths.scheme(folder):
        return False
    while name := name.rpartition("/")[0]:
        if os.path.islink(paths.join(folder, name)):
            return True
    return False
