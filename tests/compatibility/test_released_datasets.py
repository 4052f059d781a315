"""The same command on the same input gives the dataset that each release gave."""

import warnings

import numpy as np
import pytest
from compatibility import datasets
from compatibility.recordings import departures, recorded

# How far another version of a codec may move the mean colour of a quarter of an image.
TOLERANCE = 3


def levels(colours):
    return np.frombuffer(bytes.fromhex("".join(colours)), np.uint8).astype(int)


@pytest.mark.parametrize(
    ("case", "then"),
    [
        pytest.param(case, facts, id=f"{release}-{case}")
        for release, case, facts in recorded("datasets")
    ],
)
def test_a_dataset_is_as_the_release_built_it(case, then, tmp_path):
    now = datasets.describe(case, tmp_path)
    changes = departures(then["content"], now["content"])
    codecs = datasets.installed(then["codecs"])
    if codecs == then["codecs"]:
        changes += departures(then["bytes"], now["bytes"])
    else:
        warnings.warn(
            f"Compared decoded records and not bytes: the release had {then['codecs']}, "
            f"and this is {codecs}.",
            stacklevel=1,
        )
    assert not changes, "\n".join(changes)
    for key, colours in then["colours"].items():
        np.testing.assert_allclose(levels(now["colours"][key]), levels(colours), atol=TOLERANCE)
