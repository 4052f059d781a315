"""Finds the columns of a table that give its objects' boxes, runs and classes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import UsageError
from shardmill.sources import numbers, splitting
from shardmill.sources.source import Part, Source
from shardmill.spec import Spec
from shardmill.tables.table import Remarks, Table
from shardmill.wording import folded, quoted, words_of

# Folded names that say what four columns are, in the order of their format. The first to fit is
# taken, since `width` beside `xmax` is the image's.
_NAMED_BOXES = [
    ((*(first + n for n in corner.split()), *(second + n for n in rest.split())), format)
    for format, corners, rests in (
        ("xyxy", ["xmin ymin"], ["xmax ymax"]),
        ("xyxy", ["minx miny"], ["maxx maxy"]),
        ("xyxy", ["x1 y1"], ["x2 y2"]),
        ("xyxy", ["x0 y0"], ["x1 y1"]),
        ("xyxy", ["xtl ytl"], ["xbr ybr"]),
        ("xyxy", ["left top"], ["right bottom"]),
        (
            "center_xywh",
            ["cx cy", "xc yc", "xcenter ycenter", "centerx centery"],
            ["w h", "width height"],
        ),
        ("xywh", ["xmin ymin", "x1 y1", "left top", "x y"], ["w h", "width height"]),
    )
    for first, second in (("bbox", "bbox"), ("box", "box"), ("", "bbox"), ("", "box"), ("", ""))
    for corner in corners
    for rest in rests
]
_BOX_CELLS = {"bbox", "box", "bboxes", "boxes", "boundingbox"}
_RUN_CELLS = {
    "encodedpixels",
    "rle",
    "rlemask",
    "maskrle",
    "encoding",
    "annotation",
    "segmentation",
}
_CLASS_NAMES = (
    "classname",
    "labelname",
    "categoryname",
    "class",
    "label",
    "category",
    "labels",
    "categories",
    "classes",
)
_CLASS_NUMBERS = (
    *(
        noun + ending
        for ending in ("id", "index", "idx")
        for noun in ("class", "label", "category")
    ),
    *("clsid", "cls", "target"),
)
_CLASS_WORDS = {"class", "label", "category", "type", "name", "species"}
_OF_THE_FILE = {"file", "image", "img", "mime"}
_SIZES = [("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("width", "height")]


class ObjectColumns(NamedTuple):
    """By the table's own names. `size` is the image's width and height, if it has those."""

    box: tuple[str, ...] = ()
    box_format: str = "xyxy"
    runs: str | None = None
    label: str | None = None
    class_number: str | None = None
    size: tuple[str, ...] = ()

    @property
    def own_columns(self) -> set[str | None]:
        return {*self.box, self.runs, self.label, self.class_number}


def hint_at_boxes(part: Part, unused: Sequence[str], spec: Spec) -> Iterator[str]:
    """Yields a warning if a table that is read a row an image has a row for each box."""
    own = {folded(name): name for name in unused}
    box = found[0] if (found := _by_names(own)) else _box_cells(own)
    if box and not spec.wants and len(pc.unique(part.paths)) < len(part.paths):
        yield (
            f"{part.table.location} seems to have a row for each box, in {quoted(box)}, and each "
            "row becomes a record. For one record per image, with boxes, give --preset detection."
        )


def box_columns_among(names: Sequence[str], spec: Spec) -> tuple[str, ...]:
    """The one or the four that give a box, if there are any."""
    own = {folded(name): name for name in names}
    if wanted := [folded(name) for name in spec.box_columns]:
        return tuple(own[name] for name in wanted) if own.keys() >= set(wanted) else ()
    return found[0] if (found := _by_names(own)) else _box_cells(own)[:1]


def choose_object_columns(source: Source, part: Part, remarks: Remarks) -> ObjectColumns:
    table, spec = part.table, source.spec
    own = {folded(name): name for name in table.names if name not in part.id_columns}
    is_optional = bool(source.split)
    runs = _given(table, [spec.rle_column or ""], "--rle-column", is_optional)
    box = _given(table, spec.box_columns, "--box-columns", is_optional)
    if not box and not spec.box_columns:
        cells = _box_cells(own)
        named = found[0] if (found := _by_names(own)) else ()
        # Beside a cell of the whole box, a bare `width` is the image's.
        box = cells[:1] if not named or (cells and folded(named[2]) == "width") else named
    if not (runs or spec.rle_column or (box and "masks" not in spec.wants)):
        runs = tuple(own[name] for name in own if name in _RUN_CELLS)[:1]
    if not (box or runs):
        if is_optional:
            remarks.notes.append(f"{table.location}: no objects")
            return ObjectColumns()
        raise UsageError(
            f"{table.location}: none of the columns {quoted(table.names, 45)} clearly holds boxes "
            "or run-length masks. Name them with --box-columns and --box-format, or --rle-column. "
            "If each image has a file of its own, give their folder as SOURCE."
        )
    box, box_format = _box_format(table, box, spec) if box else ((), "xyxy")
    free = {key: name for key, name in own.items() if name not in (*box, *runs)}
    sizes = (tuple(free[n] for n in pair) for pair in _SIZES if free.keys() >= set(pair))
    label, number = _class_columns(source, part, free, remarks)
    if label and spec.stratify and table.find(spec.stratify) == label:
        raise UsageError(f"The splits are balanced over {label!r} already. Leave out --stratify.")
    said = [f"boxes from {quoted(box)} as {box_format}"] if box else []
    said += [f"masks from {runs[0]!r}, by {spec.rle_order or 'columns'}"] if runs else []
    said += [f"classes from {label!r}" if label else "one class, called 'object'"]
    remarks.notes.append(f"{table.location}: {'; '.join(said)}")
    return ObjectColumns(box, box_format, next(iter(runs), None), label, number, next(sizes, ()))


def _given(table: Table, names: Sequence[str], flag: str, is_optional: bool) -> tuple[str, ...]:
    if is_optional and not any(map(table.find, names)):
        return ()
    return tuple(table.require(name, flag) for name in names if name)


def _box_cells(own: dict[str, str]) -> tuple[str, ...]:
    return tuple(own[name] for name in own if name in _BOX_CELLS)


def _by_names(own: dict[str, str]) -> tuple[tuple[str, ...], str] | None:
    fitting = ((names, format) for names, format in _NAMED_BOXES if own.keys() >= set(names))
    return next(((tuple(own[n] for n in names), format) for names, format in fitting), None)


def _box_format(table: Table, box: tuple[str, ...], spec: Spec) -> tuple[tuple[str, ...], str]:
    """Gives the columns in the format's order. Their names count for more than their order."""
    named, given = _by_names({folded(name): name for name in box}), spec.box_format
    # A bare x and y are the corner in most tables, and the centre in those that come from YOLO.
    is_vague = named is not None and words_of(named[0][0])[-1:] == ["x"] and named[1] == "xywh"
    if named is None or (is_vague and not given and _are_fractions(table, named[0])):
        if given:
            return box, given
        raise UsageError(
            f"{table.location}: nothing says what the four numbers of {quoted(box)} are. Give "
            "--box-format: xywh for a corner and a size, xyxy for two corners, center_xywh or "
            "yxyx; with rel_ before it for fractions of the image."
        )
    columns, format = named
    if not given:
        return columns, format
    kind, rel = given.removeprefix("rel_"), "rel_" * given.startswith("rel_")
    if is_vague and kind == "center_xywh":
        return columns, given
    if kind.replace("yxyx", "xyxy") != format:
        raise UsageError(
            f"{table.location}: --box-format is {given}, but the names {quoted(columns)} say "
            f"{format}. Give --box-format {rel}{format}, or rename the columns."
        )
    return columns, rel + format


def _are_fractions(table: Table, columns: Sequence[str]) -> bool:
    widths = table.text(columns[2])
    return not pc.any(pc.match_substring_regex(widths, r"^0*([2-9]|[1-9][0-9])")).as_py()


def _class_columns(
    source: Source, part: Part, free: dict[str, str], remarks: Remarks
) -> tuple[str | None, str | None]:
    """The column of the classes and, if that holds names, any column of their numbers."""
    spec, table = source.spec, part.table
    if spec.label_type == "none":
        return None, None
    if len(spec.label_column) > 1:
        raise UsageError(f"--label-column names {quoted(spec.label_column)}. An object has one.")
    if given := _given(table, spec.label_column, "--label-column", bool(source.split)):
        return given[0], None
    name, number = (
        next((free[key] for key in keys if key in free), None)
        for keys in (_CLASS_NAMES, _CLASS_NUMBERS)
    )
    if name or number:
        return name or number, name and number
    others = {table.find(name) for name, _ in splitting.named_columns(spec)}
    texts = [n for n in free.values() if n not in others and _holds_words(table, n)]
    likely = [n for n in texts if _names_classes(n) or _varies(part, n)]
    if len(likely) > 1:
        raise UsageError(
            f"{table.location}: any of {quoted(likely)} could be the objects' classes. Choose with "
            "--label-column, or give --label-type none for a single class."
        )
    if not likely and (possible := [n for n in texts if len(pc.unique(table.text(n))) > 1]):
        remarks.warnings.append(
            f"{table.location}: no column clearly holds classes, so all objects have one. If "
            f"{quoted(possible)} does, give --label-column; if not, --label-type none."
        )
    return next(iter(likely), None), None


def _names_classes(column: str) -> bool:
    words = set(words_of(column))
    return bool(words & _CLASS_WORDS) and not words & _OF_THE_FILE


def _holds_words(table: Table, name: str) -> bool:
    is_text = table.columns[name].type in (pa.string(), pa.large_string())
    return (
        is_text and name not in table.unreadable and not numbers.are_numbers(table.text(name)).all()
    )


def _varies(part: Part, name: str) -> bool:
    """Whether some image has several values in it, though not every row has its own."""
    rows = pa.table({"path": part.paths, "cell": part.table.text(name)})
    pairs = len(rows.group_by(["path", "cell"]).aggregate([]))
    return len(pc.unique(rows["path"])) < pairs and len(pc.unique(rows["cell"])) < len(rows)
