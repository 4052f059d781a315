from collections import Counter, defaultdict

import pytest

from shardmill import Spec
from shardmill.sources.loading import load_source
from shardmill.splits.assign import assign_splits
from shardmill.write.plan import cut_units, deal_units, plan_shards

from support.photos import class_folders


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Planning opens no image, so one will do for every row."""
    root = class_folders(tmp_path_factory.mktemp("source"), 1)
    (root / "rows.csv").write_text("image,label\n" + "cat/000.jpg,cat\n" * 6400)
    return str(root / "rows.csv")


def shares_by_file(source, workers, **options):
    """How many rows of each file are in each share."""
    spec = Spec(**options)
    manifest = assign_splits(load_source(source, spec, []), spec)
    plan = plan_shards(manifest, spec)
    files = defaultdict(Counter)
    for share, unit in deal_units(cut_units(manifest, plan), plan, workers):
        files[unit.head.file][share] += unit.head.size
    return list(files.values())


def test_shuffled_rows_go_to_workers_in_even_parts(source):
    assert shares_by_file(source, 2, shards=4) == [{0: 1600}, {0: 1600}, {1: 1600}, {1: 1600}]


def test_many_unshuffled_files_each_have_a_share(source):
    files = shares_by_file(source, 2, shards=32, shuffle=False)
    assert [list(shares.values()) for shares in files] == [[200]] * 32
    assert len(sum(files, Counter())) == 32


@pytest.mark.parametrize(
    ("workers", "options"),
    [(2, {"shards": 4, "shuffle": False}), (None, {"shards": 32}), (2, {"shuffle": False})],
)
def test_otherwise_files_are_dealt_out_in_small_units(source, workers, options):
    files = shares_by_file(source, workers, **options)
    assert all(len(shares) > 1 for shares in files)
    assert max(sum(files, Counter()).values()) <= 100
