from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import Spec
from shardmill.write.counts import count_files

seeded = settings(derandomize=True, deadline=None, max_examples=200)
sizes = st.dictionaries(st.sampled_from(["train", "val", "test"]), st.integers(1, 500), min_size=1)


@seeded
@given(sizes, st.integers(1, 60))
def test_shards_gives_that_many_even_files_or_says_why_not(rows, shards):
    files, warnings = count_files(rows, Spec(shards=shards))
    made = sum(map(len, files.values()))
    assert made == min(max(shards, len(rows)), sum(rows.values()))
    assert bool(warnings) == (made != shards)
    for split, counts in files.items():
        assert sum(counts) == rows[split]
        assert min(counts) >= max(1, max(counts) - 1)


@seeded
@given(sizes, st.integers(1, 60))
def test_shard_records_fills_every_file_but_the_last(rows, cap):
    for split, counts in count_files(rows, Spec(shard_records=cap)).files.items():
        assert sum(counts) == rows[split]
        assert set(counts[:-1]) <= {cap}
        assert 0 < counts[-1] <= cap


def test_files_are_shared_out_in_proportion_at_any_scale():
    rows = {"train": 1_281_167_000, "val": 50_000_000, "test": 100_000_000}
    files = count_files(rows, Spec(shards=1024)).files
    assert {split: len(each) for split, each in files.items()} == {
        "train": 916,
        "val": 36,
        "test": 72,
    }


def test_a_split_without_a_count_is_cut_by_size():
    files, warnings = count_files({"train": 2, "val": 9}, Spec(shards="train=3"))
    assert files == {"train": [1, 1], "val": None}
    assert warnings == [
        "train has 2 rows, so it gets as many files and not 3: no file is left empty."
    ]
