"""Rows that are matched by hashes, against a search through the cells themselves."""

import random

import pyarrow as pa
import pytest

from shardmill.splits.known import BY_CELLS, RowKeys, match_rows


def searched(rows, known, keys):
    matches, free = [-1] * len(rows), dict(enumerate(known))
    for key in keys:
        for at, row in enumerate(rows):
            alike = (n for n, other in free.items() if all(row[c] == other[c] for c in key))
            if matches[at] < 0 and (found := next(alike, None)) is not None:
                matches[at] = found
                del free[found]
    return matches


@pytest.mark.parametrize("ids", [1, 5, 40, 10_000])
def test_equal_rows_pair_in_their_order_and_before_those_that_share_only_an_id(ids):
    chance = random.Random(ids)
    schema = pa.schema({"source": pa.string(), "id": pa.string(), "row_digest": pa.uint64()})

    def row():
        cells = chance.choice(["", "test"]), str(chance.randrange(ids)), chance.randrange(3)
        return dict(zip(schema.names, cells, strict=True))

    for _ in range(30):
        known = [row() for _ in range(chance.randrange(60))]
        rows = [each if chance.random() < 0.8 else row() for each in known + known[:3]]
        rows = chance.sample(rows, chance.randint(0, len(rows)))
        ours, theirs = (pa.Table.from_pylist(each, schema) for each in (rows, known))
        expected = searched(rows, known, BY_CELLS)
        assert match_rows(ours, theirs, BY_CELLS).tolist() == expected
        assert RowKeys.of(ours).positions_in(RowKeys.of(theirs)).tolist() == expected
