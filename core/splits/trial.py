"""Chooses the rows of a trial, without a look at any file."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import hashing
from shardmill.format.class_counts import LABEL_COLUMNS, memberships
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits.assign import assign_splits
from shardmill.splits.dealing import Values
from shardmill.splits.links import narrow_codes
from shardmill.tables import cells
from shardmill.wording import counted

_NO_CLASS = -1


def limit_rows(manifest: Manifest, spec: Spec) -> Manifest:
    """Keeps `spec.limit` rows, in the splits that a build of all would give them.

    The classes and the record's layout stay those of the whole source.
    """
    total = len(manifest.rows)
    if spec.limit is None:
        return manifest
    if total <= spec.limit:
        note = f"--limit {spec.limit} leaves nothing out: the source has {counted(total, 'row')}"
        return dataclasses.replace(manifest, notes=(*manifest.notes, note))
    is_usable = pc.is_null(manifest.rows["reason"]).to_numpy()
    if not is_usable.any():
        return manifest  # which fails as the full build would
    # Finding copies would mean reading every file.
    placed = assign_splits(manifest, spec.model_copy(update={"duplicates": "report"}))
    needed = placed.rows.select(["source", "id", "split", "stratum", "label", "label_name"])
    chosen = _choose(cells.kept(needed, is_usable), manifest.label_type, spec.limit, spec.seed)
    usable = np.flatnonzero(is_usable)
    chosen = usable[chosen]
    notes = [f"a trial on {len(chosen):,} of {counted(total, 'row')}"]
    if len(usable) < total:
        first = manifest.rows.slice(int(is_usable.argmin()), 1).to_pylist()[0]
        notes.append(
            f"the trial leaves out {counted(total - len(usable), 'row')} that a full build "
            f"rejects (row {first['row']:,}: {first['detail']})"
        )
    # Copies can be kept together only if the trial's own rows are dealt again.
    is_placed = "together" not in (spec.duplicates, spec.near_duplicates)
    whole = placed if is_placed else manifest
    return dataclasses.replace(
        whole,
        rows=cells.taken(whole.rows, chosen),
        notes=(*whole.notes, *notes),
        is_placed=is_placed,
    )


def _choose(rows: pa.Table, label_type: str, count: int, seed: int) -> Values:
    """Gives positions in rising order: every split and class once, and the rest in proportion."""
    if len(rows) <= count:
        return np.arange(len(rows))
    luck = hashing.draw(cells.hashes(rows, ["source", "id"]), seed, "trial")
    splits = narrow_codes(rows["split"])[0]
    keys = [luck, narrow_codes(rows["stratum"])[0]]
    if label_type == "class":
        keys.append(narrow_codes(rows["label"])[0])
    drawn = _evenly(np.lexsort((*keys, splits)), count)
    undrawn = np.ones(len(rows), np.bool_)
    undrawn[drawn] = False

    def offers_of(positions: Values, own: pa.Table) -> Values:
        preferred = np.lexsort((luck[positions], undrawn[positions]))
        offers = _offers(preferred, splits[positions], *memberships(own))
        offers[:, 0] = positions[offers[:, 0]]
        return offers

    # The best of all rows are among the best of each batch.
    heats = (offers_of(np.arange(s.start, s.stop), rows[s])[:, 0] for s in cells.spans(len(rows)))
    finalists = np.unique(np.concatenate(list(heats)))
    offers = offers_of(finalists, cells.taken(rows.select(LABEL_COLUMNS), finalists))
    needed = _representatives(offers.tolist())[:count]
    others = _evenly(drawn[~np.isin(drawn, needed)], count - len(needed))
    return np.sort(np.concatenate([needed, others]))


def _evenly(values: Values, count: int) -> Values:
    return values[(2 * np.arange(count) + 1) * len(values) // (2 * count or 1)]


def _offers(preferred: Values, splits: Values, members: Values, classes: Values) -> Values:
    """Gives the best row for each split and class, with those two. The best come first."""
    ranks = np.argsort(preferred)
    # Every row can stand for its split, whatever its class.
    members = np.concatenate([members, preferred])
    codes = np.unique(classes, return_inverse=True)[1]
    codes = np.concatenate([codes, np.full(len(preferred), _NO_CLASS)])
    order = np.argsort(ranks[members], kind="stable")
    pairs = (codes[order] + 1) * (int(splits.max()) + 1) + splits[members[order]]
    best = order[np.sort(np.unique(pairs, return_index=True)[1])]
    return np.column_stack([members[best], splits[members[best]], codes[best]])


def _representatives(offers: list[list[int]]) -> Values:
    """Gives few rows that have all splits and classes between them, the splits' first."""
    rows: list[int] = []
    seen_splits, seen_classes = set[int](), {_NO_CLASS}
    for wanted in ((True, True), (True, False), (False, True)):
        for row, split, code in offers:
            if (split not in seen_splits, code not in seen_classes) == wanted:
                rows.append(row)
                seen_splits.add(split)
                seen_classes.add(code)
    return np.array(list(dict.fromkeys(rows)), np.int64)
