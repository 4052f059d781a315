"""A long source is read in blocks and kept in temporary files, which changes nothing in it."""

import json
import resource
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from shardmill import DataError, spill
from shardmill.tables import cells, text

ROWS = [(f"{at % 3}/{at}.jpg", ["cat", "café"][at % 2]) for at in range(40)]


@pytest.fixture
def tiny_pieces(desk, monkeypatch):
    desk.touch(ROWS[0][0])
    monkeypatch.setattr(spill, "_HELD_BYTES", 0)
    monkeypatch.setattr(text, "_BLOCK_BYTES", 23)
    monkeypatch.setattr(cells, "_BATCH_ROWS", 7)
    monkeypatch.setattr(cells, "_PYTHON_ROWS", 3)


def lines(form, end="\n"):
    return "".join(form.format(*row) + end for row in ROWS)


TEXTS = {
    "csv": ("image,label\n" + lines("{},{}")).encode(),
    "excel": ("\ufeffimage;label\r\n" + lines('"{}";"{}"', "\r\n") + "\x1a").encode(),
    "old mac": ("image,label\r" + lines("{},{}", "\r")).encode(),
    "titled": ("A title that is longer than a block\n\nimage,label\n" + lines("{},{}\n")).encode(),
    "joined": lines("\ufeffimage,label\n{}, {} ").encode(),
    "ragged": ("image,label\n" + lines("{},{}")[:-1] + ",,").encode(),
    "cell of lines": ("image,label,note\n" + lines('{},{},"one\nand, two\n\nmore"')).encode(),
    "utf-16": ("image\tlabel\n" + lines("{}\t{}")).encode("utf-16"),
    "cp1252": ("image,label\n" + lines("{},{}")).encode("cp1252"),
    "list": lines("{} {}").encode(),
    "jsonl": lines('{{"image": "{}", "label": "{}"}}').encode(),
    "indented": b"\n".join(
        json.dumps({"image": image, "label": label}, indent=at or None).encode()
        for at, (image, label) in enumerate(ROWS)
    ),
}


@pytest.mark.usefixtures("tiny_pieces")
@pytest.mark.parametrize("form", [*TEXTS, "parquet"])
def test_a_cut_may_fall_anywhere(desk, form):
    path = desk.write("table", TEXTS.get(form, b""))
    if form == "parquet":
        pq.write_table(pa.table(list(zip(*ROWS, strict=True)), ["image", "label"]), path, 9)
    rows = desk.read("table", label_column=["label"]).rows.to_pydict()
    assert list(zip(rows["id"], rows["label_name"], strict=True)) == ROWS
    assert rows["path"] == [f"{desk.root}/{image}" for image, _ in ROWS]
    assert rows["row"] == list(range(1, 41))


@pytest.mark.usefixtures("tiny_pieces")
@pytest.mark.parametrize(
    ("form", "last", "words"),
    [
        ("csv", b"a.jpg,cat,dog\n", "line 42: 3 cells"),
        ("csv", b'a.jpg,"cat\nb.jpg,cat\nc.jpg,cat\nd.jpg,cat\n', "line 42: a quote is not closed"),
        ("csv", b"a.jpg,\xff\n", "line 42: this is not utf-8"),
        ("jsonl", b'{"image": "a.jpg",\n{"image": "b.jpg"}\n', "line 41, column 19: this is not"),
        ("jsonl", b'{"image": "a.jpg",\n', "line 41, column 19: this is not"),
    ],
)
def test_a_fault_in_a_later_block_has_its_line(desk, form, last, words):
    desk.write("table", TEXTS[form] + last)
    with pytest.raises(DataError, match=words):
        desk.read("table")


@pytest.mark.usefixtures("tiny_pieces")
def test_json_columns_and_lists_may_start_late(desk):
    rows = [{"image": image, "label": label} for image, label in ROWS]
    rows[-1] |= {"label": ["cat", "dog"], "site": 7}
    desk.write("table", "\n".join(map(json.dumps, rows)))
    found = desk.read("table", label_type="multi", group=["site"]).rows
    assert found["label_name"].to_pylist() == [label for _, label in ROWS[:-1]] + ["cat|dog"]
    assert found["group"].to_pylist() == [""] * 39 + ["7"]


@pytest.mark.usefixtures("tiny_pieces")
def test_rows_are_kept_and_taken_as_arrow_would():
    random = np.random.default_rng(0)
    table = pa.concat_tables(
        pa.table({"a": [f"{k}.{at}" for at in range(k)]}) for k in range(1, 12)
    )
    for share in (0, 0.1, 0.9, 1):
        flags, positions = random.random(66) < share, random.integers(66, size=int(99 * share))
        assert cells.kept(table, flags) == table.filter(flags)
        assert cells.taken(table, positions) == table.take(positions)


@pytest.mark.usefixtures("tiny_pieces")
def test_a_temporary_file_that_cannot_grow(desk):
    desk.write("table", TEXTS["csv"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(DataError) as caught:
            desk.read("table")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"one in {tempfile.gettempdir()} could not grow past 1" in str(caught.value)
    assert "set TMPDIR" in str(caught.value)


# With small blocks, a few hundred thousand rows behave as many millions do.
PLAN = """
import re, sys
from shardmill.launch import cli
from shardmill import preview, spill
from shardmill.splits import dealing
from shardmill.tables import cells, text
spill._HELD_BYTES, cells._BATCH_ROWS = 0, 1 << 13
text._BLOCK_BYTES = text.HEAD_BYTES = 1 << 18
dealing._SWAPPED = dealing._PLACED_ONE_BY_ONE = 100
assert not cli.main(["plan", sys.argv[1], "--folds", "5", "--group", "patient", "--json"])
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""


def peak_of_plan(folder, count):
    random = np.random.default_rng(0)
    table = {
        "image": [f"ISIC_{at:016}.jpg" for at in range(count)],
        "label": random.choice(["melanoma", "nevus", ""], count, p=[0.2, 0.799, 0.001]),
        "patient": random.integers(count // 4, size=count),
    }
    pyarrow.csv.write_csv(pa.table(table), path := folder / f"{count}.csv")
    command = [sys.executable, "-c", PLAN, path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    facts, peak = done.stdout.splitlines()
    assert json.loads(facts)["rows"] == count
    return int(peak) * 1024


def test_planning_takes_under_100_bytes_a_row(tmp_path, monkeypatch):
    # Arrow's own allocator takes and gives back in steps that are larger than these rows.
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    folder = tmp_path / ("a-long-folder" * 4)
    folder.mkdir()
    (folder / f"ISIC_{0:016}.jpg").touch()
    few, many = 50_000, 450_000
    assert (peak_of_plan(folder, many) - peak_of_plan(folder, few)) / (many - few) < 100
