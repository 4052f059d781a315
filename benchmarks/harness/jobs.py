"""The jobs: each one's input, its contenders, and what their outputs must share."""

import json
import statistics
import struct
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.csv
from contenders.rows import annotated, attributed, labelled

from harness import peers
from harness.agreement import Layout, Record, read_objects, read_whole
from harness.containers import Containers
from harness.inputs import ARRAY_ROW, CLASSES, LARGE, MEDIUM, SMALL, Inputs, files_of
from harness.measuring import measure

SHARDMILL = Path(sys.executable).with_name("shardmill")
_SCRIPTS = Path(__file__).parents[1] / "contenders"
_SHORTER = ("--resize", "256", "--fit", "shorter")
_ANTIALIAS = ("--antialias", "--filter", "cubic")
# After JPEG 95 on both sides, which turns a slight difference into noise of its own.
_LOSSY_PSNR = 30


class Contender(NamedTuple):
    command: list[str | Path]
    source: Path
    # Takes minutes at full size: see --slow-runs.
    slow: bool = False
    # Runs only when named, or with --extras.
    extra: bool = False
    # Whether there is an output to check.
    writes: bool = True
    # Makes the source, if that is put off until it is needed.
    prepare: Callable[[], None] | None = None
    # Resizes with another filter than the job's first contender, and is compared with its like.
    filter: str = ""
    # Starts from the output of the contender before it.
    follows: bool = False


@dataclass(frozen=True)
class Job:
    """Outputs are compared with the first contender's, whose source holds all the others'."""

    title: str
    contenders: dict[str, Contender]
    read: Callable[[Path], Iterable[Record]]
    # From a source to the label of each id, where that can be known.
    labels: Callable[[Path], Mapping | None]
    agreement: str
    least_psnr: float = _LOSSY_PSNR
    # Whether it runs more than once.
    repeated: bool = True
    # Whether the contenders' outputs are comparable with each other.
    compared: bool = True


@dataclass(frozen=True)
class Bench:
    inputs: Inputs
    cache: Path
    scale: float

    @property
    def out(self) -> Path:
        return self.cache / "run" / "out"

    @property
    def scratch(self) -> Path:
        """For a contender's temporary files, which are removed outside its time."""
        return self.cache / "run" / "scratch"

    @property
    def log(self) -> Path:
        return self.cache / "run" / "log"

    def count(self, full: int) -> int:
        # No fewer than the files, so that none is empty.
        return max(16, round(full * self.scale))

    def containers(self, count: int) -> Containers:
        return Containers(self.inputs.labelled(MEDIUM, count), self.cache / "inputs")

    def build(self, source: Path, *options: str, shards: int | None = 16, **traits) -> Contender:
        files = ["--shards", str(shards)] if shards else []
        return Contender([SHARDMILL, "build", source, self.out, *options, *files], source, **traits)

    def script(self, name: str, source: Path, *arguments: str, **traits) -> Contender:
        command = [sys.executable, _SCRIPTS / f"{name}.py", source, self.out, *arguments]
        return Contender(command, source, **traits)

    def peer(self, name: str, source: Path) -> Contender:
        python = peers.python_of(name, self.cache)
        return Contender(
            [python, _SCRIPTS / f"with_{name}.py", source, self.out], source, slow=True
        )


def untouched(bench: Bench) -> Job:
    count = bench.count(21_397)
    source, tenth = (bench.inputs.labelled(MEDIUM, n) for n in (count, bench.count(2_140)))
    contenders = {
        "pool": bench.script("pool", source, "untouched"),
        "pool-fsync": bench.script("pool", source, "untouched", "--fsync"),
        "shardmill": bench.build(source),
        "check-header": bench.build(source, "--check", "header"),
        "header-by-size": bench.build(source, "--check", "header", shards=None),
        "disk-unflushed": bench.script("disk", source, "--no-fsync", writes=False),
        "disk": bench.script("disk", source, writes=False),
        "one-shard": bench.build(source, shards=1),
        "tenth": bench.build(tenth),
        "loop": bench.script("loop", source, "untouched", slow=True),
        "stock-beam": bench.script("stock_beam", source, slow=True),
    }
    layout = Layout(exact=("image", "height", "width"))
    title = f"{count:,} JPEGs of 800x600, untouched"
    return Job(title, contenders, layout.read, _classes, "every image's bytes and size")


def resize(bench: Bench) -> Job:
    """All store JPEG 95. Two have the antialiased cubic filter: antialias and pool-antialias.

    The rest have their defaults, which is OpenCV's INTER_AREA for each of them. img2dataset has no
    antialiased filter but that one, and is spared the hashes and threads that only downloads need.
    """
    count = bench.count(20_000)
    source = bench.inputs.labelled(SMALL, count)
    contenders = {
        "pool": bench.script("pool", source, "resize"),
        "shardmill": bench.build(source, *_SHORTER),
        "one-shard": bench.build(source, *_SHORTER, shards=1, extra=True),
        "pool-antialias": bench.script("pool", source, "antialias", filter="cubic"),
        "antialias": bench.build(source, *_SHORTER, *_ANTIALIAS, filter="cubic"),
        "img2dataset": bench.peer("img2dataset", source),
        "tfds": bench.peer("tfds", source),
    }
    layout = Layout(picture=("image", "jpg"))
    title = f"{count:,} photos of 500x375, shorter side to 256, by area or by antialiased cubic"
    return Job(title, contenders, layout.read, _classes, "1 image in 16 to 40 dB PSNR", 40)


def large(bench: Bench) -> Job:
    """The target is for area on both sides. The last two have antialiased cubic on both."""
    count, cubic = bench.count(500), {"filter": "cubic", "extra": True}
    source = bench.inputs.labelled(LARGE, count)
    contenders = {
        "pool-full-decode": bench.script("pool", source, "resize-full"),
        "pool": bench.script("pool", source, "resize", extra=True),
        "shardmill": bench.build(source, *_SHORTER),
        "one-shard": bench.build(source, *_SHORTER, shards=1, extra=True),
        "pool-full-antialias": bench.script("pool", source, "antialias-full", **cubic),
        "antialias": bench.build(source, *_SHORTER, *_ANTIALIAS, **cubic),
    }
    layout = Layout(picture=("image",), sample_every=1)
    title = f"{count:,} photos of 12 megapixels, shorter side to 256"
    return Job(title, contenders, layout.read, _classes, f"every image to {_LOSSY_PSNR} dB PSNR")


def fidelity(bench: Bench) -> Job:
    """Stored as PNG, the large job's pixels are what they were before encoding."""
    count = bench.count(100)
    source = bench.inputs.labelled(LARGE, count)
    contenders = {
        "pool-full-decode": bench.script("pool", source, "resize-full-png"),
        "shardmill": bench.build(source, *_SHORTER, "--format", "png"),
    }
    layout = Layout(picture=("image",), sample_every=1)
    title = f"{count:,} photos of 12 megapixels, shorter side to 256, as PNG"
    agreement = f"every image to {_LOSSY_PSNR} dB PSNR"
    return Job(title, contenders, layout.read, _classes, agreement, repeated=False)


def faces(bench: Bench) -> Job:
    count, preset = bench.count(100_000), ("--preset", "celeba")
    source, tenth = (bench.inputs.attribute_list(n) for n in (count, bench.count(10_000)))
    contenders = {
        "pool": bench.script("pool", source, "faces"),
        "shardmill": bench.build(source, *preset, shards=None),
        "sixteen-shards": bench.build(source, *preset),
        "one-shard": bench.build(source, *preset, shards=1),
        "tenth": bench.build(tenth, *preset, shards=None),
        "loop": bench.script("loop", source, "faces", slow=True),
    }
    layout = Layout("name", "labels", ("image", "image64", "image32", "image16", "image8"))
    title = f"{count:,} faces, --preset celeba"
    return Job(title, contenders, layout.read, _attributes, "the bytes of all five sizes")


def pixels(bench: Bench) -> Job:
    count = bench.count(2_000)
    source = bench.inputs.labelled(SMALL, count)
    contenders = {
        "shardmill": bench.build(source, "--preset", "pixels"),
        "one-shard": bench.build(source, "--preset", "pixels", shards=1),
        "loop": bench.script("loop", source, "pixels", slow=True),
    }
    shape = ("image/height", "image/width", "image/channel")
    layout = Layout("image/filename", "image/class/label", shape, ("image/encoded",))
    title = f"{count:,} photos of 500x375, --preset pixels"
    return Job(title, contenders, layout.read, _classes, "every shape, and 1 image in 16 exactly")


def arrays(bench: Bench) -> Job:
    row_bytes = 4 * ARRAY_ROW[0] * ARRAY_ROW[1]
    rows = bench.count(round(1e9 / row_bytes))
    source = bench.inputs.arrays(rows)
    contenders = {
        "shardmill": bench.build(source),
        "one-shard": bench.build(source, shards=1),
        "pool": bench.script("pool", source, "arrays", extra=True),
        "loop": bench.script("loop", source, "arrays", slow=True),
    }
    layout = Layout("row", None, ("values",))
    title = f"{rows * row_bytes / 1e9:.2g} GB of float32 arrays, GZIP"
    return Job(title, contenders, layout.read, _row_numbers, "every row's bytes")


def packed(bench: Bench) -> Job:
    return _packed(bench, "untouched")


def packed_resize(bench: Bench) -> Job:
    return _packed(bench, "shorter side to 256", *_SHORTER)


def _packed(bench: Bench, treatment: str, *options: str) -> Job:
    count = bench.count(21_397)
    containers = bench.containers(count)

    def build(kind: str) -> Contender:
        return bench.build(
            containers.source(kind), *options, prepare=partial(containers.make, kind)
        )

    unzip = [sys.executable, _SCRIPTS / "unzip_first.py", containers.source("zip"), bench.scratch]
    then_build = bench.build(bench.scratch, *options).command
    contenders = {
        **{kind: build(kind) for kind in ("folder", "zip", "zip-stored")},
        "unzip-first": build("zip")._replace(command=[*unzip, *then_build]),
        **{kind: build(kind) for kind in ("tar", "webdataset", "tar-gz", "parquet")},
    }
    layout = Layout(exact=("image", "height", "width"))
    title = f"{count:,} JPEGs of 800x600 in each kind of container, {treatment}"
    return Job(title, contenders, layout.read, containers.labels, "every image's bytes and size")


def reshard(bench: Bench) -> Job:
    _, *sample = files_of(bench.inputs.labelled(MEDIUM, 100))
    record_bytes = statistics.mean(path.stat().st_size for path in sample)
    count = bench.count(round(2e9 / record_bytes))
    containers = bench.containers(count)
    containers.make("tfrecords")
    source = containers.source("tfrecords")
    contenders = {
        "loop": bench.script("reshard_loop", source),
        "shardmill": bench.build(source),
        "loop-fsync": bench.script("reshard_loop", source, "--fsync"),
        "disk": bench.script("disk", source, writes=False),
    }
    gigabytes = sum(path.stat().st_size for path in files_of(source)) / 1e9
    title = f"{gigabytes:.2g} GB of TFRecords, from 8 files into 16"
    return Job(title, contenders, read_whole, containers.labels, "every record's bytes")


def mend(bench: Bench) -> Job:
    count = bench.count(21_397)
    source = bench.inputs.labelled(MEDIUM, count)
    with source.with_name(f"mended-{count}.csv").open("w") as file:
        print("image,label", file=file)
        wrong = set(np.random.default_rng(0).choice(count, 10, replace=False))
        for row, (name, label) in enumerate(labelled(source)):
            print(f"{name},{(label + (row in wrong)) % CLASSES}", file=file)
    mended, shards = Path(file.name), bench.count(100)
    first_build = partial(measure, bench.build(source, shards=shards).command, bench.log)
    contenders = {
        "shardmill": bench.build(mended, shards=shards),
        "sync": bench.build(mended, "--sync", shards=shards, prepare=first_build),
    }
    layout = Layout(exact=("image", "height", "width"))
    title = f"10 labels corrected among {count:,} JPEGs of 800x600 in {shards} shards"
    return Job(title, contenders, layout.read, _classes, "every image's bytes and size")


def plan(bench: Bench, tenth: int = 1_000_000) -> Job:
    rows = max(10_000, bench.count(tenth))
    options = ["--splits", "train=0.8,val=0.1,test=0.1", "--group", "patient", "--json"]
    sources = {"shardmill": bench.inputs.grouped(10 * rows), "tenth": bench.inputs.grouped(rows)}
    contenders = {
        name: Contender([SHARDMILL, "plan", source, *options], source)
        for name, source in sources.items()
    }

    def read(_: Path) -> Iterable[Record]:
        splits = json.loads(bench.log.with_suffix(".out").read_text())["splits"].values()
        for name in {name for split in splits for name in split["classes"]}:
            yield Record(name, sum(split["classes"].get(name, 0) for split in splits))

    title = f"plan on {10 * rows:,} rows, stratified and grouped"
    return Job(title, contenders, read, _class_counts, "", compared=False)


def boxes(bench: Bench) -> Job:
    count, preset = bench.count(40_000), ("--preset", "detection")
    source = bench.inputs.coco(count)
    contenders = {
        "pool": bench.script("pool", source, "boxes"),
        "shardmill": bench.build(source, *preset),
        "check-header": bench.build(source, *preset, "--check", "header"),
        "loop": bench.script("model_garden", source, slow=True),
    }
    title = f"{count:,} JPEGs of 640x480 with COCO's boxes"
    return Job(title, contenders, read_objects, _object_counts, "every image, box and class")


def masks(bench: Bench) -> Job:
    count = bench.count(3_000)
    source = bench.inputs.coco(count)
    contenders = {
        "shardmill": bench.build(source, "--preset", "instances"),
        "loop": bench.script("model_garden", source, "--masks", slow=True),
    }
    title = f"{count:,} JPEGs of 640x480 with COCO's polygons, as a mask an object"
    agreement = "every image, box and class, and the masks' pixels of 1 image in 16"
    return Job(title, contenders, read_objects, _object_counts, agreement)


def plan_coco(bench: Bench) -> Job:
    count = bench.count(118_287)
    source, options = bench.inputs.coco(count, every_image=False), ["--folds", "5", "--json"]
    contenders = {
        name: Contender([SHARDMILL, "plan", source, "--preset", preset, *options], source)
        for name, preset in {"shardmill": "detection", "instances": "instances"}.items()
    }

    def read(_: Path) -> Iterable[Record]:
        splits = json.loads(bench.log.with_suffix(".out").read_text())["splits"].values()
        yield Record("objects", sum(sum(split["objects"].values()) for split in splits))

    def labels(source: Path) -> dict:
        return {"objects": source.read_bytes().count(b'"image_id"')}

    title = f"plan on a COCO file of {count:,} images and {source.stat().st_size / 1e6:.0f} MB"
    return Job(title, contenders, read, labels, "", compared=False)


def start_up(bench: Bench) -> Job:
    source = bench.inputs.labelled(MEDIUM, 100)
    contenders = {
        "shardmill": bench.build(source),
        "import-beam": Contender(
            [sys.executable, "-c", "import apache_beam"], source, writes=False
        ),
        "help": Contender(
            [sys.executable, "-X", "importtime", SHARDMILL, "build", "--help"], source, writes=False
        ),
    }
    return Job("start-up: 100 JPEGs of 800x600", contenders, Layout().read, _classes, "")


def load(bench: Bench) -> Job:
    count, dataset = bench.count(5_000), bench.cache / "inputs" / "dataset-224"
    source = bench.inputs.labelled(SMALL, count)
    options = ["--resize", "224", "--shards", "16", "--overwrite"]
    measure([SHARDMILL, "build", source, dataset, *options], bench.log)
    contenders = {
        "tuned-tf-data": bench.script("reader", dataset, "tuned"),
        "shardmill": bench.script("reader", dataset, "load"),
    }

    def read(out: Path) -> Iterable[Record]:
        seen = sorted(map(tuple, json.loads((out / "seen.json").read_text())))
        return [Record(rank, label, checksum) for rank, (checksum, label) in enumerate(seen)]

    title = f"load: five epochs of {count:,} JPEGs of 224x224, shuffled, in batches of 64"
    return Job(title, contenders, read, lambda _: None, "every decoded image's pixels")


def _classes(source: Path) -> dict:
    return {name.encode(): label for name, label in labelled(source)}


def _object_counts(source: Path) -> dict:
    return {image["file_name"].encode(): len(objects) for image, objects in annotated(source)}


def _attributes(source: Path) -> dict:
    return {name.encode(): labels for name, labels in attributed(source)}


def _row_numbers(source: Path) -> dict:
    return dict.fromkeys(struct.pack("<q", row) for row in np.load(source / "row.npy"))


def _class_counts(source: Path) -> dict:
    only_labels = pyarrow.csv.ConvertOptions(include_columns=["label"])
    labels = pyarrow.csv.read_csv(source, convert_options=only_labels)["label"]
    return {str(label): int(count) for label, count in enumerate(np.bincount(labels))}


SPEED_JOBS = {
    job.__name__.replace("_", "-"): job
    for job in (
        *(untouched, resize, large, fidelity, faces, pixels, arrays, boxes, masks),
        *(packed, packed_resize, reshard, mend),
        *(plan, plan_coco, start_up, load),
    )
}
