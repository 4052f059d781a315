"""Numbers the classes of objects. Detectors keep 0 for the background, so none has it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.format.entries import class_list
from shardmill.model.columns import SEPARATOR
from shardmill.sources.labels.categorical import advice_for_strays
from shardmill.sources.labels.classes import NameList, number_classes, with_new_classes
from shardmill.sources.labels.columns import UNLABELLED, LabelColumns, Labels, Remedy
from shardmill.sources.labels.numbering import fit_to_labels
from shardmill.sources.numbers import whole_number
from shardmill.sources.source import Category
from shardmill.tables import cells
from shardmill.tables.table import Remarks
from shardmill.wording import composed, folded, quoted

_BACKGROUNDS = {"background", "bg"}
_SHIFTED = "the class 0 has objects, and detectors keep 0 for the background, so all are one higher"


def read_object_classes(label: LabelColumns) -> Labels:
    found = label.parts.objects
    lists = found["names"].combine_chunks()
    given = pc.dictionary_encode(lists.flatten())
    spellings = [_tidy(name) for name in given.dictionary.to_pylist()]
    codes = given.indices.fill_null(len(spellings)).to_numpy()
    used: Counter[str] = Counter()
    for spelling, count in zip(spellings, np.bincount(codes).tolist(), strict=False):
        used[spelling] += count
    classes, meanings = _number(label, used)
    numbers = [classes[meanings[each]] if each in meanings else UNLABELLED for each in spellings]
    values = np.array([*numbers, UNLABELLED], np.int64)[codes]

    faults = np.full(len(lists), None, object)
    is_stray = np.array([*(each not in meanings for each in spellings), False])[codes]
    starts = lists.offsets.to_numpy()
    for at in np.flatnonzero(is_stray)[::-1].tolist():
        row = int(np.searchsorted(starts, at, "right")) - 1
        file, *places = found["places"][row].as_py().split(SEPARATOR)
        name = spellings[codes[at]]
        faults[row] = f"{file}, {places[at - starts[row]]}: the class {name!r} is not in --classes"
    strays = [each for each in used if each not in meanings]

    name_of, flat = {number: name for name, number in classes.items()}, values.tolist()
    names = [
        class_list(name_of.get(number, "") for number in set(flat[start:end]))
        for start, end in zip(starts.tolist(), starts[1:].tolist(), strict=False)
    ]
    return Labels(
        pa.chunked_array([pa.ListArray.from_arrays(lists.offsets, values)]),
        pa.chunked_array([pa.array(names, pa.string(), mask=found["unlabelled"].to_numpy())]),
        cells.repeated(None, len(lists), pa.string()),
        pa.chunked_array([pa.array(faults, pa.string())]),
        classes,
        remedy=Remedy(advice_for_strays(strays, used, classes)) if strays else None,
    )


def _tidy(name: str) -> str:
    return composed(name.replace(SEPARATOR, " ").strip())


def _number(label: LabelColumns, used: Counter[str]) -> tuple[dict[str, int], dict[str, str]]:
    """Gives each class's number by its name, and the class that each valid spelling means."""
    if label.given is not None:
        classes, meanings = _as_given(label.given, used, label.remarks)
        return number_classes((), classes, label.known, label.remarks)[0], meanings
    _refuse_numbers_among_names(label)
    meanings = {each: each for each in used}
    declared = [
        each._replace(name=_tidy(each.name))
        for part in label.parts.each
        for each in (part.objects.categories if part.objects else ())
    ]
    wholes = {each: number for each in used if (number := whole_number(each)) is not None}
    if not declared and len(wholes) == len(used):
        meanings = {each: str(number) for each, number in wholes.items()}
        declared = [Category(str(number), number, True) for number in wholes.values()]
    # Roboflow's 0 is a parent with no objects, and may have the name of a real class.
    is_used = {(each.name, each.number) for each in declared if each.is_used}
    declared = [
        each
        for each in declared
        if (each.name, each.number) in is_used or (each.number != 0 and each.name not in used)
    ]
    names = {*meanings.values(), *(each.name for each in declared if each.name)}
    numbered = _own_numbers(declared, names, label) or label.known
    return with_new_classes(numbered, names, 1, label.remarks), meanings


def _refuse_numbers_among_names(label: LabelColumns) -> None:
    """A source that has only its classes' numbers would add classes called "0" and "1"."""
    found = {
        part.table.location: set(pc.unique(pc.list_flatten(its.rows["names"])).to_pylist()) - {None}
        for part in label.parts.each
        if (its := part.objects)
    }
    numbered = [at for at, names in found.items() if names and all(map(str.isdecimal, names))]
    others = set(label.known).union(*(found[at] for at in found if at not in numbered))
    for location in numbered if not all(map(str.isdecimal, others)) else ():
        if not found[location] <= others:
            raise DataError(
                f"{location} only numbers its classes, and elsewhere they have names, such as "
                f"{max(others)!r}. Give --classes the file that names its numbers."
            )


def _own_numbers(
    declared: Sequence[Category], names: set[str], label: LabelColumns
) -> dict[str, int]:
    """The sources' ids, if they agree with each other and with the dataset. Otherwise empty."""
    numbers_of = defaultdict(set)
    for each in declared:
        numbers_of[each.name].add(each.number)
    for part in label.parts.each:
        pairs = {
            (c.name, c.number)
            for c in (part.objects.categories if part.objects else ())
            if c.is_used
        }
        if twice := sorted(
            n for n, count in Counter(name for name, _ in pairs).items() if count > 1
        ):
            label.remarks.warnings.append(
                f"{part.table.location} gives several ids the name {quoted(twice)}, so they are "
                "one class. If they differ, rename them."
            )
    own = {
        name: n for name, (n, *more) in numbers_of.items() if n is not None and n >= 0 and not more
    }
    if own.keys() >= names and len(set(own.values())) == len(own):
        for shift in (1,) if 0 in own.values() else (0, 1):
            merged = {name: own[name] + shift for name in names} | dict(label.known)
            fits = all(merged[name] == own[name] + shift for name in names)
            if fits and len(set(merged.values())) == len(merged):
                label.remarks.notes.extend([_SHIFTED] * (0 in own.values()))
                return merged
    if declared:
        label.remarks.notes.append(
            "the source's class ids differ from the dataset's, which are kept"
            if label.known
            else "the sources' class ids are not whole numbers or do not agree, so the classes are "
            "numbered from 1 in sorted order"
        )
    return {}


def _as_given(
    given: Mapping[str, int], used: Counter[str], remarks: Remarks
) -> tuple[dict[str, int], dict[str, str]]:
    """A list counts from 1, unless it starts with the background."""
    fitted, note, doubt = fit_to_labels(given, used, {})
    remarks.notes.extend(filter(None, [note]))
    remarks.warnings.extend(filter(None, [doubt]))
    classes, meanings = number_classes(used, fitted, {}, remarks)
    if zero := next((name for name, number in classes.items() if number == 0), None):
        is_listed = isinstance(given, NameList) and folded(zero) not in _BACKGROUNDS
        if not (is_listed or zero in meanings.values()):
            return {name: number for name, number in classes.items() if number}, meanings
        remarks.notes.extend([] if is_listed else [_SHIFTED])
        return {name: number + 1 for name, number in classes.items()}, meanings
    return classes, meanings
