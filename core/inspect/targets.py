"""Decides whether paths mean a dataset or loose files."""

import re
from collections.abc import Sequence

from shardmill.errors import DataError
from shardmill.format import names
from shardmill.format.published import Published
from shardmill.storage import find_files, paths, storage_for


def find_target(given: Sequence[str]) -> Published | list[str]:
    """A folder must hold a dataset: the files of an unfinished build are never passed as whole."""
    path = paths.absolute(given[0])
    storage = storage_for(path)
    if len(given) == 1 and paths.name(path) == names.INFO:
        return Published.at(paths.parent(path))
    if len(given) > 1 or storage.stat(path):
        return list(dict.fromkeys(find_files(given)))
    if storage.stat(paths.join(path, names.INFO)):
        return Published.at(path)
    if re.search(r"[*?[]", given[0]) and not storage.is_folder(path):
        return find_files(given)
    raise DataError(
        f"{path} has no {names.INFO}, so it holds no finished dataset. Check the path, or run "
        f"the build again. For other TFRecord files, give their names or a glob: '{path}/*'."
    )
