from unittest import mock

import pytest
from google.auth.exceptions import DefaultCredentialsError

from shardmill.storage.gcs import GcsStore
from shardmill.storage.objects import ObjectStorage

from storage.contract import DIGITS
from storage.object_contract import ObjectStoreContract
from support import services
from support.processes import HOST
from support.proxy import proxy_to
from support.servers import gcs_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with gcs_server(tmp_path_factory.mktemp("gcs")) as server, proxy_to(server.port) as proxy:
        proxy.rule = services.gcs_preconditions()
        yield server._replace(port=proxy.server_port)


class TestGcsStorage(ObjectStoreContract):
    def test_a_cached_download_is_never_taken_for_the_object(self, storage, root, server, proxy):
        proxy.rule = services.gcs_cache()
        path = server.publish(f"{root}/dataset.json", b"old")
        assert storage.read(path) == b"old"
        server.publish(path, DIGITS)
        assert storage.fetch(path, 10) == (DIGITS, storage.stat(path))
        assert storage.read(path, 5) == b"56789"
        with storage.open(path) as file:
            assert file.read() == DIGITS
        storage.write(path, b"ours")
        assert storage.read(path) == b"ours"
        storage.delete(path)
        for offset in (0, 5):
            with pytest.raises(FileNotFoundError):
                storage.read(path, offset)

    @pytest.mark.parametrize("directives", ["private, max-age=0", "no-cache, no-store"])
    def test_an_object_that_is_not_cached_takes_one_request(
        self, storage, root, server, proxy, directives
    ):
        path, targets = server.publish(f"{root}/image", DIGITS), []

        def private(request, forward):
            targets.append(request.path)
            answer = forward(request)
            return answer._replace(headers=[*answer.headers, ("Cache-Control", directives)])

        proxy.rule = private
        assert storage.fetch(path, 10)[0] == DIGITS
        assert sum(target.endswith("image") for target in targets) == 1

    @pytest.fixture
    def without_credentials(self, proxy, monkeypatch):
        """Unlike the emulator's variable, this one leaves the client wanting credentials."""
        monkeypatch.setattr("google.auth.default", mock.Mock(side_effect=DefaultCredentialsError))
        monkeypatch.delenv("STORAGE_EMULATOR_HOST")
        monkeypatch.setenv("API_ENDPOINT_OVERRIDE", f"http://{HOST}:{proxy.server_port}")
        return ObjectStorage(GcsStore)

    def test_with_no_credentials_public_objects_are_read(self, digits, proxy, without_credentials):
        assert without_credentials.read(digits) == DIGITS
        with pytest.raises(OSError, match="gcloud auth"):
            without_credentials.write(digits, b"")
        proxy.inject(401, on="digits")
        with pytest.raises(PermissionError, match=r"401.*gcloud auth"):
            without_credentials.read(digits)

    def test_broken_credentials_are_passed_over_only_for_a_named_bucket(
        self, digits, without_credentials, tmp_path, monkeypatch
    ):
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
        with pytest.raises(OSError, match="GOOGLE_APPLICATION_CREDENTIALS"):
            without_credentials.read(digits)
        monkeypatch.setenv("SHARDMILL_ANONYMOUS", digits.removesuffix("/root/digits"))
        assert without_credentials.read(digits) == DIGITS
