"""JSON documents that hold a table, and the files that hold none."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile

import numpy as np
import pandas as pd
import pytest

from shardmill.errors import DataError

CLEAN = "image,label\na.jpg,1\nb.jpg,0\n"
PAIRS = [["a.jpg", 1], ["b.jpg", 0]]
ROWS = [{"image": image, "label": label} for image, label in PAIRS]
FRAME = pd.DataFrame(ROWS)

FORMS = {
    "array": json.dumps(ROWS),
    "indented, for Windows": json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(json.dumps(ROWS).encode()),
    "1.0 for 1": json.dumps([{**row, "label": float(row["label"])} for row in ROWS]),
    "indented objects in a row": "".join(json.dumps(row, indent=1) for row in ROWS),
    "pairs": json.dumps(PAIRS),
    "pairs under a header": json.dumps([["image", "label"], *PAIRS]),
    "pairs in a wrapper": json.dumps({"labels": PAIRS}),
    "wrapper": json.dumps({"name": "pets", "classes": ["cat", "dog"], "data": ROWS}),
    "wrapper called images": json.dumps({"images": ROWS, "classes": ["cat", "dog"]}),
    "file to label": json.dumps(dict(PAIRS)),
    "file to object": json.dumps({image: {"label": label} for image, label in PAIRS}),
    "columns": json.dumps({"image": ["a.jpg", "b.jpg"], "label": [1, 0], "version": 2}),
    **{f"pandas' {form}": FRAME.to_json(orient=form) for form in ("columns", "index", "split")},
    "pandas' table": FRAME.to_json(orient="table", index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_document_reads_as_the_clean_csv(desk, form):
    manifest = desk.table(FORMS[form], columns="all")
    assert desk.table(FORMS[form], head=True) is None
    assert (manifest.rows.to_pydict(), manifest.warnings) == (desk.columns(CLEAN), ())


@pytest.mark.parametrize(
    ("document", "labels"),
    [(["a.jpg", "b.jpg"], [-1, -1]), ([["a", 1], ["b", 0]], [1, 0])],
)
def test_a_list_with_no_header_loses_no_row(desk, document, labels):
    desk.touch("a.jpg", "b.jpg")
    desk.write("t.json", json.dumps(document))
    assert desk.read("t.json").rows["label"].to_pylist() == labels


@pytest.mark.parametrize(
    "content",
    [
        '{"image": "a.jpg", "label": 1, "parts": [{"image": "b.jpg"}]}',
        '{"id": "a", "label": 1}',
        "[draft] photos\nimage,label\na.jpg,1\n",
        "<image>,<label>\na.jpg,1\n",
    ],
)
def test_what_only_resembles_a_document_is_read_as_before(desk, content):
    assert desk.columns(content)["path"] == [f"{desk.root}/a.jpg"]


def test_a_document_on_one_line_may_be_longer_than_any_line_of_a_csv(desk, monkeypatch):
    monkeypatch.setattr("shardmill.tables.text._MAX_LINE_BYTES", 10)
    assert len(desk.table(FORMS["array"]).rows) == 2
    monkeypatch.setattr("shardmill.tables.text.MAX_DOCUMENT_BYTES", 1000)
    for content in (long := json.dumps(ROWS * 100), gzip.compress(long.encode())):
        with pytest.raises(DataError, match=r"JSON document of over 1\.0 kB.*JSON Lines"):
            desk.table(content)


def test_a_place_is_the_arrays_item(desk):
    rows = [{**ROWS[0], "split": "train"}, {**ROWS[1], "split": "a b"}]
    with pytest.raises(DataError, match="table, item 2, column 'split'"):
        desk.table(json.dumps(rows), split_column="split")


def test_of_several_lists_one_is_named_as_the_message_says(desk):
    desk.touch("a.jpg", "b.jpg")
    file = desk.write("t.json", json.dumps({"train": ROWS[:1], "test": ROWS[1:]}))
    with pytest.raises(DataError, match=f"keys 'train', 'test'.*'{file}#train'"):
        desk.read("t.json")
    rows = desk.read("t.json#train", source={"test": f"{file}#test"}).rows.to_pydict()
    assert (rows["split"], rows["label"]) == ([None, "test"], [1, 0])


def saved(save, *values):
    save(sink := io.BytesIO(), *values)
    return sink.getvalue()


def tar(sink):
    with tarfile.open(fileobj=sink, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.jpg"))


REFUSED = {
    "item 2: '7' is not a JSON object": json.dumps([ROWS[0], 7]),
    "item 2: .* is not a JSON list of 2 values": json.dumps([PAIRS[0], ["b.jpg"]]),
    "line 3, column 1: this is not valid JSON": '[\n{"image": "a.jpg"},\n]',
    "line 2, column 18: this is not valid JSON": '{"image": "a"}\n{"image": "b.jpg"\n{}',
    "not valid JSON .*double quotes": repr(ROWS),
    "'image' has 2, 'label' has 1": json.dumps({"image": ["a.jpg", "b.jpg"], "label": [1]}),
    "a JSON object with the keys 'error'": '{"error": "Access denied"}',
    "COCO": '{"info": {}, "licenses": [{"id": 1}], "images": [{"id"',
    "has no rows": "[]",
    "a Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n",
    "an HTML page": "\n<!DOCTYPE html>\n<html><body>Sign in, please</body></html>",
    "a server's error message\\.": "404: Not Found",
    "error message, in XML": '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "a Pascal VOC annotation": "<annotation>\n<filename>a.jpg</filename></annotation>",
    "an XML document": "<images>\n<image file='a.jpg'/></images>".encode("utf-16"),
    "a Python pickle": pickle.dumps(ROWS),
    "a tar archive": saved(tar),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "a NumPy array": saved(np.save, [1]),
    "a NumPy archive": saved(np.savez, [1]),
    "Feather": saved(FRAME.to_feather),
    "an HDF5 file": b"\x89HDF\r\n\x1a\n\0\0",
    "a MATLAB .mat file": b"MATLAB 5.0 MAT-file, Platform: posix\0",
    "not a complete, readable workbook": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_cause_and_the_format(desk, message):
    with pytest.raises(DataError, match=message):
        desk.table(REFUSED[message])


def test_yaml_is_known_by_its_name_and_its_lines(desk):
    desk.touch("a.jpg")
    desk.write("data.yaml", "train: ../train/images\nnames:\n  0: cone\n")
    with pytest.raises(DataError, match="a YAML file"):
        desk.read("data.yaml")
    desk.write("list.yaml", "a.jpg 1\n")
    assert len(desk.read("list.yaml").rows) == 1
