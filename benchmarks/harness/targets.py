"""The targets, and how results are judged against them."""

import operator
import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

# Each job's contenders, as results.json has them.
Contenders = Mapping[str, Mapping]
_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
_NOT_SHARDMILL = (
    "pool",
    "loop",
    "disk",
    "stock-beam",
    "img2dataset",
    "tfds",
    "import-beam",
    "help",
)


class FailedError(Exception):
    """A contender that a target needs failed, or wrote something else."""


class Target(NamedTuple):
    job: str
    what: str
    figure: Callable[[Contenders], float]
    bound: str
    limit: float
    unit: str = "x"


class Verdict(NamedTuple):
    target: Target
    figure: float | None
    # "met", "MISSED", "FAILED" or "not run".
    word: str


def median_seconds(result: Mapping) -> float:
    return statistics.median(run["seconds"] for run in result["runs"])


def peak_bytes(result: Mapping) -> int:
    return max(run["peak_bytes"] for run in result["runs"])


def judge(target: Target, jobs: Mapping[str, Mapping]) -> Verdict:
    try:
        if "error" in jobs[target.job]:
            raise FailedError
        figure = target.figure(jobs[target.job]["contenders"])
    except KeyError:
        return Verdict(target, None, "not run")
    except FailedError:
        return Verdict(target, None, "FAILED")
    is_met = _BOUNDS[target.bound](figure, target.limit)
    return Verdict(target, figure, "met" if is_met else "MISSED")


def _sound(contenders: Contenders, name: str) -> Mapping:
    if "error" in contenders[name]:
        raise FailedError
    return contenders[name]


def _ratio(measure: Callable[[Mapping], float], one: str, other: str) -> Callable:
    return lambda contenders: measure(_sound(contenders, one)) / measure(_sound(contenders, other))


def _faster(job: str, than: list[str], limit: float, who: str = "shardmill") -> Target:
    def figure(contenders: Contenders) -> float:
        return min(_ratio(median_seconds, name, who)(contenders) for name in than)

    rival = than[0] if len(than) == 1 else "the faster of " + " and ".join(than)
    return Target(job, f"speed of {who} over {rival}", figure, "at least", limit)


def _time(job: str, of: str, limit: float, who: str = "shardmill") -> Target:
    figure = _ratio(median_seconds, who, of)
    return Target(job, f"time of {who} over {of}", figure, "at most", limit)


def _memory(job: str, gigabytes: float = 1, who: str = "shardmill") -> Target:
    def figure(contenders: Contenders) -> float:
        ours = {who, *(n for n in contenders if not n.startswith(_NOT_SHARDMILL))}
        return max(peak_bytes(_sound(contenders, name)) for name in ours) / 1e9

    return Target(job, "peak memory of any shardmill run", figure, "under", gigabytes, " GB")


def _growth(job: str, limit: float = 1.2) -> Target:
    figure = _ratio(peak_bytes, "shardmill", "tenth")
    return Target(job, "memory at ten times the images", figure, "at most", limit)


def _packed(job: str) -> list[Target]:
    return [
        *(_time(job, "folder", 1.15, who) for who in ("zip", "zip-stored")),
        _faster(job, ["unzip-first"], 1, who="zip"),
        *(_time(job, "folder", 1.3, who) for who in ("tar", "webdataset", "tar-gz", "parquet")),
        _memory(job, who="folder"),
    ]


def _fact(name: str, key: str) -> Callable:
    return lambda contenders: _sound(contenders, name)[key]


def _time_a_row(contenders: Contenders) -> float:
    return _ratio(median_seconds, "shardmill", "tenth")(contenders) / 10


def _requests(contenders: Contenders) -> float:
    """With those that find the images' folder, and those that the first rows are tried with."""
    result = _sound(contenders, "shardmill")
    return 1000 * result["requests"] / result["images"]


_FILE_SIZES = _ratio(operator.itemgetter("bytes"), "shardmill", "loop")
_WORST_PSNR, _HEAVY_IMPORTS = _fact("shardmill", "worst_psnr"), _fact("help", "heavy_imports")

TARGETS = [
    _faster("untouched", ["loop"], 3),
    _time("untouched", "pool", 1.2),
    _faster("untouched", ["loop"], 8, who="check-header"),
    _time("untouched", "shardmill", 1.15, who="one-shard"),
    _memory("untouched"),
    _growth("untouched"),
    _faster("resize", ["img2dataset", "tfds"], 2, who="antialias"),
    _time("resize", "pool-antialias", 1.2, who="antialias"),
    _time("resize", "pool", 1.2),
    _time("resize", "shardmill", 1.15, who="one-shard"),
    _memory("resize"),
    _faster("large", ["pool-full-decode"], 2.2),
    _time("large", "shardmill", 1.15, who="one-shard"),
    _memory("large"),
    Target("fidelity", "worst PSNR from the full decode", _WORST_PSNR, "at least", 40, " dB"),
    _faster("faces", ["loop"], 2),
    _time("faces", "pool", 1.2),
    _time("faces", "sixteen-shards", 1.15, who="one-shard"),
    _memory("faces"),
    _growth("faces", 1.3),
    _faster("pixels", ["loop"], 4),
    _time("pixels", "shardmill", 1.15, who="one-shard"),
    _memory("pixels"),
    _faster("arrays", ["loop"], 6),
    Target("arrays", "size of the files over the loop's", _FILE_SIZES, "at most", 1.05),
    _time("arrays", "shardmill", 1.15, who="one-shard"),
    _memory("arrays"),
    _faster("boxes", ["loop"], 1.5, who="check-header"),
    _time("boxes", "pool", 1.2),
    _faster("masks", ["loop"], 3),
    *_packed("packed"),
    *_packed("packed-resize"),
    _faster("reshard", ["loop"], 2),
    _memory("reshard"),
    _time("mend", "shardmill", 0.25, who="sync"),
    _memory("plan-coco", gigabytes=1.5),
    _time("plan", "tenth", 12),
    _memory("plan", gigabytes=4),
    _memory("million"),
    _time("million", "shardmill", 0.1, who="rerun"),
    _time("million", "shardmill", 0.1, who="append"),
    Target("bucket", "a rerun's requests a thousand images", _requests, "under", 1.5, " requests"),
    _memory("ten-million", gigabytes=4),
    Target("ten-million", "time a row over that at a tenth", _time_a_row, "at most", 1.3),
    _memory("hundred-million", gigabytes=10),
    _time("start-up", "import-beam", 2),
    Target("start-up", "Beam and TensorFlow imports by --help", _HEAVY_IMPORTS, "at most", 0, ""),
    _faster("load", ["tuned-tf-data"], 0.95),
]
