from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold

from shardmill import DataError, Spec, UsageError
from shardmill.model.rows import GROUP_SEPARATOR, ROW_SCHEMA
from shardmill.sources.manifest import Manifest
from shardmill.splits import assign, dealing, links
from shardmill.splits.assign import assign_splits
from shardmill.splits.known import IS_PINNED

seeded = settings(derandomize=True, deadline=None, max_examples=60)
labels = st.lists(st.sampled_from("aaaabbc"), min_size=1, max_size=120)
FRACTIONS = "train=0.8,val=0.1,test=0.1"


def manifest(strata, order=None, **columns):
    ids = [f"{index}.jpg" for index in range(len(strata))]
    cells = {"id": ids, "path": ids, "source": [""] * len(ids), "stratum": strata} | columns
    rows = pa.table({f.name: cells.get(f.name, [None] * len(ids)) for f in ROW_SCHEMA}, ROW_SCHEMA)
    return Manifest(rows if order is None else rows.take(order), label_type="class")


def splits_of(source, **keys):
    return assign_splits(source, Spec(**keys)).rows["split"].to_pylist()


def places_of_groups(groups, splits):
    places = defaultdict(set)
    for group, split in zip(groups, splits, strict=True):
        places[group].add(split)
    return places


def uneven_groups(seed, rows=33_000, groups=2_000, positive=0.018):
    random = np.random.default_rng(seed)
    weights = random.lognormal(0, 1, groups)
    group = random.choice(groups, rows, p=weights / weights.sum())
    risk = random.gamma(0.5, 2, groups)[group]
    return group, (random.random(rows) < positive * risk).astype(int)


@seeded
@given(labels, st.integers(2, 7), st.integers(0, 9))
def test_folds_differ_by_at_most_one_in_each_class_and_in_all(strata, folds, seed):
    splits = splits_of(manifest(strata), folds=folds, seed=seed)
    counts = Counter(zip(strata, splits, strict=True))
    table = np.array([[counts[name, f"fold{k}"] for k in range(folds)] for name in "abc"])
    assert table.sum() == len(strata)
    assert np.ptp(table, axis=1).max() <= 1
    assert np.ptp(table.sum(axis=0)) <= 1


@seeded
@given(labels, st.integers(0, 9))
def test_each_class_is_within_one_row_of_its_fraction(strata, seed):
    splits = splits_of(manifest(strata), splits=FRACTIONS, seed=seed)
    counts = Counter(zip(strata, splits, strict=True))
    for name, size in Counter(strata).items():
        for split, fraction in (("train", 0.8), ("val", 0.1), ("test", 0.1)):
            assert abs(counts[name, split] - size * fraction) < 1


@seeded
@given(labels, st.sampled_from([{"folds": 3}, {"splits": FRACTIONS}]), st.booleans(), st.data())
def test_row_order_changes_nothing_and_groups_stay_whole(strata, keys, grouped, data):
    size = len(strata)
    groups = data.draw(st.lists(st.sampled_from("pqrstuvwxyz"), min_size=size, max_size=size))
    order = data.draw(st.permutations(range(size)))
    keys = keys | ({"group": "g"} if grouped else {})
    splits = splits_of(manifest(strata, group=groups), **keys)
    assert splits_of(manifest(strata, order, group=groups), **keys) == [splits[at] for at in order]
    if grouped:
        assert {len(each) for each in places_of_groups(groups, splits).values()} == {1}


def test_the_assignment_is_pinned():
    """If this fails, rows have moved: raise ALGORITHM_VERSION."""
    plain = splits_of(manifest(list("aabbaabbaabb")), folds=3)
    grouped = splits_of(
        manifest(list("aabbaabbaabb"), group=list("pqrspqtuvwxx")), folds=3, group="g"
    )
    assert ["".join(split[-1] for split in each) for each in (plain, grouped)] == [
        "101001122202",
        "211121220000",
    ]


@pytest.mark.parametrize("keys", [{}, {"group": "g"}])
def test_the_seed_changes_the_assignment(keys):
    group, label = uneven_groups(0, 2000, 150, 0.3)
    source = manifest(list(map(str, label)), group=list(map(str, group)))
    first, second = (np.array(splits_of(source, folds=5, seed=s, **keys)) for s in (0, 1))
    assert (first != second).mean() > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_grouped_folds_are_as_balanced_as_scikit_learns(seed):
    group, label = uneven_groups(seed)
    source = manifest(list(map(str, label)), group=list(map(str, group)))
    ours = np.array([int(split[-1]) for split in splits_of(source, folds=5, group="g")])
    theirs = np.empty_like(ours)
    for fold, (_, rows) in enumerate(StratifiedGroupKFold(5).split(label, label, group)):
        theirs[rows] = fold

    def imbalance(folds):
        table = np.array([np.bincount(folds[label == each], minlength=5) for each in (0, 1)])
        shares = table / table.sum(axis=1, keepdims=True)
        return shares.std(axis=1).mean(), np.ptp(table[1]), np.ptp(table[0])

    assert all(a <= b + 1e-12 for a, b in zip(imbalance(ours), imbalance(theirs), strict=True))


@pytest.mark.parametrize("groups", [300, 20_000])
def test_grouped_fractions_hold_and_val_gets_large_groups_too(groups):
    group, label = uneven_groups(1, 100_000, groups, 0.05)
    source = manifest(list(map(str, label)), group=list(map(str, group)))
    splits = np.array(splits_of(source, splits=FRACTIONS, group="g"))
    for split, fraction in (("train", 0.8), ("val", 0.1), ("test", 0.1)):
        assert (splits == split).mean() == pytest.approx(fraction, abs=0.002)
        assert (splits[label == 1] == split).mean() == pytest.approx(fraction, abs=0.002)
        assert len(set(group[splits == split])) == pytest.approx(
            fraction * len(set(group)), rel=0.5
        )


def test_fractions_hold_when_each_class_is_one_group():
    people = [str(index // 10) for index in range(5000)]
    sizes = Counter(splits_of(manifest(people, group=people), splits=FRACTIONS, group="g"))
    assert sizes == pytest.approx({"train": 4000, "val": 500, "test": 500}, abs=20)


def test_rows_are_linked_through_any_group_column_but_not_through_empty_cells():
    chain = [f"{index // 2}{GROUP_SEPARATOR}{(index + 1) // 2}" for index in range(20)]
    splits = splits_of(
        manifest(["a"] * 60, group=chain + [GROUP_SEPARATOR] * 40), folds=3, group="p,l"
    )
    assert len(set(splits[:20])) == 1
    assert Counter(splits) == {"fold0": 20, "fold1": 20, "fold2": 20}


def test_the_test_set_is_held_out_first_whatever_the_number_of_folds():
    source = manifest(list("ab") * 50)
    three, five = (np.array(splits_of(source, folds=k, splits="test=0.1")) for k in (3, 5))
    assert Counter(three) == {"test": 10, "fold0": 30, "fold1": 30, "fold2": 30}
    assert ((three == "test") == (five == "test")).all()


def test_val_fold_is_that_fold_and_train_the_others():
    source = manifest(list("ab") * 15)
    folds = splits_of(source, folds=3)
    expected = ["val" if fold == "fold1" else "train" for fold in folds]
    assert splits_of(source, folds=3, val_fold=1) == expected


def test_given_splits_are_kept_and_only_train_is_dealt():
    given_splits = ["train"] * 8 + ["test"] * 2
    source = manifest(["a"] * 10, split=given_splits)
    assert splits_of(source) == given_splits
    dealt = splits_of(source, splits="train=0.75,val=0.25")
    assert (Counter(dealt[:8]), dealt[8:]) == ({"train": 6, "val": 2}, ["test"] * 2)


def test_given_folds_are_kept():
    source = manifest(["a"] * 3, fold=[1, 2, 1])
    assert splits_of(source, fold_column="f") == ["fold1", "fold2", "fold1"]
    with pytest.raises(UsageError, match="--val-fold is 0, but the folds are 1, 2"):
        splits_of(source, fold_column="f", val_fold=0)


def test_a_group_that_the_source_divides_is_refused():
    source = manifest(["a"] * 3, split=["train", "val", "val"], group=["p7", "p7", "p8"])
    with pytest.raises(DataError, match=r"--group patient.*'p7'.*train and val"):
        splits_of(source, split_column="s", group="patient")


def test_train_only_rows_take_their_group_along():
    source = manifest(["a"] * 12, train_only=[True] + [False] * 11, group=list("xx0123456789"))
    splits = splits_of(source, folds=2, group="g")
    assert (splits[:2], Counter(splits[2:])) == (["train"] * 2, {"fold0": 5, "fold1": 5})


def test_rows_that_name_one_image_stay_together_with_a_warning():
    paths = [f"{index % 10}.jpg" for index in range(30)]
    assigned = assign_splits(manifest(["a"] * 30, path=paths), Spec(folds=5))
    places = places_of_groups(paths, assigned.rows["split"].to_pylist())
    assert {len(each) for each in places.values()} == {1}
    assert "30 rows name an image that another names" in assigned.warnings[0]


def test_a_rare_class_and_an_empty_split_are_named():
    assigned = assign_splits(manifest(["common"] * 20 + ["scarce"] * 2), Spec(folds=5))
    assert assigned.warnings == ("Not every split has rows of class 'scarce' (2 rows).",)
    assert "fold2" in assign_splits(manifest(["a"] * 2), Spec(folds=3)).warnings[0]


@pytest.mark.parametrize("count", [126, 127, 128, 129])
@pytest.mark.parametrize("group", [[], ["patient"]])
def test_narrow_numbers_deal_as_wide_ones_do(count, group, monkeypatch):
    rows = range(3 * count)
    folds = [row if row < count else None for row in rows]
    source = manifest([str(row % count) for row in rows], group=[str(row // 2) for row in rows])
    if not group:
        pinned = pa.array([fold is not None for fold in folds])
        known = manifest(source.rows["stratum"], fold=folds).rows.append_column(IS_PINNED, pinned)
        source = Manifest(known, label_type="class")
    narrow = splits_of(source, folds=count, group=group)
    assert len(set(narrow)) == count
    for module in (assign, dealing, links):
        monkeypatch.setattr(module, "narrowest", lambda _: np.dtype(np.int64))
    assert splits_of(source, folds=count, group=group) == narrow
