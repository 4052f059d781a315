"""Steps a commit and other actors through the orders of their storage operations."""

import functools
import itertools
import json
import math
import os
import random
import tempfile
import uuid
import zlib
from collections import Counter
from importlib import metadata

import pytest

import shardmill
from shardmill import DataError, Spec
from shardmill.commit import revise
from shardmill.commit.exports import export
from shardmill.format.published import Published
from shardmill.read import verify

from support.photos import class_folders, draw, write_image
from support.plain_runner import PlainRunner
from support.scenarios import KINDS
from support.servers import s3_server
from support.stepping import Actor, repeatable_uuid, two_switch_schedules
from support.worlds import Bucket, Disk


class Race:
    """A run that has staged its shards, and whose launcher was then killed.

    The build follows a failed one, whose list of rejects is the very one that it will publish. The
    overwrite takes a free name, reuses two and leaves two stale. The append keeps its rejects.
    The sync rewrites a shard under its own name, and adds one.
    """

    def __init__(self, world, kind, source, on_cluster):
        self.world, self._ends, self._on_cluster = world, {}, on_cluster
        self._source, self._spec = class_folders(source, 3, ["cat"]), Spec(resize=4, shards=1)
        self._options = {"max_rejects": 1} | ({} if kind == "build" else {kind: True})
        if kind == "overwrite":
            PlainRunner().build(source, world.out, Spec(resize=2, shards=2))
        (source / "cat/000.jpg").write_bytes(b"")
        if kind == "build":
            with pytest.raises(DataError, match="1 of 3 rows"):
                PlainRunner().build(source, world.out, Spec(resize=2))
        if kind in ("append", "sync"):
            self.rerun()
            write_image(source / "dog/new.jpg", draw(9))
        if kind == "sync":
            (source / "cat/001.jpg").rename(source / "dog/001.jpg")
        self.readings = [self.read()] if kind != "build" else []
        status = self.rerun(PlainRunner(self._stop_before_commit, outlives_launcher=on_cluster))
        self._statuses = status, self.rerun()
        self.end = world.files()
        self.readings.append(self.read())
        assert not any(name.startswith(".") for name in self.end)

    def _stop_before_commit(self, *arguments):
        self.start = self.world.files()
        self.commit = functools.partial(revise.commit, *arguments)
        self.commit()

    def rerun(self, runner=None):
        build = (runner or PlainRunner()).build
        return build(self._source, self.world.out, self._spec, **self._options).status

    def rival(self):
        """Another command altogether, which uses the same names for other bytes."""
        spec = Spec(resize=6, shards=1)
        return PlainRunner().build(
            self._source, self.world.out, spec, overwrite=True, max_rejects=1
        )

    def export(self):
        export(self.world.out, "index")

    def read(self):
        return [(each["id"], each["image"].tobytes()) for each in shardmill.open(self.world.out)]

    def reader(self):
        assert self.read() in self.readings
        assert list(verify.verify_dataset(Published.at(self.world.out))) == []

    def begin(self, *roles):
        self.world.restore(self.start)
        return [Actor(number, getattr(self, role)) for number, role in enumerate(roles, 1)]

    def advance(self, actor, operations):
        """Checks the dataset after every write on the way."""
        while operations > 0 and not actor.is_done:
            actor.advance(1)
            operations -= 1
            if actor.trace[-1].writes:
                self.check_is_whole()

    def check_outcome(self, role, actor):
        """Returns it in a word or two."""
        outcome = outcome_of(actor)
        if role == "commit" and outcome == "done":
            assert actor.result.to_bytes() == self.end["dataset.json"]
        if role == "rerun" and outcome == "done":
            assert actor.result in self._statuses
        # Only a job that dies with its launcher can be stopped by a rerun of the same command.
        assert role != "commit" or outcome in ("done", "killed") or not self._on_cluster
        return outcome

    def check_is_whole(self):
        files = self.world.files()
        if "dataset.json" not in files:
            assert "dataset.json" not in self.start
            return
        info = json.loads(files["dataset.json"])
        shards = [shard for split in info["splits"].values() for shard in split["shards"]]
        for each in [*shards, *(shard["table"] for shard in shards), *info["side_files"]]:
            assert f"{zlib.crc32(files[each['file']]):08x}" == each["crc32"], each["file"]

    def check_rerun(self):
        """The same files give the same rerun, so each state is tried once."""
        state = frozenset(self.world.files().items())
        if state not in self._ends:
            self.rerun()
            self._ends[state] = self.world.files()
        files = self._ends[state]
        assert [name for name in files | self.end if files.get(name) != self.end.get(name)] == []


def run_alone(number, function):
    """As an actor, whose requests repeat and so can be replayed."""
    actor = Actor(number, function)
    actor.advance()
    assert outcome_of(actor) == "done"
    return actor.result


def outcome_of(actor):
    """Anything but success, or an error that tells the truth about the race, is raised."""
    if actor.is_killed or actor.error is None:
        return "killed" if actor.is_killed else "done"
    for words in ("overtaken", "another job", "was overwritten", "A build changed", "no finished"):
        if isinstance(actor.error, DataError) and words in str(actor.error):
            return words
    raise actor.error


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server, server.in_use():
        yield server


@pytest.fixture
def make_world(request, monkeypatch):
    def make(place):
        if place == "disk":
            return Disk(f"{folder}/out", monkeypatch)
        return Bucket(request.getfixturevalue("server"), monkeypatch, place == "s3-replayed")

    monkeypatch.setattr(uuid, "uuid4", repeatable_uuid)
    monkeypatch.setattr(verify, "map_ahead", lambda function, items, _: map(function, items))
    # These two only save time.
    monkeypatch.setattr(metadata, "version", functools.cache(metadata.version))
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if os.path.isdir("/dev/shm") else None
    ) as folder:
        yield make


@pytest.fixture
def make_race(make_world, tmp_path):
    def make(place, kind, on_cluster=True):
        return Race(make_world(place), kind, tmp_path / "source", on_cluster)

    return make


@pytest.mark.parametrize("place", ["disk", "s3-replayed"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("first", "second", "on_cluster"),
    [
        ("commit", "commit", True),
        *(("commit", "rerun", on_cluster) for on_cluster in (True, False)),
        *(("rerun", "commit", on_cluster) for on_cluster in (True, False)),
        ("commit", "reader", True),
        ("reader", "commit", True),
    ],
)
def test_every_order_with_two_switches(first, second, on_cluster, kind, place, make_race):
    race, tally = make_race(place, kind, on_cluster), Counter()

    def play(i, j):
        a, b = actors = race.begin(first, second)
        a.advance(i)
        stopped_at = a.next_operation
        # B alone passes every j, also those whose orders are not played.
        race.advance(b, j) if j == math.inf else b.advance(j)
        for actor in actors:
            actor.advance()
            race.check_is_whole()
        outcomes = tuple(map(race.check_outcome, (first, second), actors))
        assert race.world.files()["dataset.json"] == race.end["dataset.json"], (i, j)
        race.check_rerun()
        tally[outcomes] += 1
        return a, b, stopped_at

    played, covered = two_switch_schedules(play)
    print(f"{played} orders played, {covered} covered: {dict(tally)}")
    assert covered > 100


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("place", "orders"), [("disk", 200), ("s3-replayed", 200), ("s3", 5)])
@pytest.mark.parametrize("on_cluster", [True, False], ids=["cluster", "local"])
def test_seeded_orders_of_three_actors_with_kills(on_cluster, place, orders, kind, make_race):
    race, tally = make_race(place, kind, on_cluster), Counter()
    for seed in range(orders):
        chance = random.Random(f"{seed} {kind} {on_cluster}")
        roles = "commit", chance.choice(["commit", "reader"]), chance.choice(["commit", "rerun"])
        actors = race.begin(*roles)
        while alive := [actor for actor in actors if not actor.is_done]:
            actor = chance.choice(alive)
            race.advance(actor, chance.choice([1, 1, 2, 3, 5, 8, 20, 60]))
            if chance.random() < 0.03:
                actor.kill()
        tally.update(map(race.check_outcome, roles, actors))
        race.check_rerun()
    print(f"{orders} orders: {dict(tally)}")
    assert tally["done"]


class _Orphaning(PlainRunner):
    """Keeps a cluster job, and the files as they are when its launcher has submitted it."""

    def __init__(self, world):
        super().__init__(outlives_launcher=True)
        self._world = world

    def run(self, job):
        self.start, self.job = self._world.files(), functools.partial(PlainRunner().run, job)
        self.job()


@pytest.mark.parametrize("place", ["disk", "s3-replayed"])
def test_a_rerun_that_wakes_beside_the_job_whose_work_it_reuses(place, make_world, tmp_path):
    """The bad row is done again, so the rerun has to copy the rest of its unit from the job's."""
    world, source, tally = make_world(place), class_folders(tmp_path / "source", 6), Counter()
    (source / "cat/000.jpg").write_bytes(b"")

    def build(runner=None):
        spec = Spec(resize=4, shards=2)
        return (runner or PlainRunner()).build(source, world.out, spec, max_rejects=1)

    build(orphan := _Orphaning(world))
    end = world.files()
    for seed in range(100):
        chance = random.Random(seed)
        world.restore(orphan.start)
        actors = [Actor(1, orphan.job), Actor(2, build)]
        while alive := [actor for actor in actors if not actor.is_done]:
            chance.choice(alive).advance(chance.choice([1, 2, 3, 5, 8, 20]))
        job, rerun = actors
        tally[outcome_of(rerun)] += 1
        assert job.error is None or rerun.error is None, seed
        run_alone(3, build)
        assert world.files() == end, seed
    print(dict(tally))
    assert tally["done"] and tally["another job"]


@pytest.mark.parametrize("place", ["disk", "s3-replayed"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_commit_that_wakes_after_a_different_one_changes_nothing(kind, place, make_race):
    race = make_race(place, kind)
    for stop in itertools.count():
        [stale] = race.begin("commit")
        stale.advance(stop)
        run_alone(2, race.rival)
        published = {name: data for name, data in race.world.files().items() if name[0] != "."}
        if stale.is_done:
            break
        stale.advance()
        assert outcome_of(stale) in ("done", "overtaken")
        assert run_alone(3, race.rival).status == "up_to_date"
        assert race.world.files() == published, stop
    assert stop > 30


@pytest.mark.parametrize("place", ["disk", "s3-replayed"])
@pytest.mark.parametrize("kind", ["overwrite", "append", "sync"])
def test_seeded_orders_of_a_commit_and_an_export(kind, place, make_race):
    race, tally = make_race(place, kind), Counter()
    race.export()
    exported = race.world.files()
    for seed in range(60):
        chance = random.Random(seed)
        commit, exporter = actors = race.begin("commit", "export")
        while alive := [actor for actor in actors if not actor.is_done]:
            race.advance(chance.choice(alive), chance.choice([1, 2, 3, 8, 20]))
        assert outcome_of(commit) == "done"
        tally[outcome := outcome_of(exporter)] += 1
        if outcome != "done":
            race.export()
        race.rerun()
        assert race.world.files() == exported, seed
    assert tally["done"] and tally["overtaken"]
