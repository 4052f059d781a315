"""A dataset of many shards, whose tables are read in threads and in batches."""

import numpy as np
import pyarrow as pa
import pytest

from shardmill import DataError
from shardmill.format import published
from shardmill.format.published import Published, Remainder

from support.builds import build, records_table
from support.photos import draw, write_image


def test_batches_of_tables_and_of_rows_add_up(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "_BATCH_ROWS", 5)
    monkeypatch.setattr("shardmill.commit.compare._BATCH_ROWS", 7)
    source, out = tmp_path / "images", tmp_path / "out"
    files = [write_image(source / f"{n:02}.png", draw(n)) for n in range(40)]
    files[39].write_bytes(b"")
    build(source, out, shards=20, max_rejects=1)
    ids, dataset = [row["id"] for row in records_table(out)], Published.at(out)
    remainder = Remainder.of(dataset, np.array([0, 6, 38]), 3)
    left = pa.concat_tables(remainder.record_batches(["id"]))["id"].to_pylist()
    assert left == ids[1:6] + ids[7:38]
    assert dataset.entries_at(np.array([6, 39]), ["id"])["id"].to_pylist() == [ids[6], "39.png"]

    for file in files[::2]:
        file.write_bytes(file.read_bytes())
    for number in (8, 30, 39):
        write_image(files[number], draw(100 + number))
    for file in files[10:17]:
        file.unlink()
    gone = ", ".join([each for each in ids if "10" <= each < "17"][:5])
    with pytest.raises(DataError) as refusal:
        build(source, out, shards=20, max_rejects=1)
    assert str(refusal.value).splitlines()[1:3] == [
        "  3 rows are changed: 08.png, 30.png, 39.png",
        f"  7 rows are gone from the source: {gone} and 2 more",
    ]
