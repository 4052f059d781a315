"""What is refused before any engine starts or any request is made."""

import pytest

from shardmill import Spec
from shardmill.commit.job import Job
from shardmill.errors import UsageError
from shardmill.pipelines.runners import choose_runner
from shardmill.pipelines.runners.failures import find_user_error
from shardmill.storage import storage_for

DATAFLOW = "--runner=DataflowRunner --project=mine --region=here --temp_location=gs://bucket/t"
SECRET = "open-sesame"


def check(flags, source="gs://bucket/in.csv", out="gs://bucket/out", workers=None, **keys):
    with choose_runner(flags.split(), workers) as runner:
        runner.check(Job(source, out, Spec(**keys)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--runner=FlnkRunner", "Did you mean 'FlinkRunner'"),
        ("--runner=PortableRunner", "Give --job_endpoint"),
        ("--runner=FlinkRunner --flink_job_server_jar=/no.jar", "/no.jar.*fetch.sh flink"),
        ("--runner=SparkRunner --job_server_java_launcher=/no/java", "needs Java.*/no/java"),
        ("--runner=PrismRunner --no_wait_until_finish", "would end with the command"),
        ("--runner=FlinkRunner --object_reuse=true", "--job_server_option=object_reuse=VALUE"),
        ("--runner=PrismRunner --job_server_option=object_reuse", "as NAME=VALUE"),
        ("--job_server_option=a=b", "has no job server"),
        ("--runner=DataflowRunner", "Add --project=ID --region=REGION --temp_location=gs://"),
        ("--runner=dataflow --project=mine --staging_location=gs://bucket/s", "Add --region=\\w+$"),
        (f"{DATAFLOW} --project=1234", "Give its ID"),
        (f"{DATAFLOW} --temp_location=gs://bucket", "--temp_location is gs://bucket. Write"),
        (f"{DATAFLOW} --staging_location=/tmp/s", "--staging_location is /tmp/s. Write"),
        (f"{DATAFLOW} --dry_run=False", "takes any value for true"),
    ],
)
def test_a_mistake_in_the_flags(flags, message):
    with pytest.raises(UsageError, match=message):
        check(flags)


@pytest.mark.parametrize("flags", [DATAFLOW, "--runner=FlinkRunner --job_endpoint=localhost:1"])
def test_workers_are_not_for_a_cluster(flags):
    with pytest.raises(UsageError, match="--workers does not apply"):
        check(flags, workers=2)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("SOURCE", {"source": "/here"}),
        ("OUT", {"out": "/here"}),
        ("--images", {"images": ["gs://bucket/a", "/here"]}),
        ("--join", {"join": "/here"}),
        ("--classes", {"classes": "/here"}),
        ("--export-images", {"export_images": "/here"}),
    ],
)
def test_dataflow_refuses_local_paths(name, keys):
    with pytest.raises(UsageError, match=f"^{name} is /here, on this machine"):
        check(DATAFLOW, **keys)


def test_dataflow_refuses_a_further_local_source():
    with (
        choose_runner(DATAFLOW.split(), None) as runner,
        pytest.raises(UsageError, match="test is"),
    ):
        runner.check(Job({}, "gs://bucket/out", Spec(source={"test": "/here"})))


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (f"--s3_secret_access_key={SECRET}", "Set AWS_SECRET_ACCESS_KEY"),
        (f"--aws_session_token {SECRET}", "Set AWS_SESSION_TOKEN"),
        (f"--s3_endpoint_url=http://me:{SECRET}@localhost", "Set AWS_ENDPOINT_URL"),
        (f"--secret_key {SECRET}", "neither shardmill nor Beam"),
    ],
)
def test_a_secret_in_a_flag_is_refused_and_not_repeated(flags, advice):
    with pytest.raises(UsageError, match=advice) as raised:
        check(flags)
    assert SECRET not in str(raised.value)


def test_a_secret_in_a_path_is_refused_and_not_repeated():
    with pytest.raises(UsageError, match="credentials before its bucket") as raised:
        storage_for(f"s3://me:{SECRET}@bucket/name")
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("raised", "status", "message"),
    [
        ("shardmill.errors.UsageError: One.\n  Two.", 2, "One.\n  Two."),
        ("PermissionError: s3://b/k: 403", 1, "s3://b/k: 403. Once that is fixed"),
        ("shardmill.write.receipts.VanishedWorkError: Gone.", 1, "Gone."),
        ("shardmill.format.runs.OvertakenError: Overtaken.", 1, "Overtaken."),
        ("shardmill.tfrecord.framing.DamageError: Damaged.", 1, "Damaged."),
        ("shardmill.sources.locate.NoImagesError: No images.", 2, "No images."),
        ("shardmill.storage.store.NoCredentialsError: None", 1, "None. Once that is fixed"),
        ("MemoryError:", 1, "A worker ran out of memory"),
    ],
)
def test_our_error_is_found_in_an_engines_report(raised, status, message):
    cause = "Traceback (most recent call last):\n  File 'a'\nKeyError: 1\n\nDuring handling:\n\n"
    report = f"java.lang.RuntimeException: {cause}Traceback (most recent call last):\n  File 'b'\n"
    error = find_user_error(f"{report}{raised} [while running 'Stage']\n\n\tat org.apache.beam")
    assert error.exit_status == status
    assert str(error).startswith(message)
    assert find_user_error(f"{report}ValueError: a bug [while running 'Stage']") is None
