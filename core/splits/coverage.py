"""Warns of splits that are empty and of classes that do not reach them all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.sources.manifest import Manifest
from shardmill.spec.options import SplitOptions
from shardmill.splits.dealing import tally
from shardmill.wording import counted, first_few


def dealt_splits(options: SplitOptions) -> list[str]:
    """The splits that the options ask for, as opposed to those that the source gives."""
    folds = [f"fold{fold}" for fold in range(options.folds or 0)]
    return [*(folds if options.val_fold is None else ["train", "val"]), *options.splits]


def coverage_warnings(
    options: SplitOptions,
    names: list[str],
    splits: NDArray[Any],
    strata: NDArray[Any],
    stratum_names: list[str],
    manifest: Manifest,
) -> list[str]:
    """`splits` index `names`; `strata` index `stratum_names` from 1, with 0 for none."""
    counts = tally(splits, strata, (len(names), len(stratum_names) + 1))
    wanted = dealt_splits(options)
    filled = [name for name in wanted if name in names and counts[names.index(name)].any()]
    warnings = []
    if empty := [name for name in wanted if name not in filled]:
        parts = "groups" if options.group else "rows"
        warnings.append(f"There are too few {parts} to fill {first_few(empty)}.")
    reached = counts[[names.index(name) for name in filled], 1:]
    sizes = counts[:, 1:].sum(axis=0)
    if rare := np.flatnonzero(~reached.all(axis=0)).tolist():
        noun = options.stratify or ("class" if manifest.label_type == "class" else "label")
        listed = (f"{stratum_names[each]!r} ({counted(sizes[each], 'row')})" for each in rare)
        warnings.append(f"Too rare to reach every split: {noun} {first_few(listed, 20)}.")
    return warnings
