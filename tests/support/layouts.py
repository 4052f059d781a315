"""One small dataset of each kind of record, for the tests of every reader."""

import numpy as np

from support.builds import build
from support.photos import class_folders, manifest, write_image

DTYPES = ("bool", "uint8", "int16", "uint16", "int64", "uint64", "float16", "float64", "complex64")


def classes(folder, **keys):
    build(class_folders(folder / "photos", 12), folder / "out", **keys)
    return folder / "out"


def labelled(folder, labels, header="image,label", **keys):
    rows = [(f"{at}.png", label) for at, label in enumerate(labels)]
    build(manifest(folder / "list.csv", header, rows), folder / "out", **keys)
    return folder / "out"


def arrays(folder, dtypes=DTYPES, **keys):
    numbers = np.random.default_rng(0).integers(0, 100, (7, 2, 3))
    named = {dtype: numbers.astype(dtype) for dtype in dtypes}
    build(named | {"out_score": np.arange(7.0)}, folder / "out", **{"gzip": False} | keys)
    return folder / "out"


def _masks(folder):
    for at in range(3):
        write_image(folder / f"m{at}.png", np.tril(np.full((30, 40), at + 1, np.uint8)))
    return labelled(folder, ["m0.png", "m1.png", "m2.png"], "image,mask", mask_column="mask")


def _attributes(folder):
    features = {
        "sizes": {"type": "pyramid", "levels": {"a/16": {"size": 16, "format": "png"}}},
        "flags": {"type": "attributes"},
    }
    cells = ["1,-1", "-1,-1", "1,1"]
    return labelled(folder, cells, "image,hat,smile", label_type="none", features=features)


def _pixels(store):
    features = {"pixels": {"type": "pixels", "store": store}, "a/label": {"type": "label"}}
    return lambda folder: labelled(folder, "abab", resize="8x6", features=features)


# All are lossless, so that different decoders agree to the last bit.
LAYOUTS = {
    "columns": lambda folder: labelled(
        folder, ["a,1,0.5,é", "b,2,1.5,", "a,3,2,z"], "image,label,n,x,note", columns="all"
    ),
    "grey": lambda folder: labelled(folder, "abc", channels=1, resize=9, format="png"),
    "multi-hot": lambda folder: labelled(folder, ["a b", "b", "a c"], label_type="multi"),
    "float": lambda folder: labelled(folder, [0.5, 1.5, -2], label_type="float"),
    "masks": _masks,
    "attributes": _attributes,
    "pixels": _pixels("bytes"),
    "integer pixels": _pixels("int64"),
    "arrays": arrays,
    "16 bits": lambda folder: labelled(folder, "abc", depth=16, range="0,255", channels=4),
    "floats": lambda folder: labelled(folder, "abc", depth="float", resize="8x6"),
}


def assert_same(ours, theirs):
    """Compares two lists of records. Text may be str on one side and bytes on the other."""
    assert len(ours) == len(theirs) > 0
    for mine, other in zip(ours, theirs, strict=True):
        if isinstance(mine, dict):
            assert mine.keys() == other.keys()
            assert_same([mine[key] for key in mine], [other[key] for key in mine])
        elif isinstance(mine, tuple):
            assert_same(mine, other)
        elif isinstance(mine, str | bytes):
            assert (mine.encode() if isinstance(mine, str) else mine) == other
        else:
            np.testing.assert_array_equal(mine, other, strict=True)
