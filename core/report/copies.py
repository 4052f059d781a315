"""Sets of records that are identical, or that look alike."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.images.likeness import group_alike, is_plain
from shardmill.report.survey import Catalogue, Entry, Survey


class Copy(NamedTuple):
    """Records with the same `content` were made from identical bytes."""

    position: int
    content: int
    entry: Entry


@dataclass(frozen=True)
class CopySet:
    copies: list[Copy]

    @cached_property
    def across_splits(self) -> bool:
        return len({copy.entry.split for copy in self.copies}) > 1

    @cached_property
    def conflicting_labels(self) -> bool:
        return len({copy.entry.label for copy in self.copies} - {None}) > 1

    def most_telling(self, count: int) -> list[Copy]:
        """Picks copies that differ, so that a few show what is wrong with the set."""
        chosen: list[Copy] = []

        def novelty(copy: Copy) -> tuple[bool, ...]:
            return (
                all(copy.entry.split != each.entry.split for each in chosen),
                all(copy.entry.label != each.entry.label for each in chosen),
                all(copy.content != each.content for each in chosen),
            )

        others = list(self.copies)
        while others and len(chosen) < count:
            chosen.append(max(others, key=novelty))
            others.remove(chosen[-1])
        return chosen


@dataclass(frozen=True)
class Copies:
    """The worst sets come first. `plain` counts the images that were too even to search for."""

    identical: list[CopySet]
    near: list[CopySet]
    plain: int = 0


def find_copies(catalogue: Catalogue, survey: Survey) -> Copies:
    """Identical records are found among all, and near ones among those that were surveyed."""
    digests = catalogue.table["digest"]
    contents = pc.index_in(digests, pc.unique(digests)).to_numpy()
    identical = _sets(catalogue, contents, contents, np.bincount(contents) > 1)
    if survey.looks is None:
        return Copies(identical, [])

    # One record stands for all that are identical to it, surveyed or not.
    searched, firsts = np.unique(contents[survey.positions], return_index=True)
    leaders = np.arange(contents.max() + 1)
    leaders[searched] = searched[group_alike(survey.looks[firsts])]
    near = _sets(catalogue, contents, leaders[contents], np.bincount(leaders) > 1)
    return Copies(identical, near, int(is_plain(survey.looks).sum()))


def _sets(
    catalogue: Catalogue,
    contents: NDArray[np.int32],
    groups: NDArray[np.integer],
    is_set: NDArray[np.bool_],
) -> list[CopySet]:
    """`contents` and `groups` have a number for each record, and `is_set` a flag for each group."""
    positions = np.flatnonzero(is_set[groups])
    positions = positions[np.argsort(groups[positions], kind="stable")]
    entries = catalogue.entries(positions)
    copies = map(Copy, positions.tolist(), contents[positions].tolist(), entries)
    sets = [
        CopySet(sorted(members, key=lambda copy: copy.entry.id))
        for _, members in itertools.groupby(copies, lambda copy: groups[copy.position])
    ]
    return sorted(
        sets, key=lambda s: (not s.across_splits, not s.conflicting_labels, s.copies[0].entry.id)
    )
