import pytest

from shardmill.storage.objects import ObjectStorage
from shardmill.storage.s3 import S3Store

from storage.object_contract import ObjectStoreContract
from support.proxy import Answer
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
                text = f"<Error><Code>{code}</Code></Error>".encode()
                return Answer(status, [], text, len(text))
            return forward(request)

        storage.write(f"{root}/source", bytes(6 << 20))
        proxy.rule = overtaken
        assert not storage.link_if(f"{root}/source", digits, version)
        assert storage.stat(digits).version == version
        assert methods.count("DELETE") == 1
