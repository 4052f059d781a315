"""Counts the records that a conversion has harmed, and says what to do about it."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.format.info import Tally
from shardmill.images.losses import Kind, Loss
from shardmill.wording import counted, excerpt

# By the key of a further file's feature, or "" for the row's own image and mask.
Losses = Mapping[str, Sequence[Loss]]


class _Wording(NamedTuple):
    fault: str
    fix: str


_WORDINGS: dict[Kind, _Wording] = {
    "collapsed": _Wording(
        "the range collapsed: the values only run from {low} to {high}, so converting them to 8 "
        "bits gives a dark or flat picture",
        "Give --depth 16 to keep the values, or --range {range} for those of black and white.",
    ),
    "out_of_range": _Wording(
        "--range leaves a few levels, or little but white: the values run from {low} to {high}",
        "Give --range {range}, or leave it out and give --depth 16 or --depth float.",
    ),
    "blank": _Wording(
        "the picture was left blank, though its values differ (from {low} to {high})",
        "Give --depth 16 or --depth float without --range, or a --range that fits.",
    ),
    "not_a_number": _Wording("NaN values became black", "Give --depth float to keep them."),
    "mixed_scales": _Wording(
        "white is {span}, which is not so in every file, and values are kept as they are",
        "Leave out --depth to bring all to 8 bits, or save the files with one depth.",
    ),
    "hidden": _Wording(
        "the picture was left blank when its transparency was put on white",
        "Give --channels 4 to keep the alpha channel.",
    ),
    "translucent": _Wording(
        "most pixels are partly transparent and were blended with white",
        "If the last band is a measurement, such as infrared, give --channels 4 to keep it.",
    ),
    "bands": _Wording(
        "bands were dropped: the file has {span}", "Give --channels all to keep them."
    ),
    "pages": _Wording(
        "pages or frames were dropped: the file has {span}, and only the first is stored",
        "Save each as a file of its own, or choose among them with --decoder.",
    ),
    "unaligned": _Wording(
        "the image has other proportions than the row's, so --resize did not fit the two alike",
        "If they need not match, give the feature a `size`; or give --fit stretch.",
    ),
    "lossy_mask": _Wording(
        "the mask is in a lossy format such as JPEG, which adds false values along every edge",
        "Use the masks' PNG originals. If they are black and white, give --classes a file that "
        'holds {{"background": "#000000", "object": "#ffffff"}}.',
    ),
    "stored_frame": _Wording(
        "the annotation declares the size that the image has before its EXIF rotation, so its "
        "objects were turned with the image",
        "Look at them in the report. Then give --box-frame stored if they fit, or else "
        "--box-frame upright.",
    ),
    "box_as_mask": _Wording(
        "an object has a box and no outline, so its mask is the whole box",
        "objects.csv lists them. Outline them, or give --preset detection for boxes alone.",
    ),
    "crosswise_runs": _Wording(
        "a mask's runs seem to go the other way than was assumed, which makes stripes of it",
        "Look at the report, and give --rle-order rows or --rle-order columns.",
    ),
}


def losses_cell(losses: Losses) -> str | None:
    """What an entry keeps of them."""
    found = {(key, loss.kind): loss for key, each in losses.items() for loss in each}
    return json.dumps([[key, *loss] for (key, _), loss in found.items()]) if found else None


def count_losses(entries: pa.Table) -> list[Tally]:
    if "losses" not in entries.column_names:
        return []
    harmed = entries.select(["id", "losses"]).filter(pc.is_valid(entries["losses"]))
    groups = harmed.group_by("losses").aggregate([("id", "count"), ("id", "min")])
    return add_up(
        Tally(key=key, kind=kind, records=count, example=id, low=low, high=high)
        for cell, count, id in zip(
            *(groups[name].to_pylist() for name in ("losses", "id_count", "id_min")), strict=True
        )
        for key, kind, low, high in json.loads(cell)
    )


def add_up(tallies: Iterable[Tally]) -> list[Tally]:
    """The result does not depend on their order."""
    groups: dict[tuple[str, str], list[Tally]] = {}
    for tally in tallies:
        groups.setdefault((tally.key, tally.kind), []).append(tally)
    return [
        Tally(
            key=key,
            kind=kind,
            records=sum(each.records for each in group),
            example=min(each.example for each in group),
            low=min(each.low for each in group),
            high=max(each.high for each in group),
        )
        for (key, kind), group in sorted(groups.items())
    ]


def loss_warnings(tallies: Iterable[Tally], records: int, noun: str = "record") -> Iterator[str]:
    for tally in tallies:
        wording = _WORDINGS.get(tally.kind)  # type: ignore[call-overload]  # or a later release's
        if wording is None or not is_harmful(tally, records):
            continue
        low, high = f"{tally.low:.7g}", f"{tally.high:.7g}"
        # A range that suits these files would clip the others, or is widened by a stray value.
        is_sound = tally.records == records and tally.high < 65535 and low != high
        evidence = {
            "low": low,
            "high": high,
            "span": low if low == high else f"{low} to {high}",
            "range": f"{low},{high}" if is_sound else "LO,HI",
        }
        place = f"{tally.key!r} of " if tally.key else ""
        yield (
            f"In {place}{tally.records:,} of {counted(records, noun)}, such as "
            f"{excerpt(tally.example)}, {wording.fault.format(**evidence)}. "
            + wording.fix.format(**evidence)
            + (" That feature can have these options as keys of its own." if tally.key else "")
        )


def is_harmful(tally: Tally, records: int) -> bool:
    """Two kinds can be told only from the whole dataset."""
    if tally.kind == "mixed_scales":
        return tally.records < records or tally.low != tally.high
    # Under a range that suits the rest, a dark tile of sea has few levels too.
    return tally.kind != "out_of_range" or tally.records > records / 2
