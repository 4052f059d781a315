"""Deals rows that have several classes each, so that every class is shared out in the fractions.

The rarest class goes first, since it has the fewest rows to even it out (Sechidis, Tsoumakas and
Vlahavas, 2011). Rows are then swapped, as groups are in `dealing`, while that lowers the error.
"""

import numpy as np

from shardmill.splits.dealing import Balance, Groups, Values, number_by_luck, weighty_and_drawn

_SWAPPED = 1600
# No swap takes a split further from its size than this many rows.
_ROUNDING = 0.5


def deal_by_classes(
    members: Values, classes: Values, sets: Values, luck: Values, held: Values, fractions: Values
) -> Values:
    """Returns each row's split, as an index into `fractions`.

    Args:
        members, classes: a row and one of its classes, from 0.
        sets, luck: as for `deal`.
        held: how many rows each split already has of each class and then, last, in all.
    """
    fractions, width = fractions / fractions.sum(), held.shape[1]
    group_of_row = number_by_luck(sets, luck, np.ones(len(sets), np.bool_))
    # Each row is also of the last class, whose balance is that of the splits' sizes.
    owners = np.concatenate([group_of_row[members], group_of_row])
    classes = np.concatenate([classes, np.full(len(sets), width - 1)])
    groups = Groups.of(owners, classes, width)
    totals = held.sum(axis=0) + np.bincount(classes, minlength=width)
    splits = _rarest_first(groups, np.outer(fractions, totals) - held, fractions)

    counts = held.astype(float)
    np.add.at(counts, (groups.of_cells(splits), groups.strata), groups.sizes)
    balance = Balance(groups, counts, totals, fractions, sizes_from=width - 1)
    balance.tolerance = _ROUNDING
    weights = balance.group_weights()
    balance.improve(weighty_and_drawn(np.argsort(-weights, kind="stable"), _SWAPPED), splits)
    return np.asarray(splits[group_of_row])


def _rarest_first(groups: Groups, lacking: Values, fractions: Values) -> Values:
    """Gives each group of the rarest class to a split that lacks it, and so on.

    Of several such splits it takes the one that is furthest behind in all of the group's classes,
    or the commonest would drift apart before their turn.
    """
    width, starts = lacking.shape[1], groups.starts.tolist()
    strata, sizes = groups.strata.tolist(), groups.sizes.tolist()
    owners = groups.of_cells(np.arange(len(groups)))
    # The larger groups of a class come first: the smaller can then make up for their lumps.
    by_class = np.lexsort((-groups.sizes, groups.strata))
    bounds = np.searchsorted(groups.strata[by_class], np.arange(width + 1))
    left = np.bincount(groups.strata, groups.sizes, width)
    left[left == 0] = left[-1] = np.inf
    needs, splits = lacking.round(7).tolist(), np.full(len(starts) - 1, -1, np.int32)
    shares = fractions.tolist()

    def claim(split: int, cells: range, rarest: int, rows: int) -> tuple[bool, float, float]:
        need = needs[split]
        behind = sum(need[strata[cell]] for cell in cells) / shares[split]
        return need[-1] >= sizes[cells[-1]] / 2, min(need[rarest], rows), behind

    for _ in range(np.isfinite(left).sum() + 1):
        rarest = int(left.argmin()) if np.isfinite(left.min()) else width - 1
        own = by_class[bounds[rarest] : bounds[rarest + 1]]
        own = own[splits[owners[own]] < 0]
        for group, rows in zip(owners[own].tolist(), groups.sizes[own].tolist(), strict=True):
            cells = range(starts[group], starts[group + 1])
            splits[group] = split = max(
                range(len(needs)), key=lambda s: claim(s, cells, rarest, rows)
            )
            for cell in cells:
                needs[split][strata[cell]] -= sizes[cell]
                left[strata[cell]] -= sizes[cell]
        left[rarest] = np.inf
    return splits
