"""Builds small datasets from inputs/, and describes them. Add cases, but never change one."""

import contextlib
import csv
import hashlib
import platform
import shlex
import shutil
from importlib import metadata

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
from compatibility.recordings import INPUTS
from compatibility.stages import run_stages

import shardmill

from support import builds

# What follows `shardmill build`, less OUT.
COMMANDS = {
    "folder": "photos",
    "splits": "photos --splits train=0.5,val=0.25,test=0.25 --seed 7 --shards 4 --check header",
    "formats": "formats",
    "crop": "photos --resize 16",
    "pad": "formats --resize 20x12 --fit pad --format png",
    "stretch": "photos --resize 48x20 --fit stretch --filter lanczos --quality 80 --decode exact",
    "shorter": "photos --resize 18 --fit shorter --channels 1",
    "longer": "formats --resize 40 --fit longer --filter nearest",
    "gzip": "photos --gzip --shards 2",
    "masks": "masks.csv --image-column image --mask-column mask --resize 24 --fit pad",
    "groups": "table.csv --folds 3 --group patient",
    "given splits": "table.csv --split-column part --fold-column fold --val-fold 1",
    "train only": "table.csv --folds 2 --train-only site=b --first-index 1",
    "duplicates reported": "copies.csv --folds 2",
    "duplicates together": "copies.csv --folds 2 --duplicates together",
    "duplicates dropped": "copies.csv --duplicates drop",
    "rejects": "faults.csv --max-rejects 4 --file-name {split}{index}-{count}.tfrec",
    "size cap": "photos --max-shard-size 4kB",
    "record cap": "table.jsonl --shard-records 2 --no-shuffle",
    "multi-label": "table.csv --label-column tags --label-type multi --columns age,visits,note",
    "vector label": "table.csv --label-column age,visits --label-type vector",
    "spreadsheet": "spreadsheet.csv --columns weight",
    "features": "table.csv --spec features.yaml --resize 12",
    "kaggle": "kaggle.csv --preset kaggle --images photos --source test=photos/owl "
    "--folds 4 --val-fold 0 --shards train=2,val=1,test=1",
    "celeba": "attributes.txt --preset celeba --images photos --join partition.txt "
    "--split-column partition",
    "pixels": "photos/cat/00.jpg --preset pixels --label 3",
}
_DESCRIPTION_KEYS = (
    *("format_version", "generation", "appends", "compression", "records", "rejected"),
    *("reencoded", "features", "label_type", "classes", "duplicates", "spec", "fingerprints"),
)
# Not `stamp`, which hashes the files' times.
_ROW_COLUMNS = (
    *("id", "row", "source", "label", "label_name", "group", "stratum", "train_only", "split"),
    *("fold", "digest", "mask_digest", "row_digest", "reencoded"),
)
_PLACE_COLUMNS = ("file", "offset", "length")
_IMAGE_CODECS = ("opencv-python-headless", "pillow", "simplejpeg")


def arrays(rows=10):
    numbers = np.arange(rows * 24).reshape(rows, 6, 4) ** 2 % 251
    return {
        "signal": (numbers / 8).astype(">f4"),
        "counts": np.asfortranarray(numbers.astype(np.int16)),
        "name": np.array([f"row {row}" for row in range(rows)]),
        "out_class": np.arange(rows, dtype=np.int64) % 2,
    }


def _command(line, out):
    source, *flags = shlex.split(line)
    with contextlib.chdir(INPUTS):
        outcome = builds.shardmill("build", source, out, *flags)
    assert outcome.status == 0, outcome.err


def _npy(folder, out):
    np.save(folder / "signal.npy", arrays()["signal"])
    builds.build(folder / "signal.npy", out, gzip=False, shard_records=4)


def _npz(folder, out):
    np.savez_compressed(folder / "all.npz", **arrays())
    spec = shardmill.Spec.from_preset("arrays", folds=2, label_column="out_class", shuffle=True)
    builds.build(folder / "all.npz", out, spec)


def _arrays_in_memory(folder, out):
    builds.build(arrays(), out, splits={"train": 0.8, "val": 0.2})


def _capped_gzip(folder, out):
    builds.build(arrays(40), out, max_shard_size="1kB", gzip_level=9)


def _table_in_memory(folder, out):
    builds.build(pyarrow.csv.read_csv(INPUTS / "table.csv"), out, images=INPUTS, stratify="site")


def _append(folder, out):
    photos = folder / "photos"
    shutil.copytree(INPUTS / "photos", photos, ignore=shutil.ignore_patterns("cat", "1?.jpg"))
    builds.build(photos, out, folds=2)
    shutil.copytree(INPUTS / "photos", photos, dirs_exist_ok=True)
    builds.build(photos, out, folds=2, append=True)


def _image_stages(folder, out):
    run_stages(INPUTS / "photos", out, shardmill.Spec(folds=2, resize=16))


def _array_stages(folder, out):
    np.savez_compressed(folder / "all.npz", **arrays())
    run_stages(folder / "all.npz", out, shardmill.Spec(gzip=False, shuffle=False), arrays=True)


PROGRAMS = {
    "npy": _npy,
    "npz": _npz,
    "arrays in memory": _arrays_in_memory,
    "capped gzip": _capped_gzip,
    "table in memory": _table_in_memory,
    "append": _append,
    "image stages": _image_stages,
    "array stages": _array_stages,
}


def describe(case, folder):
    """Builds a case. Of the result, only `bytes` and `colours` can depend on the `codecs`."""
    out = folder / "out"
    if case in COMMANDS:
        _command(COMMANDS[case], out)
    else:
        PROGRAMS[case](folder, out)
    description = builds.description(out)
    splits = description["splits"]
    shards = [shard for split in splits.values() for shard in split["shards"]]
    rows = [row for shard in shards for row in _rows(out / shard["table"]["file"])]
    values, colours = _decoded(out, description)
    content = {key: description[key] for key in _DESCRIPTION_KEYS} | {
        "splits": [[name, split["records"], split["classes"]] for name, split in splits.items()],
        "records table": _columns(rows, _ROW_COLUMNS),
        "rejects.csv": _columns(_lines(out / "rejects.csv"), ("row", "id", "reason", "source")),
        "duplicates.csv": _lines(out / "duplicates.csv"),
        "values": values,
    }
    stored = {
        "shards": [_shard(out, shard) for shard in shards],
        "records table": _columns(rows, _PLACE_COLUMNS),
    }
    if not description["spec"]["max_shard_size"]:
        content["files"] = [[shard["file"], shard["records"]] for shard in shards]
    return {"codecs": _codecs(description), "bytes": stored, "content": content, "colours": colours}


def installed(codecs):
    return {
        name: platform.machine() if name == "processor" else metadata.version(name)
        for name in codecs
    }


def _codecs(description):
    names = ["zlib-ng"] if description["compression"] == "gzip" else []
    features = description["features"].values()
    if description["reencoded"] or any(
        each["type"] in ("pixels", "mask") or each.get("size") for each in features
    ):
        names += _IMAGE_CODECS
    return installed([*names, "processor"] if names else [])


def _shard(out, shard):
    digest = hashlib.sha256((out / shard["file"]).read_bytes()).hexdigest()
    keys = ("file", "index", "records", "bytes", "crc32")
    return {key: shard[key] for key in keys} | {"sha256": digest}


def _rows(file):
    return pq.read_table(file).to_pylist()


def _lines(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines())) if file.exists() else []


def _columns(rows, names):
    return {name: [row[name] for row in rows] for name in names}


def _decoded(out, description):
    """A digest of each key's values. Images give it their shapes, and their colours apart."""
    digests, colours = {}, {}
    for split in description["splits"]:
        # Train-only rows are read with the folds.
        fold = 0 if split == "train" and "fold0" in description["splits"] else None
        for record in shardmill.open(out, split, fold=fold):
            for key, value in record.items():
                value = np.asarray(value)
                exact = [value.dtype.name, value.shape]
                if description["features"][key]["type"] in ("image", "pixels"):
                    colours.setdefault(key, []).append(_quarters(value).hex())
                else:
                    exact.append(value.tolist())
                digests.setdefault(key, hashlib.sha256()).update(repr(exact).encode())
    return {key: digest.hexdigest()[:16] for key, digest in digests.items()}, colours


def _quarters(image):
    """The mean colour of each quarter."""
    parts = [part for half in np.array_split(image, 2) for part in np.array_split(half, 2, axis=1)]
    return np.uint8([part.mean(axis=(0, 1)).round() for part in parts]).tobytes()
