"""File names from templates."""

import re
import string
from collections.abc import Collection, Iterable, Mapping

from shardmill.errors import UsageError, suggest
from shardmill.storage import paths

# Keys of `file_name` that are no split's name.
OTHER_SPLITS = "*"
ONLY_SPLIT = "(only)"
# What else a dataset's folder holds.
RESERVED = {".shardmill", "dataset.json", "records", "report.html", "duplicates.csv"}
RESERVED |= {"rejects.csv", "rejects.parquet", "rejects-failed.csv"}

_PLACEHOLDERS = ("split", "index", "count", "total")
_MAX_NAME_BYTES = 240


def check_template(template: str) -> str:
    """Raises ValueError unless the template can be filled in and names a file inside OUT."""
    for name in placeholders(template):
        if name not in _PLACEHOLDERS:
            raise ValueError(f"{{{name}}} is not a placeholder. {suggest(name, _PLACEHOLDERS)}")
    _check_name(template.format(split="train", index=0, count=1, total=1))
    return template


def placeholders(template: str) -> set[str]:
    found = set()
    for _, name, format_spec, _ in string.Formatter().parse(template):
        if name is not None:
            found |= {name} | placeholders(format_spec or "")
    return found


def template_for(
    split: str, splits: Collection[str], templates: Mapping[str, str], gzip: bool
) -> str:
    keys = (split, ONLY_SPLIT, OTHER_SPLITS) if len(splits) == 1 else (split, OTHER_SPLITS)
    default = "{split}-{index:05d}.tfrecord" + (".gz" if gzip else "")
    return next((templates[key] for key in keys if key in templates), default)


def file_name(template: str, split: str, index: int, count: int, total: int) -> str:
    name = template.format(split=split, index=index, count=count, total=total)
    try:
        _check_name(name)
    except ValueError as error:
        raise UsageError(f"--file-name {template}: {error}.") from None
    return name


def indexes_in(files: Iterable[str], template: str, split: str) -> set[int]:
    """The numbers of those files that the template could have named."""
    pattern = ""
    for literal, name, format_spec, _ in string.Formatter().parse(template):
        pattern += re.escape(literal)
        if name == "split":
            pattern += re.escape(format(split, format_spec or ""))
        elif name:
            pattern += r" *(\d+) *" if name == "index" else r" *\d+ *"
    return {int(found[1]) for file in files if (found := re.fullmatch(pattern, file))}


def check_distinct(files: Iterable[str]) -> None:
    """Ignores case, since some file systems do."""
    seen: set[str] = set()
    for name in files:
        if name.casefold() in seen:
            raise UsageError(
                f"--file-name would give two files the name {name!r}. Put {{split}} and {{index}} "
                "in it, with something between them, or give each split a template of its own."
            )
        seen.add(name.casefold())


def _check_name(name: str) -> None:
    if not paths.stays_inside(name) or paths.scheme(name):
        raise ValueError(
            f"{name!r} is not a file inside the output folder; give a relative name without '..'"
        )
    if (top := name.partition("/")[0].casefold()) in RESERVED:
        raise ValueError(f"shardmill keeps the name {top!r} for itself; choose another")
    if len(paths.name(name).encode()) > _MAX_NAME_BYTES:
        raise ValueError(f"a name can have {_MAX_NAME_BYTES} bytes at most; shorten it")
