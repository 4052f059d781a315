"""A folder's files as they are sorted in Arrow, against the rules for one name at a time."""

import random

import pytest

from shardmill.errors import DataError
from shardmill.sources import locate
from shardmill.sources.folders import contents
from shardmill.sources.folders.contents import contents_of, is_metadata
from shardmill.sources.locate import ImageNames, is_hidden
from shardmill.wording import composed

FOLDERS = ["", "a/", "a-b/", "train/", "_x/", ".git/", "\xe9/", "e\u0301/", "f/", "\U0001f600/"]
FILES = ["1.jpg", "1.JPG", "\uffee.png", ".1.jpg", "1.jpg\n", "metadata.csv", "a.dcm", "b", "c.txt"]


@pytest.mark.parametrize("has_decoder", [False, True])
def test_every_name_goes_where_the_rules_put_it_in_one_order(has_decoder, monkeypatch):
    monkeypatch.setattr(contents, "_BATCH_FILES", 7)
    folders = [*FOLDERS, *(f"a/{name}/" for name in locate._SYSTEM_FOLDERS)]
    files = [folder + name for folder in folders for name in FILES] + ["caf\udce9.txt"]
    files.sort(key=lambda file: (composed(file), file))
    names, seen = ImageNames(has_decoder=has_decoder), [f for f in files if not is_hidden(f)]
    metadata = list(filter(is_metadata, seen))
    images = [file for file in seen if names.is_image(file) and file not in metadata]
    found = contents_of("/root", random.Random(0).sample(files, len(files)), names)
    assert (found.images.to_pylist(), found.metadata) == (images, metadata)
    assert found.skipped == [file for file in files if file not in images + metadata]


def test_an_image_whose_name_is_not_utf8_is_refused():
    with pytest.raises(DataError, match=r"/root: some file names are not UTF-8: 'caf\\udce9.jpg'"):
        contents_of("/root", ["a.jpg", "caf\udce9.jpg"], ImageNames(has_decoder=False))
