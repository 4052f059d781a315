"""What every kind of source answers, and the rows that it gives."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa

from shardmill.errors import UsageError
from shardmill.model.blobs import ArrayRows, Locator
from shardmill.sources.locate import ImageNames, Search, real_folder
from shardmill.spec import Spec
from shardmill.spec.values import DecimalMark
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, Table


@dataclass(frozen=True, eq=False)
class Part:
    """The rows of one source. Their labels, splits and stored columns are found in `table`.

    Attributes:
        paths: where each row is, as messages show it. Rows with one path are one image.
        id_columns: the columns that `ids` were made from. `image_column` is the one, if they are
            its cells.
        images: locators for the image and the mask, unless they are the files at the rows' paths.
        arrays: locators for the arrays' rows, by name.
        places: further columns that the locators read, such as an offset.
        implied: spec keys that the content of SOURCE settles. They bear on the reading alone.
        split, joined, mask_column: set by `loading`, which adds joins and masks to any kind.
    """

    table: Table
    ids: Cells
    paths: Cells
    id_columns: Sequence[str]
    image_column: str | None
    _: KW_ONLY
    mask_paths: Cells | None = None
    images: Mapping[str, Locator] = field(default_factory=dict)
    arrays: Mapping[str, ArrayRows] | None = None
    places: Mapping[str, Cells] = field(default_factory=dict)
    implied: Mapping[str, Any] = field(default_factory=dict)
    split: str = ""
    joined: Sequence[str] = ()
    mask_column: str | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """A location to read. Each kind of source is a subclass, listed in `loading.SOURCES`.

    Attributes:
        exclude: folders that are never read as input.
        roles: the kinds of user function that the build has: "transform" and "decoder".
        split, main: for a further source, the split that it goes into, and SOURCE itself.
        known_classes: those of the dataset that is being appended to.
        has_images: only kinds that agree in this are read together.
    """

    location: str
    spec: Spec
    exclude: Sequence[str] = ()
    roles: frozenset[str] = frozenset()
    split: str = ""
    main: "Source | None" = None
    known_classes: Collection[str] = ()
    has_images: ClassVar[bool] = True

    def claims(self) -> bool:
        """Whether the location is of this kind. It need not exist yet."""
        raise NotImplementedError

    def spec_with_defaults(self) -> Spec:
        return self.spec

    def declared_rows(self) -> int:
        """The rows that a header gives, so that too many are refused before any is read."""
        return 0

    def check(self) -> Part | None:
        """Reads just enough to fail early. Any first rows are tried against the spec."""
        raise NotImplementedError

    def read(self, remarks: Remarks) -> Part:
        raise NotImplementedError

    def require_present(self) -> None:
        storage = storage_for(self.location)
        if not (storage.stat(self.location) or storage.is_folder(self.location)):
            raise UsageError(f"There is no file or folder {self.location}. Check the path.")

    def files_in(self, folder: str) -> Iterator[str]:
        """The path below a folder of every file that may be input, in any order."""
        inside = real_folder(folder)
        within = (each for each in map(real_folder, self.exclude) if each.startswith(inside))
        excluded = tuple(each for each in within if each != inside)
        files = storage_for(folder).walk(folder)
        return (file for file in files if not (inside + file).startswith(excluded))

    @property
    def folder(self) -> str:
        """Where the rows' relative paths start."""
        return paths.parent(self.location)

    @cached_property
    def names(self) -> ImageNames:
        return ImageNames(has_decoder="decoder" in self.roles)

    @cached_property
    def searches(self) -> list[Search]:
        """Says where to look: --images, and for a further source then its own folder."""
        own, given = [self.folder], list(dict.fromkeys(self.spec.images))
        if not given:
            choices = [own]
        elif not self.split:
            choices = [given]
        else:
            choices = [own] if self.folder == self.location else [given, own]
        return [Search(self.location, each, self.names, bool(given)) for each in choices]


@dataclass(frozen=True, eq=False)
class Parts:
    """SOURCE and the further sources, seen as one table."""

    each: Sequence[Part]
    decimal: DecimalMark | None

    def __len__(self) -> int:
        return sum(len(part.table) for part in self.each)

    @property
    def main(self) -> Table:
        return self.each[0].table

    @property
    def decimal_comma(self) -> bool:
        return any(part.table.decimal_comma for part in self.each)

    def gather(self, found: Iterable[Cells | str | None], kind: pa.DataType | None = None) -> Cells:
        """Chains a column of each source, or the one value that all of its rows have."""
        pairs = list(zip((len(part.table) for part in self.each), found, strict=True))
        kinds = (each.type for _, each in pairs if not isinstance(each, str | None))
        kind = next(kinds, kind or pa.string())
        return cells.chained(
            [
                cells.repeated(each, count, kind) if isinstance(each, str | None) else each
                for count, each in pairs
            ]
        )

    def text(self, name: str) -> Cells:
        """Gives a column over all sources, empty where one lacks it."""
        tables = (part.table for part in self.each)
        return self.gather(each.text(own) if (own := each.find(name)) else "" for each in tables)

    def place(self, index: int) -> str:
        for part in self.each:
            if index < len(part.table):
                break
            index -= len(part.table)
        return part.table.place(index)
