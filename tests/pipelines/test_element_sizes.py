"""What the engine carries does not grow with the rows, whatever becomes of them."""

import collections
import os

import pytest
from apache_beam.runners.portability.fn_api_runner import execution

from shardmill.write import plan

from support.builds import build, description
from support.photos import draw, write_image

# Both are cut into as many units, so all that differs is what there is of each row.
FEW, MANY, UNITS = 256, 1024, 16
BYTES_A_UNIT = 1000


@pytest.fixture
def carried(monkeypatch):
    """The bytes of each PCollection that crosses between stages, and of each side input."""
    sizes = {kind: collections.Counter() for kind in ("ListBuffer", "WindowGroupingBuffer")}

    def count(kind):
        append = getattr(execution, kind).append

        def counting(buffer, data):
            sizes[kind][buffer] += len(data)
            append(buffer, data)

        monkeypatch.setattr(getattr(execution, kind), "append", counting)

    for kind in sizes:
        count(kind)
    monkeypatch.setattr(plan, "_UNITS_WANTED", UNITS)
    return sizes


def table(folder, count, label=0):
    """Every image has a copy, and every row a wide record."""
    if not folder.exists():
        for number in range(count // 2):
            original = write_image(folder / f"{number}.png", draw(number, 8, 8))
            os.link(original, folder / f"copy-{number}.png")
    names = [f"{start}{number}.png" for number in range(count // 2) for start in ("", "copy-")]
    header = ",".join(["image", "label", *(f"column{number}" for number in range(20))])
    lines = (f"{name},{(at + label) % 2}" + ",1" * 20 for at, name in enumerate(names))
    (path := folder / "table.csv").write_text("\n".join([header, *lines]))
    return path


def dropping(source, out, count):
    build(table(source, count), out, duplicates="drop", near_duplicates="together", shards=2)
    assert description(out)["rejected"] == count // 2


def syncing(source, out, count):
    build(table(source, count), out, sync=True, shards=2)
    assert build(table(source, count, label=1), out, sync=True, shards=2).changed == count


@pytest.mark.parametrize("job", [dropping, syncing])
def test_no_row_adds_to_an_element_or_a_side_input(job, carried, tmp_path):
    totals = []
    for count in (FEW * 2, MANY * 2) if job is dropping else (FEW, MANY):
        job(tmp_path / f"source-{count}", tmp_path / f"out-{count}", count)
        totals.append((count, sum(each.total() for each in carried.values())))
        assert UNITS * 100 < max(carried["WindowGroupingBuffer"].values()) < UNITS * BYTES_A_UNIT
        for each in carried.values():
            each.clear()
    (few, small), (many, large) = totals
    assert (large - small) / (many - few) < 6


def test_beams_own_sharding_has_no_row_in_a_side_input(carried, tmp_path):
    build(table(tmp_path / "source", MANY), tmp_path / "out", sharding="beam", shards=2)
    assert 0 < max(carried["WindowGroupingBuffer"].values()) < 10 * MANY
