"""Labels that are a class, or a set of classes."""

from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import UsageError
from shardmill.model.rows import LABEL_TYPES
from shardmill.sources import numbers
from shardmill.sources.labels import doubts, multilabel
from shardmill.sources.labels.classes import as_json, likeness, number_classes
from shardmill.sources.labels.columns import EMPTY, UNLABELLED, LabelColumns, Labels, Remedy
from shardmill.sources.labels.numbering import fit_to_labels
from shardmill.tables import cells
from shardmill.tables.cells import ITEM_SEPARATOR, Distinct, Flags
from shardmill.tables.table import Remarks
from shardmill.wording import composed, counted, excerpt, first_few, quoted


def read_classes(label: LabelColumns) -> Labels:
    [(column, text)] = label.columns.items()
    distinct = Distinct(text)
    spelling = {cell: composed(cell.strip()) for cell in distinct.values}
    rows: Counter[str] = Counter()
    for cell, count in cells.tally(text).items():
        rows[spelling[cell]] += count
    del rows[""]
    if padded := [
        cell
        for cell in spelling
        if cell != cell.strip() and cell.strip() in rows and cell.strip() in spelling
    ]:
        label.remarks.warnings.append(
            f"Some labels differ from others only in the spaces around them: {quoted(padded)}. "
            "The spaces were dropped."
        )
    doubt = None if label.spec.label_type else _doubt_classes(label, column, rows)
    classes, meanings, remedy = _number(label, rows, doubt)
    name = {cell: meanings.get(text) for cell, text in spelling.items()}
    fault = {cell: _fault(text, label.given) for cell, text in spelling.items() if not name[cell]}
    if marks := [c for c in fault if numbers.whole_number(spelling[c]) == UNLABELLED]:
        _report_marks(label, column, cells.to_flags(pc.is_in(text, pa.array(marks))), classes)
        fault = {cell: why for cell, why in fault.items() if cell not in marks}
    number = {cell: classes[found] for cell, found in name.items() if found}
    label_names = distinct.map(name.get, pa.string())
    return Labels(
        distinct.map(lambda cell: number.get(cell, UNLABELLED), pa.int64()),
        label_names,
        label_names,
        label.excuse_optional(distinct.map(fault.get, pa.string())),
        classes,
        remedy=remedy,
    )


def read_class_sets(label: LabelColumns) -> Labels:
    [(column, text)] = label.columns.items()
    distinct, vouched = Distinct(text), label.given or label.known
    separator = multilabel.find_separator(distinct.values)
    if label.parts.main.is_list(column):
        separator = ITEM_SEPARATOR
    items = multilabel.cut_cells(distinct.values, separator, vouched)
    rows: Counter[str] = Counter()
    for cell, count in cells.tally(text).items():
        rows.update(dict.fromkeys(items[cell], count))
    label.remarks.notes.append(multilabel.describe_cuts(column, items, separator))
    if label.given is None:
        label.remarks.warnings.extend(multilabel.doubt_cuts(column, items, separator, vouched))
    is_pair = len(vouched) == 2 and all(each in ([], ["0", "1"]) for each in items.values())
    if not is_pair and (doubt := doubts.doubt_flags(column, items)):
        label.remarks.warnings.append(doubt)
    classes, meanings, remedy = _number(label, rows, None)
    fault, members = {}, {}
    for cell, each in items.items():
        if unknown := [item for item in each if item not in meanings]:
            fault[cell] = _fault(unknown[0], label.given)
        elif each or cell == label.spec.fill:
            found = {meanings[item] for item in each}
            members[cell] = sorted(found, key=classes.__getitem__)
        else:
            fault[cell] = EMPTY
    name = {cell: "|".join(each) for cell, each in members.items()}
    label_names = distinct.map(name.get, pa.string())
    values = distinct.map(
        lambda cell: [classes[name] for name in members.get(cell, ())],
        LABEL_TYPES["multi"],
    )
    faults = label.excuse_optional(distinct.map(fault.get, pa.string()))
    return Labels(values, label_names, label_names, faults, classes, remedy=remedy)


def _doubt_classes(label: LabelColumns, column: str, rows: Counter[str]) -> str | None:
    table = label.parts.main
    if label.given is None:
        doubts.refuse_fractions(column, rows)
    if table.listed and column not in label.parts.each[0].joined:
        return None  # what folders' names hold is judged with their layout
    vouched = {*label.known, *(label.given or ()), *map(str, (label.given or {}).values())}
    has_header = table.path_column is None or table.listed
    return doubts.doubt_classes(column, rows, vouched, has_header=has_header)


def _report_marks(
    label: LabelColumns, column: str, marked: Flags, classes: Mapping[str, int]
) -> None:
    """-1 is how test sets say "no label", and how some pairs of classes say "negative"."""
    text = f"{counted(marked.sum(), 'row')} whose {column!r} is -1 are stored as unlabelled"
    is_said = numbers.whole_number(label.spec.fill or "") == UNLABELLED
    if is_said or not (marked & ~label.whole_splits(marked)[0]).any():
        label.remarks.notes.append(text)
        return
    written = ["-1", *(map(str, classes.values()) if label.given else classes)]
    label.remarks.warnings.append(
        f"{text}. If -1 is a class, give --classes a JSON file such as "
        f"{as_json({name: at for at, name in enumerate(written)})}. If they have no label, "
        "give --fill -1 to confirm it."
    )


def _number(
    label: LabelColumns, rows: Counter[str], doubt: str | None
) -> tuple[dict[str, int], dict[str, str], Remedy | None]:
    """Gives the classes, what each label means, and a remedy for those that mean none.

    `doubt` says that the labels may be of another type.
    """
    if label.given is None:
        label.remarks.warnings.extend(filter(None, [doubt]))
        # Captions that differ in case are no news, once they are known for captions.
        remarks = Remarks() if doubt else label.remarks
        return *number_classes(rows, None, label.known, remarks), None
    given, note, shift = fit_to_labels(label.given, rows, label.known)
    label.remarks.notes.extend(filter(None, [note]))
    label.remarks.warnings.extend(filter(None, [shift]))
    classes, meanings = number_classes(rows, given, label.known, label.remarks)
    strays = [t for t in rows if t not in meanings and numbers.whole_number(t) != UNLABELLED]
    if strays and not meanings:
        raise UsageError(
            f"None of the labels ({quoted(sorted(rows))}) is in --classes "
            f"({quoted(list(given))}). {doubt or 'Check that option and --label-column.'}"
        )
    if not strays:
        return classes, meanings, None
    if shift:
        return classes, meanings, Remedy(shift, others_are_right=False)
    return classes, meanings, Remedy(doubt or advice_for_strays(strays, rows, given))


def _fault(text: str, given: Mapping[str, int] | None) -> str:
    if not text:
        return EMPTY
    return f"the label {excerpt(text)} is {'negative' if given is None else 'not in --classes'}"


def advice_for_strays(strays: list[str], rows: Counter[str], given: Mapping[str, int]) -> str:
    listed = first_few(f"{excerpt(text)} ({counted(rows[text], 'row')})" for text in strays)
    spellings = {likeness(name): name for name in given}
    fix = "If they are classes, add them at its end."
    if near := [spellings[likeness(text)] for text in strays if likeness(text) in spellings]:
        fix = f"It has {quoted(near)}: spell them alike."
    elif any(text in given for text in rows) and all(map(str.isdecimal, strays)):
        fix = "Other rows give their class by name: write either names or numbers in all."
    return f"--classes lacks the labels {listed}. {fix}"
