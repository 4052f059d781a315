"""Walks of trees that are too many or too large for a server, in a bucket that is a sorted list."""

import bisect
import itertools
import random
import threading

import pytest

from shardmill.storage.listings import names_below
from shardmill.storage.protocol import Stat
from shardmill.storage.store import Key, Page

ROOT = Key("s3", "bucket", "")


class Bucket:
    """`starts_at` is whether a listing includes the name that it is to start from, as Google's."""

    def __init__(self, names, page_size, starts_at=False):
        self.names, self.page_size, self.requests = sorted(set(names)), page_size, []
        self.find = bisect.bisect_left if starts_at else bisect.bisect_right

    def page(self, prefix, token, *, deep=True, after=""):
        self.requests.append(prefix)
        at = int(token) if token else self.find(self.names, after) if after else 0
        at, names, folders = max(at, bisect.bisect_left(self.names, prefix.name)), [], []
        while at < len(self.names) and (name := self.names[at]).startswith(prefix.name):
            if len(names) + len(folders) == self.page_size:
                return Page(names, [Stat(0, 0, "")] * len(names), folders, str(at))
            if deep or (end := name.find("/", len(prefix.name))) < 0:
                names.append(name)
                at += 1
            else:
                folders.append(name[: end + 1])
                at = bisect.bisect_left(self.names, name[:end] + "0")
        return Page(names, [Stat(0, 0, "")] * len(names), folders, None)


@pytest.mark.parametrize("starts_at", [False, True])
def test_every_name_comes_once_whatever_the_tree(starts_at):
    chance = random.Random(0)
    for _ in range(60):
        names = ["".join(chance.choices("ab-0//", k=chance.randint(1, 7))) for _ in range(300)]
        bucket = Bucket(names, chance.randint(1, 9), starts_at)
        assert sorted(names_below(ROOT, bucket.page)) == bucket.names


@pytest.mark.parametrize(
    "name_of",
    [
        lambda n: f"{n}.jpg",
        lambda n: f"{n}/only.jpg",
        lambda n: f"{'val' if n % 25 == 0 else 'train'}/{n % 199}/{n}.jpg",
        lambda n: f"{n % 16:x}/{n // 16 % 16:x}/{n}.jpg",
    ],
    ids=["flat", "a folder each", "classes", "hashed"],
)
def test_ranges_add_few_requests(name_of):
    bucket = Bucket(map(name_of, range(200_000)), 1000)
    assert sum(1 for _ in names_below(ROOT, bucket.page)) == 200_000
    assert len(bucket.requests) <= 200 * 1.2


def test_eight_pages_are_in_flight_and_the_first_fault_is_the_first_ranges():
    bucket = Bucket((f"{n // 400:02}/{n}" for n in range(32 * 400)), 40)
    together, later_failed, calls = threading.Barrier(8), threading.Event(), itertools.count()

    def page(prefix, token, **options):
        if next(calls) < 5:
            return bucket.page(prefix, token, **options)
        together.wait(30)
        if token:
            later_failed.wait(30)
            raise OSError("the first")
        later_failed.set()
        raise OSError("a later one")

    with pytest.raises(OSError, match="the first"):
        list(names_below(ROOT, page))


def test_a_bucket_that_lists_in_no_order_is_listed_in_one_range():
    names = [f"{n % 20}/{n}" for n in range(500)]

    def page(_prefix, token, **options):
        assert options == {"after": ""}
        end = int(token or 0) + 25
        return Page(names[end - 25 : end], [], [], str(end) if end < len(names) else None)

    assert list(names_below(ROOT, page)) == names
