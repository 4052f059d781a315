"""The search for copies, against the plainest way to do it."""

import random
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from shardmill.splits.copies import Copies, suspects
from shardmill.tables import cells

SCHEMA = pa.schema(
    dict.fromkeys(["digest", "source", "label_name", "split"], pa.string())
    | {"id": pa.large_string(), "row": pa.int64()}
)


def made_up(seed):
    pick = random.Random(seed).choice
    digests = [None, *(f"{number:032x}" for number in range(pick([1, 10, 300])))]
    return [
        {
            "digest": pick(digests),
            "source": pick(["", "test"]),
            "id": pick("aBé漢😀") + str(pick(range(40))),
            "label_name": pick([None, "cat", "cat", "dog"]),
            "split": pick(["train", "train", "val"]),
            "row": row,
        }
        for row in range(pick([0, 1, 30, 200]))
    ]


def in_chunks(rows):
    return pa.Table.from_batches(pa.Table.from_pylist(rows, SCHEMA).to_batches(7), SCHEMA)


def plain_sets(rows):
    by_digest = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["source"], row["id"], row["label_name"] or "")):
        by_digest[row["digest"]].append(row)
    sets = [each for digest, each in by_digest.items() if digest and len(each) > 1]
    return sorted(sets, key=lambda each: (each[0]["source"], each[0]["id"], each[0]["digest"]))


@pytest.mark.parametrize("batch_rows", [16, 65_536])
def test_the_sets_and_their_order(batch_rows, monkeypatch):
    monkeypatch.setattr(cells, "_BATCH_ROWS", batch_rows)
    for rows in map(made_up, range(60)):
        copies, expected = Copies.among(in_chunks(rows)), plain_sets(rows)
        assert copies.rows.to_pylist() == [row for each in expected for row in each]
        assert copies.sizes.tolist() == [len(each) for each in expected]
        for found, name in (
            (copies.differ_in_labels(), "label_name"),
            (copies.differ_in("split"), "split"),
        ):
            values = ({row[name] for row in each} - {None} for each in expected)
            assert found.tolist() == [len(each) > 1 for each in values]


def test_only_what_is_repeated_is_suspected_also_across_columns():
    texts = [f"{number:032x}" for number in range(5000)]
    columns = [texts[:3000], [], [*texts[3000:], texts[7]], [texts[4000]]]
    flags = suspects(pa.chunked_array([each], pa.string()) for each in columns)
    assert [np.flatnonzero(each).tolist() for each in flags] == [[7], [], [1000, 2000], [0]]
