"""The same input gives the same bytes, however the runner cuts, orders or repeats the work."""

import gzip
import inspect
import zlib

import apache_beam as beam
import pytest
from apache_beam.io.tfrecordio import _TFRecordSink
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardmill import DataError, Spec, pipelines, transforms

from support.builds import build, description, records_table, shard_bytes, tree
from support.oracle import examples, parse, payloads
from support.photos import class_folders


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = class_folders(tmp_path_factory.mktemp("source"), 90)
    (root / "dog" / "004.jpg").write_bytes(b"")
    return root


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "gzip"])
def reference(request, source, tmp_path_factory):
    spec = Spec(splits="train=0.7,val=0.3", shards=3, resize=24, gzip=request.param)
    out = tmp_path_factory.mktemp("reference")
    build(source, out, spec, max_rejects=1)
    assert len(examples(out)) == 89
    return spec, out


def run_own_pipeline(source, out, spec, meddle=None, **runner):
    with beam.Pipeline(FnApiRunner(**runner), PipelineOptions([])) as pipeline:
        manifests = pipeline | transforms.ReadManifest(source, spec) | transforms.AssignSplits(spec)
        plan, units = manifests | transforms.PlanShards(spec)
        records = (
            units
            | transforms.ReadImages()
            | transforms.DecodeImages(spec)
            | transforms.ResizeImages(spec)
            | transforms.SerializeExamples(spec)
        )
        records = meddle(records) if meddle else records
        shards = records | transforms.WriteShards(out, plan, max_rejects=1)
        shards | transforms.CommitDataset(out, plan)


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_at_any_number_of_workers(workers, source, reference, tmp_path):
    spec, expected = reference
    pipelines.build(source, tmp_path, spec, max_rejects=1, workers=workers)
    assert tree(tmp_path) == tree(expected)


def scatter(records):
    """A Reshuffle, behind a shuffle that is sure to pull every unit apart."""
    keyed = records | beam.Map(lambda record: (record.slot.position % 3, record))
    return keyed | beam.GroupByKey() | beam.FlatMap(lambda group: group[1]) | beam.Reshuffle()


def deliver_some_twice(records):
    return records | beam.FlatMap(lambda record: [record] * (1 + record.slot.position % 2))


@pytest.mark.parametrize(
    ("meddle", "repeats"), [(scatter, 0), (None, 1), (scatter, 1), (deliver_some_twice, 0)]
)
def test_when_records_are_reshuffled_or_bundles_repeated(
    meddle, repeats, source, reference, tmp_path
):
    spec, expected = reference
    run_own_pipeline(source, tmp_path, spec, meddle, bundle_repeat=repeats)
    info = description(tmp_path)
    assert bool(info.pop("functions", None)) == bool(meddle)
    assert tree(tmp_path) | {"dataset.json": info} == tree(expected) | {
        "dataset.json": description(expected)
    }


@pytest.mark.parametrize(
    "keep", [lambda r: r.slot.position != 2, lambda r: r.slot.unit.index != 1], ids=["rows", "unit"]
)
def test_records_that_a_pipeline_drops_stop_the_commit(keep, source, tmp_path):
    with pytest.raises((DataError, RuntimeError), match="mark a row as a reject"):
        run_own_pipeline(source, tmp_path, Spec(), lambda records: records | beam.Filter(keep))
    assert not (tmp_path / "dataset.json").exists()


def test_beams_own_sharding_holds_the_same_records(source, reference, tmp_path):
    spec, expected = reference
    build(source, tmp_path, spec.model_copy(update={"sharding": "beam"}), max_rejects=1)
    assert tree(tmp_path).keys() == tree(expected).keys()
    assert description(tmp_path).keys() == description(expected).keys()
    for split in ("train", "val"):
        ours, theirs = (sorted(examples(out, split), key=str) for out in (tmp_path, expected))
        assert ours == theirs
    for row in records_table(tmp_path):
        data = (tmp_path / row["file"]).read_bytes()
        frame = (gzip.decompress(data) if spec.gzip else data)[row["offset"] :][: row["length"]]
        assert parse(frame[12:-4])["id"] == row["id"].encode()


def test_a_shard_is_one_gzip_member(source, tmp_path):
    build(source, tmp_path, gzip=True, shards=1, max_rejects=1)
    [data] = shard_bytes(tmp_path).values()
    member = zlib.decompressobj(31)
    member.decompress(data)
    assert (member.eof, member.unused_data) == (True, b"")


def test_every_record_goes_through_beams_sink(source, tmp_path, monkeypatch):
    """The contract with the private parts of WriteToTFRecord."""
    assert issubclass(transforms.WriteShards, beam.io.WriteToTFRecord)
    original, seen = _TFRecordSink.write_encoded_record, []
    assert list(inspect.signature(original).parameters) == ["self", "file_handle", "value"]

    def watch(sink, file_handle, value):
        seen.append(value)
        original(sink, file_handle, value)

    monkeypatch.setattr(_TFRecordSink, "write_encoded_record", watch)
    build(source, tmp_path, shards=1, max_rejects=1)
    assert sorted(seen) == sorted(payloads(tmp_path / "train-00000.tfrecord"))


def test_decoding_and_resizing_work_without_the_other_stages(source):
    from apache_beam.testing.util import assert_that, equal_to

    files = [(source / "cat" / "000.jpg").read_bytes(), b"no image"]
    with beam.Pipeline("FnApiRunner", PipelineOptions([])) as pipeline:
        samples = (
            pipeline
            | beam.Create(files)
            | beam.Map(transforms.Sample)
            | transforms.DecodeImages()
            | transforms.ResizeImages(Spec(resize="8x6"))
            | beam.Map(lambda s: s.reject.reason if s.reject else str(s.picture.pixels.shape))
        )
        assert_that(samples, equal_to(["(6, 8, 3)", "not_an_image"]))
