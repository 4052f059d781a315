"""Beam's real Dataflow client, against a stand-in for the service and a Cloud Storage emulator."""

import io
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from packaging.requirements import Requirement

from shardmill.storage import storage_for

from support import builds
from support.builds import Outcome, shardmill
from support.comparisons import USERS_CODE, shards, upload
from support.dataflow_service import dataflow_service
from support.living import living_images
from support.servers import gcs_server

ROOT = Path(__file__).parents[2]
# `make test-runners` lays apache-beam[gcp] over the tests' environment here.
PYTHON = Path(sys.prefix) / "dataflow/bin/python"
NO_WAIT = "--no_wait_until_finish"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with gcs_server(tmp_path_factory.mktemp("gcs")) as server, server.in_use():
        yield server


@pytest.fixture(scope="module")
def source(server, images):
    return upload(images.source.parent, server.new_bucket()) + "/train.csv"


@pytest.fixture
def bucket(server):
    return server.new_bucket()


@pytest.fixture
def service():
    with dataflow_service() as service:
        yield service


@pytest.fixture
def cloud(service, bucket):
    place = ["--project=my-project", "--region=europe-west4", f"--temp_location={bucket}/temp"]
    return ["--runner=DataflowRunner", "--no_auth", service.flag, *place]


def run(*words):
    done = subprocess.run([PYTHON, *map(str, words)], capture_output=True, text=True, timeout=200)
    return Outcome(done.returncode, done.stdout, done.stderr)


def build(*words):
    return run("-m", "shardmill.launch", "build", *words, "--json")


def read(url):
    return storage_for(url).read(url)


def graph_of(job):
    return read(job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"])


def work(job, python):
    """Returns what the job's workers reported, if they failed."""
    command = [python, "-I", ROOT / "tests/support/run_graph.py"]
    done = subprocess.run(command, input=graph_of(job), capture_output=True, timeout=200)
    return done.stderr.decode() if done.returncode else None


def packages_of(job):
    packages = job["environment"]["workerPools"][0].get("packages", [])
    return {each["name"]: each["location"] for each in packages if each["name"].endswith(".whl")}


def test_submit_and_exit(source, images, bucket, cloud, service, wheel_python):
    out = f"{bucket}/My Cats_v2"
    outcome = build(source, out, *images.flags, *cloud, NO_WAIT)
    assert (
        outcome.err == f"Submitted as job-1. The job writes {out}/dataset.json when it is done.\n"
    )
    assert (outcome.status, outcome.json["status"]) == (0, "submitted")
    assert service.requests == ["POST /v1b3/projects/my-project/locations/europe-west4/jobs"]
    assert list(storage_for(out).walk(out)) == []
    [job] = service.jobs
    assert re.fullmatch(r"shardmill-my-cats-v2-[0-9a-f]{8}", job["name"])

    [location] = packages_of(job).values()
    wheel = zipfile.ZipFile(io.BytesIO(read("gs://" + location.split("googleapis.com/")[1])))
    assert (
        wheel.read("shardmill/transforms/commit.py") == (ROOT / "transforms/commit.py").read_bytes()
    )
    about = wheel.read(f"shardmill-{metadata.version('shardmill')}.dist-info/METADATA").decode()
    assert f"Requires-Dist: simplejpeg=={metadata.version('simplejpeg')}\n" in about
    assert f"Requires-Dist: pi-heif=={metadata.version('pi-heif')}\n" in about
    assert re.search(r"Requires-Dist: cykooz-resizer.*; platform_machine", about)

    overlapping = build(source, out, *images.flags, *cloud, NO_WAIT)
    assert overlapping.status == 1
    assert f"The Dataflow job {job['name']} is still running" in overlapping.err

    assert work(job, wheel_python) is None
    assert shards(out) == shards(images.reference)
    assert not any(name.startswith(".") for name in storage_for(out).walk(out))


def test_waiting_for_a_job_that_finds_bad_data(source, bucket, cloud, service, wheel_python):
    service.work = lambda: work(service.jobs[0], wheel_python)
    outcome = build(source, f"{bucket}/out", *cloud)
    assert outcome.status == 1
    assert outcome.json["error"].startswith("1 of 240 rows cannot be used")
    assert "Traceback" not in outcome.err


def test_waiting_for_arrays(arrays, bucket, cloud, service, wheel_python):
    storage_for(bucket).write(f"{bucket}/arrays.npz", arrays.source.read_bytes())
    service.work = lambda: work(service.jobs[0], wheel_python)
    outcome = build(f"{bucket}/arrays.npz", f"{bucket}/out", *arrays.flags, *cloud)
    assert (outcome.status, outcome.json["status"]) == (0, "built"), outcome.err
    assert shards(f"{bucket}/out") == shards(arrays.reference)


def test_waiting_for_a_sync(bucket, cloud, service, wheel_python, tmp_path):
    source, spec, counts = living_images(tmp_path / "source", local := tmp_path / "out")
    remote, out = upload(source.parent, f"{bucket}/source"), upload(local, f"{bucket}/out")
    (tmp_path / "spec.yaml").write_text(spec.to_yaml())
    flags = "--spec", tmp_path / "spec.yaml", "--sync"
    service.work = lambda: work(service.jobs[0], wheel_python)
    outcome = build(f"{remote}/{source.name}", out, *flags, *cloud)
    assert tuple(outcome.json[key] for key in ("added", "changed", "removed")) == counts
    assert shardmill("build", source, local, *flags).status == 0
    assert shards(out) == shards(local)


def test_the_users_function_travels_in_the_graph(
    source, images, bucket, cloud, service, wheel_python, tmp_path
):
    (code := tmp_path / "prep.py").write_text(USERS_CODE)
    flags = [*images.flags, "--transform", f"{code}:mirror"]
    assert shardmill("build", images.source, tmp_path / "local", *flags).status == 0
    assert build(source, f"{bucket}/out", *flags, *cloud, NO_WAIT).status == 0
    code.unlink()
    assert b"prep.py:mirror" in graph_of(service.jobs[0])  # as display data
    assert work(service.jobs[0], wheel_python) is None
    assert shards(f"{bucket}/out") == shards(tmp_path / "local") != shards(images.reference)


def test_a_dry_run_sends_nothing(source, bucket, cloud, service):
    outcome = build(source, f"{bucket}/out", *cloud, "--dry_run=true")
    assert (outcome.status, outcome.json["status"]) == (0, "prepared"), outcome.err
    assert service.requests == list(storage_for(bucket).walk(bucket)) == []


def test_the_graph_for_ten_million_rows_is_as_small_as_for_ten(source, bucket, cloud, service):
    sizes = []
    for name, rows in (("few", 10), ("all", 10_000_000)):
        numbers = pa.array(np.arange(rows))
        files = pc.binary_join_element_wise(numbers.cast(pa.string()), "jpg", ".")
        table = pa.table({"image": files, "label": np.arange(rows) % 3})
        with storage_for(bucket).create(f"{bucket}/{name}.parquet") as file:
            pq.write_table(table, file, compression="zstd")
        for row in range(10):
            picture = read(source.replace("train.csv", f"pictures/00{row}.jpg"))
            storage_for(bucket).write(f"{bucket}/{row}.jpg", picture)
        flags = ["--folds=3", "--resize=224", "--shard-records=1000", *cloud, NO_WAIT]
        outcome = build(f"{bucket}/{name}.parquet", f"{bucket}/{name}", *flags)
        assert outcome.status == 0, outcome.err
        sizes.append(len(graph_of(service.jobs[-1])))
    print(f"Graph sizes in bytes: {sizes}")
    # Pickles in the graph are compressed, so other names make for a few bytes more or less.
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)
    assert sizes[1] < 200_000


def test_the_flex_templates_entry_point(source, images, bucket, cloud, service, wheel_python):
    """Called as the template's launcher calls it, with the parameters in metadata.json."""
    folder, image = ROOT / "launch/dataflow", "example.invalid/shardmill:1"
    values = {"source": source, "out": f"{bucket}/out", "build_options": " ".join(images.flags)}
    parameters = json.loads((folder / "metadata.json").read_text())["parameters"]
    assert all(re.match(r, values[p["name"]]) for p in parameters for r in p.get("regexes", []))
    words = [f"--{each['name']}={values[each['name']]}" for each in parameters]
    words += [f"--template_location={bucket}/job", f"--sdk_container_image={image}"]
    outcome = run(folder / "flex_template.py", *words, "--job_name=nightly", *cloud)
    assert outcome.status == 0, outcome.err
    job = json.loads(read(f"{bucket}/job"))
    assert (job["name"], service.requests, packages_of(job)) == ("nightly", [], {})
    assert image.encode() in graph_of(job)
    assert work(job, wheel_python) is None
    assert shards(f"{bucket}/out") == shards(images.reference)


def test_the_dockerfile_fits_the_repository():
    text = (ROOT / "launch/dataflow/Dockerfile").read_text()
    copied = [line.split()[1:-1] for line in re.findall(r"^COPY (?!--).*", text, re.MULTILINE)]
    script = re.search(r"PY_FILE=/opt/shardmill/(.*)", text)[1]
    assert all((ROOT / name).exists() for names in [*copied, [script]] for name in names)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["dataflow"]
    )
    version = re.search(r"BEAM_VERSION=([\d.]+)", text)[1]
    assert [version in each.specifier for each in wanted if each.name == "apache-beam"] == [
        True
    ] * 2


def test_a_missing_extra_names_the_install_command(source, bucket, cloud):
    outcome = builds.shardmill_process("build", source, f"{bucket}/out", *cloud)
    assert outcome.status == 2
    assert outcome.err.endswith('run: pip install ".[dataflow]"\n')
