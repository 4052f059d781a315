from collections import Counter, defaultdict

import pytest

from shardmill import Spec
from shardmill.model.units import in_lanes
from shardmill.sources.loading import load_source
from shardmill.splits.assign import assign_splits
from shardmill.write.plan import cut_units, plan_shards

from support.photos import class_folders


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Planning opens no image, so one will do for every row."""
    root = class_folders(tmp_path_factory.mktemp("source"), 1)
    (root / "rows.csv").write_text("image,label\n" + "cat/000.jpg,cat\n" * 6400)
    return str(root / "rows.csv")


def lanes_by_file(source, workers, **options):
    """How many rows of each file are in each lane."""
    spec = Spec(**options)
    manifest = assign_splits(load_source(source, spec, []), spec)
    plan = plan_shards(manifest, spec)
    files = defaultdict(Counter)
    for lane, unit in in_lanes(cut_units(manifest, plan), plan, workers):
        files[unit.head.file][lane] += unit.head.size
    return list(files.values())


def test_shuffled_rows_go_to_workers_in_even_stretches(source):
    assert lanes_by_file(source, 2, shards=4) == [{0: 1600}, {0: 1600}, {1: 1600}, {1: 1600}]


def test_many_unshuffled_files_each_have_a_lane(source):
    files = lanes_by_file(source, 2, shards=32, shuffle=False)
    assert [list(lanes.values()) for lanes in files] == [[200]] * 32
    assert len(sum(files, Counter())) == 32


@pytest.mark.parametrize(
    ("workers", "options"),
    [(2, {"shards": 4, "shuffle": False}), (None, {"shards": 32}), (2, {"shuffle": False})],
)
def test_otherwise_files_are_dealt_out_in_small_units(source, workers, options):
    files = lanes_by_file(source, workers, **options)
    assert all(len(lanes) > 1 for lanes in files)
    assert max(sum(files, Counter()).values()) <= 100
