"""What storage on an object store promises besides. A subclass gives the fixture `server`."""

import gc
import gzip
import io
import json
import multiprocessing
import subprocess
import sys
import time
import traceback

import numpy as np
import pytest

from shardmill import Spec
from shardmill.sources.arrays.files import find_arrays
from shardmill.storage import FileTooLargeError, Span, lease, map_ahead, objects, pacing
from shardmill.storage.protocol import LostLockError
from shardmill.storage.streams import PART_BYTES

from storage.contract import DIGITS, StorageContract, noise
from storage.listing_contract import ListingContract
from support import services
from support.comparisons import shards, upload
from support.containers import KINDS
from support.plain_runner import PlainRunner
from support.proxy import proxy_to
from support.servers import ACCESS_KEY, SECRET_KEY

# Run apart, so that the proxy's memory is not counted.
_PEAK_MEMORY = """
import sys, tracemalloc
from shardmill.storage import Span, storage_for
root = sys.argv[1]
storage = storage_for(root)
storage.write(f"{root}/warm-up", b"")
tracemalloc.start()
with storage.create(f"{root}/large") as file:
    for _ in range(128):
        file.write(bytes(1 << 20))
storage.concatenate(f"{root}/joined", [b"head", Span(f"{root}/large", 1, 127 << 20)])
print(tracemalloc.get_traced_memory()[1])
"""


def foreign_claim() -> bytes:
    """A lock taken on another machine, by a process whose id no process here can have."""
    claim = {"holder": "far away", "machine": "other", "pid": 2**23, "token": "t", "renewals": 0}
    return json.dumps(claim).encode()


class ObjectStoreContract(StorageContract, ListingContract):
    @pytest.fixture(scope="class")
    @classmethod
    def proxy(cls, server):
        with proxy_to(server.port) as proxy, server._replace(port=proxy.server_port).in_use():
            yield proxy

    @pytest.fixture
    def root(self, server, proxy, monkeypatch):
        monkeypatch.setattr(pacing, "PAUSE_SECONDS", (0.001,) * 4)
        monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
        proxy.reset()
        yield f"{server.new_bucket()}/root"
        assert not proxy.faults, "some faults met no request"

    @pytest.mark.parametrize("write", KINDS.values(), ids=KINDS)
    def test_containers_in_a_bucket_give_the_bytes_that_they_give_on_disk(
        self, root, tmp_path, write
    ):
        write(tmp_path / "set", 0, range(5))
        source, spec = write(tmp_path / "set", 1, range(5, 9)), Spec(resize=8)
        remote = upload(tmp_path / "set", f"{root}/set") + source.removeprefix(f"{tmp_path}/set")
        PlainRunner().build(source, tmp_path / "out", spec)
        assert PlainRunner().build(remote, f"{root}/out", spec).records == 9
        assert shards(f"{root}/out") == shards(tmp_path / "out")
        assert PlainRunner().build(remote, f"{root}/out", spec).status == "up_to_date"

    def test_a_listing_runs_over_pages_and_skips_folder_markers(self, storage, root, monkeypatch):
        monkeypatch.setattr(objects, "_PAGE_NAMES", 2)
        for name in ["1", "2", "3", "marker/", "marker/4"]:
            storage.write(f"{root}/{name}", b"")
        assert sorted(storage.walk(root)) == ["1", "2", "3", "marker/4"]
        storage.delete_folder(root)
        assert not storage.is_folder(root)

    def test_reads_are_in_flight_together_on_reused_connections(self, storage, proxy, digits):
        proxy.reset()
        proxy.delay, proxy.gather = 0.03, storage.concurrency
        paths = [digits] * (3 * storage.concurrency)
        fetched = map_ahead(lambda path: storage.fetch(path, 10)[0], paths, storage.concurrency)
        assert list(fetched) == [DIGITS] * len(paths)
        assert proxy.most_in_flight >= storage.concurrency >= 20
        # Google's client also asks about each bucket in the background: this one, and the last.
        assert len(proxy.client_ports) <= len(paths) + 2
        assert len(set(proxy.client_ports)) <= storage.concurrency + 2

    @pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
    def test_a_forked_child_makes_its_own_connection(self, storage, proxy, digits):
        parents_ports = set(proxy.client_ports)
        proxy.reset()
        child = multiprocessing.get_context("fork").Process(target=storage.delete, args=[digits])
        child.start()
        child.join()
        assert parents_ports.isdisjoint(proxy.client_ports)
        assert storage.stat(digits) is None

    @pytest.mark.parametrize("fault", [429, 500, 503, "hang up", "lose answer", "cut body"])
    def test_a_passing_fault_is_retried(self, storage, root, proxy, fault):
        path, data = f"{root}/file", noise(100_000)
        for request, expected in [
            (lambda: storage.write(path, data), None),
            (lambda: storage.fetch(path, len(data))[0], data),
            (lambda: storage.stat(path).size, len(data)),
            (lambda: storage.children(root), ["file"]),
            (lambda: storage.delete(path), None),
        ]:
            proxy.inject(fault, on="root")
            assert request() == expected

    def test_a_lasting_fault_is_an_error_and_not_an_absence(self, storage, proxy, digits):
        proxy.inject(*[503] * 5, on="digits")
        with pytest.raises(OSError, match=r"503.*Gave up after 5 attempts") as caught:
            storage.fetch(digits, 10)
        assert not isinstance(caught.value, FileNotFoundError)

    def test_throttling_is_outlasted_but_not_for_ever(self, storage, proxy, digits, monkeypatch):
        proxy.inject(*[429] * 12, 500, 500, on="digits")
        assert storage.read(digits) == DIGITS
        monkeypatch.setattr(pacing, "THROTTLED_PAUSES", 2)
        proxy.inject(*[429] * 7, on="digits")
        with pytest.raises(OSError, match=r"429.*after 7 attempts.*fewer workers"):
            storage.read(digits)

    def test_nothing_that_is_written_may_be_cached(self, storage, root, proxy, digits):
        storage.swap(f"{root}/swapped", DIGITS, None)
        storage.write(f"{root}/parts", bytes(PART_BYTES + 1))
        storage.link(f"{root}/parts", f"{root}/linked")
        directives = []

        def watch(request, forward):
            answer = forward(request)
            if "Range" in request.headers:
                directives.extend(v for k, v in answer.headers if k.lower() == "cache-control")
            return answer

        proxy.rule = watch
        for name in ("digits", "swapped", "parts", "linked"):
            storage.read(f"{root}/{name}", 0, 1)
        assert directives == ["no-store"] * 4

    def test_an_object_with_a_gzip_encoding_reads_as_its_content(self, storage, root, server):
        data = DIGITS * 1000
        path = server.publish(f"{root}/image.png", gzip.compress(data), "gzip")
        assert storage.fetch(path, len(data)) == (data, storage.stat(path))
        assert storage.read(path) == data
        assert storage.read(path, 3, 4) == b"3456"
        assert storage.read(path, 9997, 10) == b"789"
        with storage.open(path) as file:
            assert file.seek(-3, io.SEEK_END) == 9997
            assert file.read() == b"789"
            file.seek(0)
            assert file.read() == data
        with pytest.raises(FileTooLargeError, match=r"image\.png"):
            storage.fetch(path, len(data) - 1)

    @pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
    def test_arrays_with_a_gzip_encoding_are_unpacked(self, root, server, tmp_path, name, save):
        save(tmp_path / name, values := np.arange(600) % 7)
        path = server.publish(
            f"{root}/{name}", gzip.compress((tmp_path / name).read_bytes()), "gzip"
        )
        [file] = (each.unpacked(str(tmp_path)) for each in find_arrays(path).values())
        np.testing.assert_array_equal(np.fromfile(file.path, file.dtype), values)

    @pytest.mark.parametrize(
        ("name", "stored", "encoding"),
        [
            ("table.csv.gz", gzip.compress(DIGITS), "gzip"),
            ("mislabelled.png", DIGITS, "gzip"),
            ("unlabelled.png", gzip.compress(DIGITS), ""),
        ],
        ids=["named", "mislabelled", "unlabelled"],
    )
    def test_other_objects_read_as_stored(self, storage, root, server, name, stored, encoding):
        path = server.publish(f"{root}/{name}", stored, encoding)
        assert storage.fetch(path, 100)[0] == storage.read(path) == stored
        assert storage.read(path, 3, 4) == stored[3:7]
        assert storage.read(path, 100, 4) == b""

    def test_a_damaged_encoding_is_a_bad_image_or_a_named_fault(self, storage, root, server):
        stored = gzip.compress(DIGITS)[:-9]
        path = server.publish(f"{root}/cut", stored, "gzip")
        assert storage.fetch(path, 100)[0] == stored
        with pytest.raises(OSError, match=r"cut has Content-Encoding: gzip.*Upload it again"):
            storage.read(path)

    def test_only_a_named_bucket_is_paid_for(self, storage, server, proxy, digits, monkeypatch):
        bucket, own, billed = digits.removesuffix("/root/digits"), server.new_bucket(), []
        proxy.rule = services.requester_pays(bucket, billed)
        for request in (storage.stat, storage.read, storage.children):
            with pytest.raises(OSError, match=f"SHARDMILL_REQUESTER_PAYS={bucket}"):
                request(digits)
        assert billed == []
        project = "=my-project" if server.scheme == "gs" else ""
        monkeypatch.setenv("SHARDMILL_REQUESTER_PAYS", f"s3://other, {bucket}/{project}")
        storage.link(digits, f"{own}/copy")
        assert storage.read(f"{own}/copy") == DIGITS
        storage.write(f"{bucket}/large", bytes(PART_BYTES + 1))
        storage.link(f"{bucket}/large", f"{bucket}/linked")
        storage.delete(f"{bucket}/large")
        assert storage.children(bucket) == ["linked"]
        assert not any(own.partition("://")[2] in path for path in billed)

    def test_a_swap_whose_answer_was_lost_counts(self, storage, proxy, digits):
        version = storage.stat(digits).version
        proxy.inject("lose answer", on="digits")
        assert storage.swap(digits, b"new", version)
        proxy.inject("lose answer", on="digits")
        assert not storage.swap(digits, b"late", version)

    @pytest.mark.parametrize("size", [0, 10, 6 << 20])
    def test_a_conditional_link_needs_the_expected_version(self, storage, root, digits, size):
        source, data = f"{root}/staged/source", bytes(size)
        storage.write(source, data)
        old = storage.stat(digits).version
        storage.write(digits, b"newer")
        assert not storage.link_if(source, digits, None)
        assert not storage.link_if(source, digits, old)
        assert not storage.link_if(source, f"{root}/absent", old)
        assert storage.read(digits) == b"newer"
        assert storage.link_if(source, digits, storage.stat(digits).version)
        assert storage.link_if(source, f"{root}/new", None)
        assert storage.read(digits) == storage.read(f"{root}/new") == data
        assert sorted(storage.walk(root)) == ["digits", "new", "staged/source"]

    def test_a_conditional_link_needs_its_source(self, storage, root, digits):
        with pytest.raises(FileNotFoundError, match="absent"):
            storage.link_if(f"{root}/absent", digits, storage.stat(digits).version)

    def test_subfolders_run_over_pages(self, storage, root, monkeypatch):
        monkeypatch.setattr(objects, "_PAGE_NAMES", 2)
        for name in ["file", "a/1", "a/deep/2", "b c/3", "marker/"]:
            storage.write(f"{root}/{name}", b"")
        assert storage.subfolders(root) == ["a", "b c", "marker"]
        assert storage.subfolders(f"{root}/absent") == []

    def test_a_server_without_conditional_deletes_is_asked_first(self, storage, proxy, digits):
        old = storage.stat(digits).version
        storage.write(digits, b"newer")
        for version, is_kept in [(old, True), (storage.stat(digits).version, False)]:
            proxy.inject(501, on="DELETE")
            storage.delete_version(digits, version)
            assert bool(storage.stat(digits)) == is_kept

    def test_an_upload_in_parts_outlasts_lost_answers(self, storage, root, proxy):
        data = noise(PART_BYTES + 1)
        with storage.create(f"{root}/file") as file:
            file.write(data)
            last_part, finish = ("PUT", "POST") if root.startswith("s3") else ("part-1", "compose")
            proxy.inject("lose answer", on=last_part)
            proxy.inject("lose answer", on=finish)
        assert storage.read(f"{root}/file") == data
        assert storage.children(root) == ["file"]

    def test_a_missing_bucket_is_not_a_missing_file(self, storage, server):
        path = f"{server.scheme}://no-such-bucket/file"
        for request in (storage.stat, storage.read, storage.children, storage.is_folder):
            with pytest.raises(OSError, match="no-such-bucket does not exist") as caught:
                request(path)
            assert not isinstance(caught.value, FileNotFoundError)

    def test_denied_access_is_an_error_that_shows_no_credential(self, storage, proxy, digits):
        for request in (storage.stat, storage.read, lambda path: storage.write(path, b"")):
            proxy.inject(403, on="digits")
            with pytest.raises(PermissionError, match="digits: the server answered 403") as caught:
                request(digits)
            shown = "".join(traceback.format_exception(caught.value))
            assert not any(text in shown for text in (ACCESS_KEY, SECRET_KEY, "User-Agent"))

    def test_an_unfinished_file_never_appears(self, storage, root):
        with pytest.raises(KeyError), storage.create(f"{root}/failed") as file:
            file.write(bytes(PART_BYTES + 1))
            raise KeyError
        storage.create(f"{root}/dropped").write(DIGITS)
        gc.collect()
        assert storage.children(root) == []

    def test_a_file_replaced_while_open_is_noticed(self, storage, digits):
        with storage.open(digits) as file:
            storage.write(digits, DIGITS[::-1])
            with pytest.raises(OSError, match="replaced while it was being read"):
                file.read()

    def test_whole_pieces_are_joined_on_the_server(self, storage, root, proxy):
        storage.write(f"{root}/piece", bytes(6 << 20))
        proxy.reset()
        storage.concatenate(f"{root}/joined", [Span(f"{root}/piece", 0, 6 << 20)] * 3)
        assert proxy.body_bytes < 20_000
        assert storage.stat(f"{root}/joined").size == 18 << 20

    def test_memory_does_not_grow_with_the_file(self, storage, root):
        peak = subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY, root])
        assert storage.stat(f"{root}/joined").size == 4 + (127 << 20)
        assert int(peak) < 12 * PART_BYTES

    @pytest.mark.parametrize("claim", [foreign_claim(), b"not a claim"], ids=["far", "garbled"])
    def test_a_lease_that_is_not_renewed_lapses(self, storage, root, monkeypatch, claim):
        monkeypatch.setattr(lease, "LAPSE_SECONDS", 0.3)
        storage.write(f"{root}/lock", claim)
        started = time.monotonic()
        with storage.lock(f"{root}/lock", "the next run"):
            assert b"the next run" in storage.read(f"{root}/lock")
            assert time.monotonic() - started > lease.LAPSE_SECONDS

    def test_a_killed_holder_does_not_block(self, storage, root, proxy):
        super().test_a_killed_holder_does_not_block(storage, root)
        # Waiting for the lease to lapse would have taken thousands of looks.
        assert len(proxy.client_ports) < 100

    def test_a_holder_whose_successor_has_come_and_gone_says_so(self, storage, root):
        with (
            pytest.raises(LostLockError, match="since ended"),
            storage.lock(f"{root}/lock", "slow"),
        ):
            storage.delete(f"{root}/lock")
            raise FileNotFoundError("a piece that the successor cleared away")

    def test_a_displaced_holder_says_so_and_leaves_the_lock(self, storage, root, monkeypatch):
        monkeypatch.setattr(lease, "RENEW_SECONDS", 60)
        with pytest.raises(LostLockError, match="far away"), storage.lock(f"{root}/lock", "slow"):
            storage.write(f"{root}/lock", foreign_claim())
        assert storage.read(f"{root}/lock") == foreign_claim()
