"""Each way into shardmill words its errors for whoever came that way."""

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import shardmill
from shardmill import DataError, Spec, UsageError, pipelines, transforms

from support import builds
from support.containers import photo
from support.photos import class_folders

ONE_IS_BAD = [{"image": photo(0), "label": "a"}, {"image": b"junk", "label": "b"}]
# A table's warning that starts with its place.
WITH_SPARE_BYTES = pa.table({"image": [photo(0)], "label": ["a"], "thumbnail": [photo(1)]})


def pipeline():
    return beam.Pipeline(options=PipelineOptions(builds.IN_PROCESS))


def test_a_workers_error_names_arguments_in_python_and_flags_in_the_command(tmp_path):
    source, out = class_folders(tmp_path / "my --strict photos", 2), tmp_path / "out"
    (source / "cat/--append.jpg").write_bytes(b"junk")
    with pytest.raises(DataError, match="or give max_rejects=1 to build") as caught:
        pipelines.build(source, out, workers=1, beam_options=["--runner=FnApiRunner"])
    assert f"{source}/cat/--append.jpg: not_an_image" in str(caught.value)
    outcome = builds.shardmill_process("build", source, out, "--workers=1", "--runner=FnApiRunner")
    assert "or give --max-rejects 1 to build" in outcome.err


@pytest.mark.parametrize(
    "source",
    [pd.DataFrame(ONE_IS_BAD), pa.Table.from_pylist(ONE_IS_BAD), {"x": np.arange(2)}],
    ids=["frame", "table", "arrays"],
)
def test_a_source_in_memory_is_called_by_its_argument(source, tmp_path):
    with pytest.raises(UsageError, match=r"^`source` has no (column|array) 'kind'"):
        builds.build(source, tmp_path / "my out", label_column="kind")


def test_so_it_is_in_notes_and_warnings(tmp_path, caplog):
    reports = []
    result = builds.build(WITH_SPARE_BYTES, tmp_path / "a", on_progress=reports.append)
    assert "`source`: images from the column 'image'" in reports[-1].notes
    [warning] = result.warnings
    assert warning.startswith("`source`: ")
    assert "--mask-column" in warning
    assert reports[-1].warnings == (warning,)
    with pipeline() as own:
        own | transforms.BuildDataset(WITH_SPARE_BYTES, tmp_path / "b")
    assert warning in caplog.messages


def test_a_transform_as_it_is_made_applied_and_run(tmp_path):
    with pytest.raises(UsageError, match=r"^overwrite=True and append=True contradict"):
        transforms.WriteDataset(tmp_path, overwrite=True, append=True)
    source = class_folders(tmp_path / "photos", 2)
    with pytest.raises(UsageError, match=r"gzip_level=1 does nothing by itself\. Add gzip=True"):
        pipeline() | transforms.BuildDataset(source, tmp_path / "out", Spec(gzip_level=1))
    words = r"(?s)row 2: the PCollection#2: not_an_image.*give max_rejects=1"
    with pytest.raises(DataError, match=words), pipeline() as own:
        own | beam.Create(ONE_IS_BAD) | transforms.WriteDataset(tmp_path / "out", Spec())


@pytest.mark.parametrize("reader", ["info", "load", "open"])
def test_the_readers(reader, tmp_path):
    (tmp_path / "dataset.json").write_text("{")
    with pytest.raises(DataError, match="build again with overwrite=True") as caught:
        getattr(shardmill, reader)(tmp_path)
    assert type(caught.value).__name__ == "DamagedDescriptionError"
    assert "build again with --overwrite" in builds.shardmill("verify", tmp_path).err


def test_the_stages_that_use_no_storage(tmp_path):
    def broken(image, row):
        raise ValueError("my --resize 3")

    source, out = class_folders(tmp_path / "photos", 4), tmp_path / "out"
    words = r"(?s)^transform=broken failed on row.*ValueError: my --resize 3"
    with pytest.raises(DataError, match=words), pipeline() as own:
        own | transforms.BuildDataset(source, out, transform=broken)
    table = pa.table({"image": [photo(0), photo(1)], "label": ["a", "b"], "fold": [0, 1]})
    with pytest.raises(UsageError, match=r"^val_fold is 5"), pipeline() as own:
        own | transforms.BuildDataset(table, out, Spec(fold_column="fold", val_fold=5))
    with pytest.raises(UsageError, match=r"^max_rejects is 'some'"):
        transforms.WriteShards(out, pipeline() | beam.Create([0]), max_rejects="some")
