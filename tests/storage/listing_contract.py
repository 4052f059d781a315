"""What a rerun and a walk ask of a bucket. Pages have 30 names here, where they have 1,000."""

import random

import pytest

from shardmill import DataError, Spec
from shardmill.storage import listings, map_ahead, objects

from support import services
from support.containers import photo
from support.plain_runner import PlainRunner

PAGE = 30


def is_listing(request):
    return "list-type" in request.query or request.path.endswith("/o")


def fill(storage, root, files):
    list(map_ahead(lambda name: storage.write(f"{root}/{name}", files[name]), files, 8))


class ListingContract:
    """A subclass gives the fixtures `storage`, `root` and `proxy`."""

    @pytest.fixture
    def asked(self, proxy, root, monkeypatch):
        """The requests that bear on the folder `images`."""
        monkeypatch.setattr(objects, "_PAGE_NAMES", PAGE)
        requests = []

        def noting(request, forward):
            if "/images/" in request.path + request.query.get("prefix", ""):
                requests.append(request)
            return forward(request)

        proxy.rule = noting
        return requests

    def test_a_rerun_takes_one_request_a_page_and_finds_a_change(
        self, storage, root, proxy, asked, tmp_path
    ):
        names = [f"{n % 2}/it's {n}.jpg" for n in range(3 * PAGE)]
        fill(storage, f"{root}/images", {name: photo(n) for n, name in enumerate(names)})
        random.Random(0).shuffle(names)
        table, runner = tmp_path / "rows.csv", PlainRunner()
        table.write_text("".join(f"{root}/images/{name}\n" for name in names))

        def rerun(source, out):
            asked.clear()
            assert runner.build(str(source), tmp_path / out, Spec()).status == "up_to_date"
            pages = [each for each in asked if is_listing(each)]
            return pages, [each for each in asked if not is_listing(each)]

        runner.build(f"{root}/images", tmp_path / "folder", Spec())
        pages, others = rerun(f"{root}/images", "folder")
        assert others == []
        # To tell what kind of source it is, only first pages are asked for.
        assert sum(any("token" in key.lower() for key in each.query) for each in pages) == 2
        assert not any({"start-after", "startOffset"} & set(each.query) for each in pages)

        runner.build(str(table), tmp_path / "table", Spec())
        pages, probes = rerun(table, "table")
        assert len(pages) == 3
        # Reading a table makes sure of a few of its paths, however many there are.
        assert len({each.path for each in probes}) < 10

        noting = proxy.rule
        proxy.rule = lambda request, forward: noting(
            request, (lambda _: services.s3_error(_, 403, "No")) if is_listing(request) else forward
        )
        pages, heads = rerun(table, "table")
        assert (len(pages), len(heads) - len(probes)) == (1, len(names))

        proxy.rule = noting
        storage.write(f"{root}/images/{names[0]}", photo(999))
        storage.delete(f"{root}/images/{names[1]}")
        with pytest.raises(DataError, match="2 rows are changed"):
            rerun(table, "table")

    def test_a_listing_is_used_only_where_it_pays(self, storage, root, asked, monkeypatch):
        monkeypatch.setattr(listings, "_WORTH_A_PAGE", 5)
        names = [f"images/{n:03}/é + %41.jpg" for n in range(6 * PAGE)]
        fill(storage, root, dict.fromkeys(names, b"x"))
        files = [f"{root}/{name}" for name in names]
        for wanted, pages, described in [
            (files, 6, 6 * PAGE),
            (files[:PAGE] + files[-PAGE:], 2, 2 * PAGE),
            (files[::10], 1, 3),
            (files[:4], 0, 0),
        ]:
            asked.clear()
            found = storage.listed_stats(wanted)
            assert (len(asked), len(found)) == (pages, described)
            assert all(found[file] == storage.stat(file) for file in list(found)[::PAGE])

    def test_a_tree_is_listed_in_several_ranges_at_once(self, storage, root, proxy, monkeypatch):
        monkeypatch.setattr(objects, "_PAGE_NAMES", 2)
        folders = ["a/", "a-b/", *(f"train/{n}/" for n in range(7)), "val/"]
        names = ["0", "train/4.txt", "z", *(f"{each}{n}" for each in folders for n in range(8))]
        fill(storage, root, dict.fromkeys([*names, "train/", "train/5/"], b""))
        proxy.reset()
        proxy.delay = 0.02
        walked = list(storage.walk(root))
        assert sorted(walked) == sorted(names)
        assert proxy.most_in_flight >= 3
        proxy.delay = 0
        assert list(storage.walk(root)) == walked
