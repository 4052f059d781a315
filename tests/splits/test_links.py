import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shardmill import hashing
from shardmill.splits import links
from shardmill.tables import cells


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(cells, "_BATCH_ROWS", 13)


@pytest.mark.parametrize("sorted_bits", [0, 3, 32])
def test_equal_texts_are_linked_however_many_of_the_sorted_bits_clash(monkeypatch, sorted_bits):
    widely, mask = hashing.hash_rows_widely, np.array([2**sorted_bits - 1, 2**64 - 1], np.uint64)
    monkeypatch.setattr(hashing, "hash_rows_widely", lambda *given: widely(*given) & mask)
    texts = [None, "", *map(str, np.random.default_rng(0).integers(90, size=300)), "", None]
    expected = [texts.index(text) if text else -1 for text in texts]
    assert links.equal_texts(pa.chunked_array([texts])).tolist() == expected


@pytest.mark.parametrize("seed", range(10))
def test_sets_are_the_components_of_the_graph(seed):
    random, count = np.random.default_rng(seed), 200
    codes = [random.integers(count, size=count, dtype=np.int32) for _ in range(3)]
    codes = [np.where(random.random(count) < 0.3, -1, each) for each in codes]
    linked = sum((each[:, None] == each) & (each >= 0) for each in codes)
    components = connected_components(coo_array(linked))[1].tolist()
    assert links.connect(count, codes).tolist() == list(map(components.index, components))


def test_the_first_by_keys_is_that_of_a_sort():
    random = np.random.default_rng(0)
    codes, low, high = random.integers(30, size=200), *random.integers(-1, 2, size=(2, 200))
    order = sorted(range(200), key=lambda row: (high[row] > 0, low[row]))
    expected = [next(row for row in order if codes[row] == code) for code in codes]
    assert links.first_by(codes, [low, high > 0]).tolist() == expected
