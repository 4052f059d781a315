from unittest import mock

import apache_beam as beam
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions

from shardmill import Spec, transforms
from shardmill.storage import map_ahead, pacing
from shardmill.storage.objects import ObjectStorage
from shardmill.storage.s3 import S3Store

from storage.contract import DIGITS
from storage.object_contract import ObjectStoreContract
from support import builds, photos, services
from support.comparisons import upload
from support.servers import s3_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


class TestS3Storage(ObjectStoreContract):
    @pytest.fixture
    def without_keys(self, monkeypatch):
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        return ObjectStorage(S3Store)

    def test_a_profile_gives_the_credentials(self, digits, without_keys, tmp_path, monkeypatch):
        (tmp_path / "keys").write_text("[mine]\naws_access_key_id=a\naws_secret_access_key=b\n")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
        monkeypatch.setenv("AWS_PROFILE", "mine")
        assert without_keys.stat(digits).size == 10

    def test_missing_credentials_say_what_to_set(self, digits, without_keys):
        with pytest.raises(OSError, match=r"NoCredentialsError.*AWS_PROFILE"):
            without_keys.stat(digits)

    @pytest.mark.parametrize(
        ("status", "code"),
        [(412, "PreconditionFailed"), (409, "ConditionalRequestConflict"), (404, "NoSuchKey")],
    )
    def test_a_link_that_loses_at_the_last_step_leaves_no_parts(
        self, storage, root, proxy, digits, status, code
    ):
        version, methods = storage.stat(digits).version, []

        def overtaken(request, forward):
            methods.append(request.method)
            if request.method == "POST" and request.headers["If-Match"] == version:
                return services.s3_error(request, status, code)
            return forward(request)

        storage.write(f"{root}/source", bytes(6 << 20))
        proxy.rule = overtaken
        assert not storage.link_if(f"{root}/source", digits, version)
        assert storage.stat(digits).version == version
        assert methods.count("DELETE") == 1

    def test_slow_down_is_throttling_even_with_no_body(self, storage, proxy, digits):
        left = {"HEAD": 8, "GET": 8}

        def busy(request, forward):
            left[request.method] -= 1
            is_busy = left[request.method] > 0
            return services.s3_error(request, 503, "SlowDown") if is_busy else forward(request)

        proxy.rule = busy
        assert storage.stat(digits).size == len(storage.read(digits)) == 10

    def test_a_gateway_with_no_server_behind_it_is_not_throttling(self, storage, proxy, digits):
        proxy.inject(*[503] * 5, on="digits")
        with pytest.raises(OSError, match="Gave up after 5 attempts"):
            storage.stat(digits)

    @pytest.mark.parametrize("hides_absence", [False, True])
    def test_a_policy_for_one_folder(self, storage, root, proxy, digits, hides_absence):
        proxy.rule = services.s3_policy(root, denied="digits", hides_absence=hides_absence)
        assert storage.stat(root) is None
        assert storage.stat(f"{root}/digit") is None
        with pytest.raises(FileNotFoundError):
            storage.fetch(f"{root}/digit", 10)
        for path in (digits, f"{root}-beside/image.jpg"):
            for request in (storage.stat, lambda path: storage.fetch(path, 10)):
                with pytest.raises(PermissionError, match=f"{path}: the server answered 403"):
                    request(path)

    def test_a_directory_bucket_is_listed_by_whole_folders(self, storage, root, proxy):
        proxy.rule = services.s3_directory_bucket
        assert storage.stat(root) is None
        assert not storage.is_folder(root)

    def test_with_no_credentials_public_objects_are_read(self, root, server, without_keys):
        path = server.publish(f"{root}/public", DIGITS)
        assert without_keys.read(path) == DIGITS
        assert without_keys.children(root) == ["public"]
        with pytest.raises(OSError, match="NoCredentialsError"):
            without_keys.write(f"{root}/new", b"")

    def test_credentials_are_sought_once_and_again_after_a_refusal(
        self, root, server, digits, without_keys, monkeypatch
    ):
        path, connect = server.publish(f"{root}/public", DIGITS), mock.Mock(wraps=S3Store)
        keyless = ObjectStorage(connect)
        assert list(map_ahead(keyless.read, [path] * 8, 8)) == [DIGITS] * 8
        assert connect.call_args_list == [mock.call(anonymous=False), mock.call(anonymous=True)]
        with pytest.raises(PermissionError, match="AWS_PROFILE"):
            keyless.read(digits)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "a")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "b")
        assert keyless.read(digits) == DIGITS

    def test_only_a_named_bucket_is_anonymous(self, storage, root, server, proxy, monkeypatch):
        bucket = server.new_bucket()
        path = server.publish(f"{bucket}/public", DIGITS)
        proxy.rule = services.closed_to_credentials(bucket)
        with pytest.raises(PermissionError, match=f"SHARDMILL_ANONYMOUS={bucket}"):
            storage.read(path)
        monkeypatch.setenv("SHARDMILL_ANONYMOUS", bucket)
        storage.link(path, f"{root}/copy")
        assert storage.read(f"{root}/copy") == DIGITS

    def test_a_job_takes_the_setting_along_and_counts_throttling(
        self, root, proxy, tmp_path, monkeypatch
    ):
        photos.class_folders(tmp_path, count=6)
        upload(tmp_path, root)
        bucket = root.removesuffix("/root")
        proxy.rule = services.requester_pays(bucket, [])
        monkeypatch.setenv("SHARDMILL_REQUESTER_PAYS", bucket)
        pipeline, spec = beam.Pipeline(options=PipelineOptions(builds.IN_PROCESS)), Spec()
        manifests = pipeline | transforms.ReadManifest(root, spec) | transforms.AssignSplits(spec)
        _, units = manifests | transforms.PlanShards(spec)
        units | transforms.ReadImages()
        monkeypatch.delenv("SHARDMILL_REQUESTER_PAYS")
        monkeypatch.setattr(pacing, "_paused_until", 0.0)
        proxy.inject(429, on="list-type")
        proxy.inject(429, 429, on="/root/cat/")
        wanted = MetricsFilter().with_namespace("gcsio").with_name("cumulativeThrottlingSeconds")
        counters = pipeline.run().metrics().query(wanted)["counters"]
        seconds = {each.key.step.partition("/")[0]: each.committed for each in counters}
        assert seconds.keys() == {"ReadManifest", "ReadImages"}
        assert min(seconds.values()) >= 1
