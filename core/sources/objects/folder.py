"""A folder of annotated images as it was downloaded, in whichever format; or its data.yaml."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from shardmill.errors import DataError, UsageError
from shardmill.model.blobs import IMAGE
from shardmill.sources.folders.captions import CAPTION
from shardmill.sources.folders.listing import FolderSource
from shardmill.sources.locate import NoImagesError, is_hidden, require_utf8
from shardmill.sources.objects.coco import CocoFile, is_coco
from shardmill.sources.objects.coco_images import split_in_name
from shardmill.sources.objects.columns import choose_object_columns
from shardmill.sources.objects.documents import opening
from shardmill.sources.objects.gathering import Gathering
from shardmill.sources.objects.labelme import ImageOrItsJson, LabelMe
from shardmill.sources.objects.sidecars import Format
from shardmill.sources.objects.table import by_image, read_rows
from shardmill.sources.objects.tree import Tree
from shardmill.sources.objects.unannotated import add_unannotated
from shardmill.sources.objects.voc import Voc
from shardmill.sources.objects.yolo import SETTINGS_FILE, Yolo
from shardmill.sources.source import Part, Source
from shardmill.storage import map_ahead, paths, storage_for
from shardmill.tables.table import Remarks
from shardmill.wording import composed, counted, quoted

# Every format that has a file for each image. Of those that cover as many images, the first wins.
FORMATS: list[type[Format]] = [Voc, LabelMe, Yolo]

Covered = Mapping[str, Sequence[str]]

_JSON = re.compile(r"(?i)\.json(\.gz)?$")
_ROBOFLOW_TABLE = "/_annotations.csv"
# What lies beside the photos under their names: VOC's masks, and LabelMe's pictures of its shapes.
_NO_PHOTOS = re.compile(r"(?i)segmentation\w*|masks?|\w*visuali[sz]ations?")
_PROBES = 20


class YoloSettingsSource(Source):
    def claims(self) -> bool:
        return bool(self.spec.wants and SETTINGS_FILE.search(self.location))

    def check(self) -> None:
        self.require_present()

    def read(self, remarks: Remarks) -> Part:
        self.require_present()
        gathering = Gathering(self)
        Yolo(gathering, Tree(self), remarks).read_settings(self.location)
        return gathering.part()


class AnnotatedFolderSource(FolderSource):
    takes_images = True

    def claims(self) -> bool:
        return bool(self.spec.wants) and super().claims()

    def read(self, remarks: Remarks) -> Part:
        images, files = self._listing()
        gathering, tree = Gathering(self), Tree(self, [*images, *files])
        images = _photos(images, files, tree)
        formats = [kind(gathering, tree, remarks) for kind in FORMATS]
        covered = [_covered(each, images, files) for each in formats]
        best = max(range(len(formats)), key=lambda at: len(covered[at]))
        paired = {file for each in covered for file in each}
        documents = [f for f in files if _JSON.search(f) and f not in paired]
        are_cocos = map_ahead(is_coco, documents, storage_for(self.location).concurrency)
        cocos = list(itertools.compress(documents, list(are_cocos)))
        tables = [file for file in files if file.endswith(_ROBOFLOW_TABLE)]
        if covered[best] and not cocos:
            remarks.notes.append(f"{self.location}: objects from {formats[best].name} files")
            formats[best].read(images, files)
        elif cocos or tables:
            read = self._read_cocos if cocos else self._read_tables
            read(cocos or tables, gathering, tree, remarks)
            listed = set(gathering.paths)
            bare = {image: [tree.split_of(image)] for image in images if image not in listed}
            add_unannotated(bare, "an entry", "skip", gathering, tree, remarks)
        elif self.split:
            remarks.notes.append(f"{self.location}: no objects")
            for image in images:
                gathering.add(tree.name_of(image), image, None)
        if not gathering.ids:
            raise _no_annotations(self, len(images), list(map(tree.name_of, files)))
        self._remark_on_unread(formats, covered, None if cocos else best, files, gathering, remarks)
        remarks.warnings.extend(() if self.split else _doubt_splits(gathering))
        part = gathering.part()
        if any(map(_JSON.search, gathering.paths)):
            return dataclasses.replace(part, images={IMAGE: ImageOrItsJson("path")})
        return part

    def _listing(self) -> tuple[list[str], list[str]]:
        """The paths of the images, which are those in --images if it is given, and of the rest."""

        def listed(folder: str) -> list[str]:
            names = [name for name in self.files_in(folder) if not is_hidden(name)]
            require_utf8(folder, names)
            names.sort(key=lambda name: (composed(name), name))
            return [paths.join(folder, name) for name in names]

        own, is_image = listed(self.location), self.names.is_image
        elsewhere = self.spec.images and not (self.split and any(map(is_image, own)))
        found = [file for each in self.spec.images for file in listed(each)] if elsewhere else own
        if masks := self.spec.masks:
            found = [file for file in found if not file.startswith(paths.join(masks, ""))]
        return list(filter(is_image, found)), [file for file in own if not is_image(file)]

    def _read_cocos(
        self, found: Sequence[str], gathering: Gathering, tree: Tree, remarks: Remarks
    ) -> None:
        """COCO's own download has files for several tasks, and for images that nobody fetched."""
        chosen, captions = _by_task(found, self.spec.wants)
        wants_captions = CAPTION in (*self.spec.columns, *self.spec.feature_columns)
        joins = [*(captions if wants_captions else ()), *filter(is_coco, self.spec.join)]
        joined = [CocoFile(self, each, remarks) for each in joins]
        lacking, owners = [], dict[str, tuple[str, str]]()
        for location in chosen:
            name, file = tree.name_of(location), CocoFile(self, location, remarks)
            split = split_in_name(location) or tree.split_of(location)
            try:
                images = file.locate_images()
            except NoImagesError as error:
                lacking.append(error)
                continue
            for image in filter(None, images):
                other, its_split = owners.setdefault(image, (name, split))
                if other != name and (split == its_split or not (split and its_split)):
                    raise UsageError(
                        f"{self.location}: both {other!r} and {name!r} annotate "
                        f"{paths.name(image)!r}. Give the one to use as SOURCE."
                    )
            splits = [split or tree.split_of(image) for image in images]
            file.gather(gathering, images, joined, splits, list(map(tree.name_of, images)))
            remarks.notes.append(f"{self.location}: {split or 'objects'} from {name!r}")
        if len(lacking) == len(chosen):
            raise lacking[0]
        remarks.warnings.extend(f"{error} Its images are left out." for error in lacking)

    @property
    def joins(self) -> Sequence[str]:
        return [each for each in super().joins if not is_coco(each)]

    def _read_tables(
        self, tables: Sequence[str], gathering: Gathering, tree: Tree, remarks: Remarks
    ) -> None:
        for location in tables:
            source = Source(location, self.spec, self.exclude, self.roles)
            part, split = read_rows(source, location, remarks), tree.split_of(location)
            columns, found = choose_object_columns(source, part, remarks), part.paths.to_pylist()
            for rows, drawn in by_image(source, part, columns, gathering, remarks):
                path = found[rows[0]]
                gathering.add(tree.name_of(path), path, drawn, split=split)

    def _remark_on_unread(
        self,
        formats: Sequence[Format],
        covered: Sequence[Covered],
        chosen: int | None,
        files: Sequence[str],
        gathering: Gathering,
        remarks: Remarks,
    ) -> None:
        if chosen is None:
            annotated = set(gathering.paths)
        else:
            annotated = {image for each in covered[chosen].values() for image in each}
        for format, pairs in zip(formats, covered, strict=True):
            if unread := [file for file, its in pairs.items() if its and its[0] not in annotated]:
                remarks.warnings.append(
                    f"{self.location}: ignored {counted(len(unread), format.name + ' file')}, "
                    f"such as {format.tree.name_of(unread[0])!r}, for images that have no other "
                    "annotation. Save all in one format."
                )
        if not self.spec.classes and (maps := [f for f in files if f.endswith(".pbtxt")]):
            remarks.notes.append(f"--classes {maps[0]} would keep that file's class numbers")


def _photos(images: Sequence[str], files: Sequence[str], tree: Tree) -> list[str]:
    """A folder called `mask` that has annotations, or names of its own, holds photos too."""

    def folders(file: str) -> list[str]:
        return tree.name_of(file).split("/")[:-1]

    def stem(file: str) -> str:
        return paths.name(file).rpartition(".")[0]

    names = {name for image in images for name in folders(image)}
    doubted = set(filter(_NO_PHOTOS.fullmatch, names)).difference(*map(folders, files))
    stems = {stem(image) for image in images if doubted.isdisjoint(folders(image))}
    return [each for each in images if doubted.isdisjoint(folders(each)) or stem(each) not in stems]


def _covered(format: Format, images: Sequence[str], files: Sequence[str]) -> Covered:
    """The files that are named after images, if a sample of them is in this format.

    Files that are named otherwise may still say which image is theirs, or hold it.
    """
    own = [file for file in files if file.lower().endswith(format.extension)]
    pairs = format.tree.pair(images, own)
    candidates = list(pairs) or own
    sample = candidates[:: len(candidates) // _PROBES + 1]
    starts = [start for file in sample if (start := opening(file, 4096))]
    is_format = sum(bool(format.mark.search(start)) for start in starts) * 2 >= len(starts)
    if pairs or not starts or format.unannotated == "background":
        return pairs if is_format else {}
    return {file: [] for file in own} if is_format else {}


def _doubt_splits(gathering: Gathering) -> Iterator[str]:
    lacking = [id for id, split in zip(gathering.ids, gathering.splits, strict=True) if not split]
    if 0 < len(lacking) < len(gathering.ids):
        yield (
            f"{gathering.source.location}: nothing gives a split to "
            f"{counted(len(lacking), 'image')}, such as {lacking[0]!r}, so they go into train. "
            "Name their folder or file after their split, or give it with --source."
        )


def _by_task(files: Sequence[str], wants: frozenset[str]) -> tuple[list[str], list[str]]:
    """Gives the files of the objects that are wanted, and those of captions."""

    def named(pattern: str) -> list[str]:
        return [file for file in files if re.search(pattern, paths.name(file), re.IGNORECASE)]

    captions, poses = named("caption"), named("keypoint")
    others = {*captions, *poses, *named("^(panoptic|stuff|image_info)")}
    instances = [file for file in files if file not in others]
    first, second = (poses, instances) if "keypoints" in wants else (instances, poses)
    done = {"", *map(split_in_name, first)}
    second = [file for file in second if not first or split_in_name(file) not in done]
    return [*first, *second] or list(files), captions


def _no_annotations(source: Source, images: int, files: Sequence[str]) -> DataError:
    def ending(*extensions: str) -> list[str]:
        return [file for file in files if file.lower().endswith(extensions)]

    if source.spec.masks:
        fix = "For masks that are files, give --masks and no preset."
    elif tables := ending(".csv", ".parquet", ".xlsx"):
        fix = f"If {quoted(tables, 3)} has the boxes, give that as SOURCE."
    elif not images:
        fix = "Give the images' folder with --images, or the folder that holds both."
    elif others := ending(".json", ".xml") or ending(".txt"):
        fix = f"If {quoted(others, 3)} has them in another format, export them as one of those."
    else:
        fix = "Give the folder that holds both the images and their annotations."
    return DataError(
        f"{source.location} has {counted(images, 'image')}, and no COCO, VOC, YOLO or LabelMe "
        f"annotations for any. {fix}"
    )
