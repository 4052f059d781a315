import re
import subprocess
import sys

import pytest

from shardmill import storage
from shardmill.errors import UsageError
from shardmill.storage import storage_for
from shardmill.storage.store import Access


def test_an_unknown_scheme_is_refused():
    with pytest.raises(UsageError, match="ftp:// paths are not supported"):
        storage_for("ftp://host/file")


@pytest.mark.parametrize(
    ("scheme", "extra", "library"), [("s3", "s3", "boto3"), ("gs", "gcs", "google.cloud.storage")]
)
def test_a_missing_extra_names_its_install_command(monkeypatch, scheme, extra, library):
    storage._object_storage.cache_clear()
    monkeypatch.delitem(sys.modules, f"shardmill.storage.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UsageError, match=re.escape(f'pip install ".[{extra}]"')):
        storage_for(f"{scheme}://bucket/file")


def test_a_process_has_one_storage_for_a_scheme():
    assert storage_for("s3://one/file") is storage_for("s3://another/file")


def test_local_paths_import_no_cloud_client():
    script = "import sys, shardmill.storage as s; s.storage_for('/'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"boto3", "google.cloud.storage", "apache_beam"}.isdisjoint(modules)


@pytest.mark.parametrize(
    ("variable", "entry"),
    [
        ("SHARDMILL_ANONYMOUS", "true"),
        ("SHARDMILL_ANONYMOUS", "s3://bucket/folder"),
        ("SHARDMILL_REQUESTER_PAYS", "gs://bucket"),
        ("SHARDMILL_REQUESTER_PAYS", "s3://bucket=project"),
    ],
)
def test_a_mistaken_list_of_buckets_is_refused(monkeypatch, variable, entry):
    monkeypatch.setenv(variable, f"s3://good,{entry}")
    with pytest.raises(UsageError, match=f"{variable} has '{entry}'. Write s3://BUCKET or"):
        Access.here()
