import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill.model.columns import COLUMN
from shardmill.sources.loading import check_source, read_source
from shardmill.spec import Spec
from shardmill.storage import storage_for

from support.servers import s3_server

FILES = ["cat/1.jpg", "dog/2.png"]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server, server.in_use():
        url = server.new_bucket()
        parquet = io.BytesIO()
        pq.write_table(pa.table({"image": FILES, "label": ["cat", "dog"]}), parquet)
        contents = dict.fromkeys(FILES, b"x") | {
            "table.parquet": parquet.getvalue(),
            "inexact.csv": b"image,label\ncat/1,cat\nC:\\data\\dog\\2.png,dog\n",
            "urls.txt": f"{url}/{FILES[0]} cat\n{url}/{FILES[1]} dog\n".encode(),
        }
        for name, content in contents.items():
            storage_for(url).write(f"{url}/{name}", content)
        yield url


@pytest.mark.parametrize("name", ["", "/table.parquet", "/inexact.csv", "/urls.txt"])
def test_a_source_in_a_bucket(bucket, name):
    check_source(bucket + name, Spec())
    manifest = read_source(bucket + name, Spec())
    assert manifest.rows["path"].to_pylist() == [f"{bucket}/{file}" for file in FILES]
    assert manifest.classes == {"cat": 0, "dog": 1}


def test_masks_and_captions_in_a_bucket(bucket):
    folder = f"{bucket}/.pairs"  # hidden from the tests that read the whole bucket
    for name in ("images/1.jpg", "images/1.txt", "masks/1_mask.png"):
        storage_for(folder).write(f"{folder}/{name}", b"a cat\n")
    [warning, _] = read_source(folder, Spec()).warnings
    assert f"--masks {folder}/masks" in warning
    manifest = read_source(folder, Spec(masks=f"{folder}/masks", columns="caption"))
    [row] = manifest.rows.to_pylist()
    assert (row["mask_path"], row[COLUMN + "caption"]) == (f"{folder}/masks/1_mask.png", "a cat")
    assert manifest.warnings == ()
