"""Deals rows to splits so that every stratum is shared out in the given fractions.

For whole groups, the cost is the squared error of each split's share of each stratum, and of all
rows. They are placed greedily, the weightiest first, and then moved and swapped while that lowers
the cost. Nothing here multiplies matrices: BLAS rounds differently from machine to machine.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardmill.tables.cells import Flags, spans

Values = NDArray[Any]

# Of more groups than this, half are the weightiest and half are drawn; the rest go in bulk.
_PLACED_ONE_BY_ONE = 6000
_SWAPPED = 1600
_MAX_SWAP_SEARCHES = 2000
_GOLDEN_RATIO = (5**0.5 - 1) / 2
# A stratum that lies in one group would always go to the largest split. So where the fractions
# differ, no split's size may stray further than this share of all rows.
_SIZE_TOLERANCE = 0.001


def deal(
    chosen: Flags, strata: Values, sets: Values, luck: Values, counts: Values, fractions: Values
) -> Values:
    """Returns each chosen row's split, as an index into `fractions`.

    Args:
        strata: each row's stratum, from 0.
        sets: rows with the same number stay together.
        luck: a random number per row. Nothing depends on the order of the rows.
        counts: how many rows each split (rows) already has of each stratum (columns).
    """
    fractions = fractions / fractions.sum()
    counts = counts.astype(np.int64)
    splits = np.empty(len(strata), narrowest(len(fractions)))
    grouped = chosen & _have_company(sets, chosen)
    if grouped.any():
        # Sets go first: the single rows can then make up for their lumps.
        groups = number_by_luck(sets, luck, grouped)
        splits[grouped] = _deal_groups(strata[grouped], groups, counts, fractions)
        counts += tally(splits[grouped], strata[grouped], counts.shape)
        del groups
    single = chosen & ~grouped
    splits[single] = _deal_singles(strata[single], luck[single], counts, fractions)
    return np.asarray(splits[chosen])


def narrowest(largest: int) -> np.dtype[Any]:
    """The smallest type that holds -1 and the numbers up to `largest`."""
    return np.min_scalar_type(-int(largest) - 1)


def tally(splits: Values, strata: Values, shape: tuple[int, ...]) -> Values:
    """Counts the rows of each split and stratum."""
    counts = np.zeros(shape[0] * shape[1], np.int64)
    for span in spans(len(splits)):
        np.add.at(counts, splits[span].astype(np.int64) * shape[1] + strata[span], 1)
    return counts.reshape(shape)


def _sizes(strata: Values, count: int) -> Values:
    """Like `bincount`, which would first widen them all to 64 bits."""
    return np.asarray(tally(np.zeros(len(strata), np.int8), strata, (1, count))[0])


def _have_company(sets: Values, chosen: Flags) -> Flags:
    """Marks the rows in whose sets several are chosen."""
    sizes = np.zeros(sets.max() + 1, np.int32)
    np.add.at(sizes, sets[chosen], np.int32(1))
    return np.asarray((sizes > 1)[sets])


def _deal_singles(strata: Values, luck: Values, counts: Values, fractions: Values) -> Values:
    sizes = _sizes(strata, counts.shape[1])
    shares = np.zeros((len(sizes), len(fractions)), np.int64)
    # What rounding has cost each split so far; it decides who gets a stratum's odd rows.
    owed = fractions * counts.sum() - counts.sum(axis=1)
    for stratum in np.flatnonzero(sizes):
        size, held = sizes[stratum], counts[:, stratum]
        wanted = _fill_up(held, size, fractions)
        share = np.floor(wanted).astype(np.int64)
        owed += fractions * size - share
        claims = np.where(wanted > share, owed.round(9), -np.inf)
        winners = np.argsort(-claims, kind="stable")[: size - share.sum()]
        share[winners] += 1
        owed[winners] -= 1
        shares[stratum] = share
    splits = np.empty(len(strata), narrowest(len(fractions)))
    in_turn = np.tile(np.arange(len(fractions), dtype=splits.dtype), len(sizes))
    splits[np.lexsort((luck, strata))] = np.repeat(in_turn, shares.ravel())
    return splits


def _fill_up(held: Values, size: int, fractions: Values) -> Values:
    """Shares out `size` rows, in fractions of a row, leaving out splits that have too many."""
    taking = np.ones(len(held), bool)
    while True:
        level = (size + held[taking].sum()) / fractions[taking].sum()
        wanted: Values = np.where(taking, fractions * level - held, 0).round(7)
        if wanted.min() >= 0:
            return wanted
        taking &= wanted > 0


@dataclass(frozen=True)
class Groups:
    """A sparse table: group `g` has `sizes[cells(g)]` rows of the strata `strata[cells(g)]`."""

    starts: Values
    strata: Values
    sizes: Values

    @classmethod
    def of(cls, groups: Values, strata: Values, stratum_count: int) -> "Groups":
        """Takes each row's group and stratum, both from 0."""
        cells = groups.astype(narrowest((int(groups.max()) + 1) * stratum_count))
        cells *= stratum_count
        cells += strata
        cells.sort()
        bounds = _run_bounds(cells)
        cells = cells[bounds[:-1]]
        own_strata = (cells % stratum_count).astype(narrowest(stratum_count))
        cells //= stratum_count
        return cls(_run_bounds(cells), own_strata, np.diff(bounds))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def of_cells(self, values: Values) -> Values:
        """Spreads a value per group to a value per cell."""
        return np.repeat(values, np.diff(self.starts))

    def cells(self, group: int) -> slice:
        return slice(self.starts[group], self.starts[group + 1])

    def total(self, value_of: Callable[[Values, Values], Values], kind: DTypeLike) -> Values:
        """Adds up a value per cell, made from its size and stratum, to a value per group."""
        totals = np.empty(len(self), kind)
        for span in spans(len(self)):
            own = slice(self.starts[span.start], self.starts[span.stop])
            values = value_of(self.sizes[own].astype(np.int64), self.strata[own])
            totals[span] = np.add.reduceat(values, self.starts[span] - own.start)
        return totals


def _run_bounds(values: Values) -> Values:
    """Where each run of equal values starts, and where the last one ends."""
    is_bound = np.ones(len(values) + 1, np.bool_)
    np.not_equal(values[1:], values[:-1], out=is_bound[1:-1])
    return np.arange(len(is_bound), dtype=narrowest(len(values)))[is_bound]


def _deal_groups(strata: Values, group_of_row: Values, held: Values, fractions: Values) -> Values:
    """Returns each row's split. The groups are numbered by luck."""
    groups = Groups.of(group_of_row, strata, held.shape[1])
    totals = held.sum(axis=0) + _sizes(strata, held.shape[1])
    balance = Balance(groups, held.astype(float), totals, fractions)
    careful, swapped = _weightiest(balance)

    splits = _deal_in_bulk(groups, balance.group_sizes, careful, fractions)
    cell_splits = groups.of_cells(splits)
    for span in spans(len(cell_splits)):
        in_bulk = cell_splits[span] >= 0
        places = cell_splits[span][in_bulk], groups.strata[span][in_bulk]
        np.add.at(balance.counts, places, groups.sizes[span][in_bulk].astype(float))
    balance.place(careful, splits)
    balance.improve(swapped, splits)
    return np.asarray(splits[group_of_row])


def _weightiest(balance: "Balance") -> tuple[Values, Values]:
    """The groups that are placed one by one, and those that may be swapped."""
    weights = balance.group_weights()
    for span in spans(len(weights)):
        # The jitter lets the seed matter even where all groups differ in weight.
        weights[span] *= -(1 + np.arange(span.start, span.stop) / (len(weights) + 1))
    order = np.argsort(weights, kind="stable")
    return weighty_and_drawn(order, _PLACED_ONE_BY_ONE), weighty_and_drawn(order, _SWAPPED)


def number_by_luck(sets: Values, luck: Values, chosen: Flags) -> Values:
    """Numbers the chosen rows' sets in an order that is random, and blind to that of the rows."""
    number_of_set = np.zeros(sets.max() + 1, np.int32)
    number_of_set[sets[chosen]] = 1
    np.cumsum(number_of_set, out=number_of_set)
    number_of_set -= 1
    least = np.full(number_of_set[-1] + 1, np.iinfo(np.uint64).max, np.uint64)
    for span in spans(len(sets)):
        own = chosen[span]
        np.minimum.at(least, number_of_set[sets[span][own]], luck[span][own])
    # The low bits lead: a large set's least luck is small, and would always sort first.
    for span in spans(len(least)):
        least[span] = least[span] << 40 | least[span] >> 24
    order = np.argsort(least, kind="stable")
    del least
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    del order
    return np.asarray(ranks[number_of_set[sets[chosen]]])


def weighty_and_drawn(weightiest_first: Values, count: int) -> Values:
    if len(weightiest_first) <= count:
        return weightiest_first
    weighty, rest = np.split(weightiest_first, [count // 2])
    return np.concatenate([weighty, rest[rest < count // 2]])


def _deal_in_bulk(groups: Groups, sizes: Values, left_out: Values, fractions: Values) -> Values:
    """Lines up like groups and deals them by a low-discrepancy sequence. Left out is -1."""
    is_left_out = np.zeros(len(groups), bool)
    is_left_out[left_out] = True
    first, last = groups.starts[:-1], groups.starts[1:] - 1
    keys = sizes, groups.sizes[last], groups.strata[last], groups.strata[first], is_left_out
    del last
    bulk = np.lexsort(keys)[: len(groups) - len(left_out)]
    splits = np.full(len(groups), -1, narrowest(len(fractions)))
    for span in spans(len(bulk)):
        points = np.arange(span.start, span.stop) * _GOLDEN_RATIO % 1
        splits[bulk[span]] = np.searchsorted(np.cumsum(fractions)[:-1], points, "right")
    return splits


class Balance:
    """How many rows each split has of each stratum, and the moves that even that out.

    Args:
        sizes_from: the first of the strata that have each row just once between them.
    """

    def __init__(
        self, groups: Groups, counts: Values, totals: Values, fractions: Values, sizes_from: int = 0
    ) -> None:
        self.groups, self.counts, self.totals, self.fractions = groups, counts, totals, fractions
        self.weights = 1 / np.maximum(totals, 1).astype(float) ** 2
        self.sized, self.rows = slice(sizes_from, None), totals[sizes_from:].sum()
        self.size_weight = 1 / float(self.rows) ** 2
        self.group_sizes = groups.total(lambda rows, at: rows * (at >= sizes_from), np.int32)
        self.tolerance = _SIZE_TOLERANCE * self.rows if np.ptp(fractions) > 1e-9 else np.inf

    def group_weights(self) -> Values:
        """How much each group can add to the cost."""
        return self.groups.total(lambda rows, at: rows**2 * self.weights[at], float)

    def place(self, chosen: Values, splits: Values) -> None:
        """Puts each group, in turn, where it adds least to the cost."""
        sizes = self.counts[:, self.sized].sum(axis=1)
        for group in chosen:
            cells, size = self.groups.cells(group), self.group_sizes[group]
            strata, rows = self.groups.strata[cells], self.groups.sizes[cells]
            costs = (self.weights[strata] * rows * (self.counts[:, strata] + rows / 2)).sum(axis=1)
            costs = (costs + self.size_weight * size * (sizes + size / 2)) / self.fractions
            costs[sizes - self.fractions * sizes.sum() > self.tolerance] = np.inf
            splits[group] = split = costs.argmin()
            self.counts[split, strata] += rows
            sizes[split] += size

    def improve(self, chosen: Values, splits: Values) -> None:
        """Makes the best swap between each two splits, until no swap helps."""
        overlap, pull = self._overlap_and_pull(chosen)
        # An empty group comes last and is in every split: to swap with it is to move.
        empty = len(chosen)
        sizes = np.append(self.group_sizes[chosen], 0).astype(np.int64)
        excess = self.counts[:, self.sized].sum(axis=1) - self.fractions * self.rows
        pairs = list(itertools.combinations(range(len(self.fractions)), 2))
        fruitless = 0
        for a, b in itertools.islice(itertools.cycle(pairs), _MAX_SWAP_SEARCHES):
            ours, theirs = (np.append(np.flatnonzero(splits[chosen] == s), empty) for s in (a, b))
            stiffness = 1 / self.fractions[a] + 1 / self.fractions[b]
            leaving = 2 * (pull[ours, b] - pull[ours, a]) + stiffness * overlap[ours, ours]
            coming = 2 * (pull[theirs, a] - pull[theirs, b]) + stiffness * overlap[theirs, theirs]
            change = leaving[:, None] + coming - 2 * stiffness * overlap[np.ix_(ours, theirs)]
            gain = sizes[theirs] - sizes[ours, None]
            allowed = max(self.tolerance, abs(excess[a]), abs(excess[b]))
            change[np.maximum(abs(excess[a] + gain), abs(excess[b] - gain)) > allowed] = np.inf
            i, j = np.unravel_index(change.argmin(), change.shape)
            fruitless = fruitless + 1 if change[i, j] > -1e-3 * self.size_weight else 0
            if fruitless == len(pairs):
                return
            for group, origin, target in () if fruitless else ((ours[i], a, b), (theirs[j], b, a)):
                if group != empty:
                    splits[chosen[group]] = target
                    pull[:, origin] -= overlap[group] / self.fractions[origin]
                    pull[:, target] += overlap[group] / self.fractions[target]
                    excess[[origin, target]] += -sizes[group], sizes[group]

    def _overlap_and_pull(self, chosen: Values) -> tuple[Values, Values]:
        """The cost's second derivative for each two groups, and its first for group and split."""
        errors = self.counts / self.fractions[:, None] - self.totals
        sizes = np.append(self.group_sizes[chosen], 0).astype(float)
        overlap = self.size_weight * np.outer(sizes, sizes)
        pull = self.size_weight * np.outer(sizes, errors[:, self.sized].sum(axis=1))
        cells = np.r_[tuple(self.groups.cells(group) for group in chosen)]
        owners = np.repeat(np.arange(len(chosen)), np.diff(self.groups.starts)[chosen])
        strata = self.groups.strata[cells]
        order = np.argsort(strata, kind="stable")
        for alike in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
            stratum, members = strata[alike[0]], owners[alike]
            rows = self.groups.sizes[cells[alike]].astype(np.int64)
            overlap[np.ix_(members, members)] += self.weights[stratum] * np.outer(rows, rows)
            pull[members] += self.weights[stratum] * np.outer(rows, errors[:, stratum])
        return overlap, pull
