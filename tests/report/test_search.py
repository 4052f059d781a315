import io

import numpy as np
from PIL import Image
from scipy.sparse.csgraph import connected_components

from shardmill.images import likeness
from shardmill.images.likeness import group_alike, look_alike, look_of
from shardmill.report.copies import Copy, CopySet
from shardmill.report.survey import Entry

from support.photos import draw
from support.public_data import public_data


def looks(images):
    return np.stack([look_of(np.asarray(image)) for image in images])


def degraded(image):
    file = io.BytesIO()
    image.resize((image.width // 2, image.height // 2)).save(file, "jpeg", quality=60)
    return Image.open(file)


def test_photos_meet_their_copies_and_nothing_else():
    paths = sorted(public_data("flowers").glob("daisy/*.jpg"))[:60]
    photos = [Image.open(path) for path in paths]
    leaders = group_alike(looks([*photos, *map(degraded, photos)]))
    assert leaders.tolist() == [*range(60)] * 2


def test_the_index_finds_what_comparing_all_pairs_does():
    images = [Image.fromarray(draw(seed, 80, 64)) for seed in range(80)]
    images += [degraded(each) for each in images[:40]] + [each.reduce(2) for each in images[20:60]]
    every = looks(images)[np.random.default_rng(0).permutation(160)]
    matches = [look_alike(every, np.repeat(one, len(every))) for one in every]
    count, components = connected_components(np.array(matches))
    assert count == 80
    firsts = np.unique(components, return_index=True)[1]
    np.testing.assert_array_equal(group_alike(every), firsts[components])


def test_plain_images_match_nothing():
    plain = [np.full((9, 9, 3), level, np.uint8) for level in (0, 0, 1, 255)]
    assert group_alike(looks(plain)).tolist() == [0, 1, 2, 3]


def test_a_shared_backdrop_or_design_is_not_enough():
    backdrop = draw(1, 128, 128)
    marked = backdrop.copy()
    marked[48:64, 48:64] ^= 128
    design = np.zeros((2, 64, 64, 3), np.uint8)
    design[0, 16:48, 16:48, 0] = design[1, 16:48, 16:48, 1] = 255
    assert group_alike(looks([backdrop, marked, *design])).tolist() == [0, 1, 2, 3]


def test_comparisons_grow_in_line_with_images_that_all_hash_alike(monkeypatch):
    compared = []

    def never_alike(first, second):
        compared.append(len(first))
        return np.zeros(len(first), bool)

    monkeypatch.setattr(likeness, "look_alike", never_alike)
    totals = []
    for count in (500, 2000):
        compared.clear()
        group_alike(np.repeat(looks([draw(0)]), count))
        totals.append(sum(compared))
    assert 3.9 < totals[1] / totals[0] < 4.1


def test_a_crowd_of_copies_is_one_set():
    assert not group_alike(np.repeat(looks([draw(0)]), 5000)).any()


def test_the_copies_shown_are_the_ones_that_differ():
    entries = [Entry("", "cat", "train")] * 9 + [Entry("", "dog", "train"), Entry("", "cat", "val")]
    copies = CopySet([Copy(at, at, entry) for at, entry in enumerate(entries)])
    assert [copy.position for copy in copies.most_telling(3)] == [0, 10, 9]
