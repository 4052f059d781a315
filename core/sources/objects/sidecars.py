"""Reads the formats that have a file for each image."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from shardmill.errors import DataError
from shardmill.limits import MAX_DOCUMENT_BYTES
from shardmill.sources.objects.documents import opening
from shardmill.sources.objects.gathering import Drawn, Gathering
from shardmill.sources.objects.split_lists import splits_from_lists
from shardmill.sources.objects.tree import Tree, file_name
from shardmill.sources.objects.unannotated import add_unannotated
from shardmill.sources.source import Source
from shardmill.storage import FileTooLargeError, map_ahead, paths, storage_for
from shardmill.tables.table import Remarks
from shardmill.tables.text import decode_text
from shardmill.wording import byte_size, quoted

_NO_IMAGE = "no image has its name, or another file has that image; give --images, or remove it"


class Sighting(NamedTuple):
    """A file's objects, and its own word on its image: a name, or that it holds the image."""

    drawn: Drawn
    image_name: str = ""
    holds_image: bool = False


@dataclass(frozen=True)
class Format:
    """Each format is a subclass, listed in `folder.FORMATS`.

    Attributes:
        extension, mark: the end of its files' names, and a pattern for their first bytes.
        unannotated: what an image without a file is, unless the user says.
    """

    gathering: Gathering
    tree: Tree
    remarks: Remarks

    name: ClassVar[str]
    extension: ClassVar[str]
    mark: ClassVar[re.Pattern[bytes]]
    unannotated: ClassVar[str] = "skip"

    @property
    def source(self) -> Source:
        return self.gathering.source

    def read(self, images: Sequence[str], files: Sequence[str]) -> None:
        """Takes the paths of all the folder's images, and of its other files."""
        own = [file for file in files if file.lower().endswith(self.extension)]
        listed = splits_from_lists(
            images, files, own, self.name, self.gathering, self.tree, self.remarks
        )
        self.read_pairs(listed or {image: [self.tree.split_of(image)] for image in images}, own)

    def parse(self, text: bytes, drawn: Drawn) -> Sighting:
        """Raises ValueError if the whole file is damaged."""
        raise NotImplementedError

    def encoding_of(self, data: bytes) -> str | None:
        return self.source.spec.encoding

    def read_pairs(self, splits: Mapping[str, Sequence[str]], files: Sequence[str]) -> None:
        """Gathers each image once for each of its splits, and so not at all if it has none."""
        tree, pairs = self.tree, self.tree.pair(splits, files)
        unclaimed = defaultdict(list)
        for image in set(splits).difference(*pairs.values()):
            unclaimed[file_name(image)].append(image)
        homes = {paths.parent(file) for file in pairs}
        for file, (drawn, named, holds_image) in zip(files, self._sightings(files), strict=True):
            images, named = pairs.get(file, ()), file_name(named)
            if not images and len(free := unclaimed[named]) == 1 and pairs.allows(file, free[0]):
                images = unclaimed.pop(named)
            if len(images) > 1 and named:
                if chosen := [each for each in images if file_name(each) == named]:
                    for each in set(images).difference(chosen):
                        unclaimed[file_name(each)].append(each)
                else:
                    drawn.fail(f"it may be for {quoted([*map(tree.name_of, images)])}; rename one")
                images = chosen or images
            for image in images:
                for split in splits[image]:
                    id = tree.name_of(image)
                    self.gathering.add(id, image, drawn, split=split or tree.split_of(file))
            if not images and (named or paths.parent(file) in homes) and self._is_own(file, drawn):
                if not holds_image:
                    drawn.fail(_NO_IMAGE, "", "missing")
                path = file if holds_image else ""
                self.gathering.add(tree.name_of(file), path, drawn, split=tree.split_of(file))
        left = sorted(image for each in unclaimed.values() for image in each)
        bare, lacked = {each: splits[each] for each in left if splits[each]}, f"a {self.name} file"
        add_unannotated(bare, lacked, self.unannotated, self.gathering, tree, self.remarks)

    def _is_own(self, file: str, drawn: Drawn) -> bool:
        """Whether a file that has no image is an annotation, and not a README or the like."""
        return bool(self.mark.search(opening(file, 4096)) if drawn.fault else drawn.instances)

    def _sightings(self, files: Sequence[str]) -> Iterator[Sighting]:
        doubts = Remarks()

        def read(file: str) -> Sighting:
            drawn = Drawn(self.tree.name_of(file))
            try:
                data, _ = storage_for(file).fetch(file, MAX_DOCUMENT_BYTES)
                text = decode_text(drawn.file, data, self.encoding_of(data), doubts)
                return self.parse(text, drawn)
            except FileTooLargeError:
                drawn.fail(f"it is over the limit of {byte_size(MAX_DOCUMENT_BYTES)}")
            except FileNotFoundError:
                drawn.fail("it is a link that leads nowhere, or has gone; restore it")
            except DataError as error:
                drawn.fault = "bad_annotation", str(error)
            except ValueError as error:
                drawn.fail(f"{error}; fix it, or save it again")
            return Sighting(drawn)

        yield from map_ahead(read, files, storage_for(self.source.folder).concurrency)
        self.remarks.warnings.extend(sorted(doubts.warnings)[:1])
