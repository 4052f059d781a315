"""A test that lacks its public data skips, except in a CI that was given the data."""

import pytest

from support import public_data


@pytest.mark.parametrize(
    ("variables", "folder", "outcome"),
    [
        ([], "", pytest.skip),
        (["SHARDMILL_TEST_DATA"], "nowhere", pytest.skip),
        (["CI"], "nowhere", pytest.skip),
        (["CI"], "", pytest.fail),
        (["CI", "SHARDMILL_TEST_DATA"], "nowhere", pytest.fail),
    ],
)
def test_absent_data(variables, folder, outcome, tmp_path, monkeypatch):
    for name in ("CI", "SHARDMILL_TEST_DATA"):
        monkeypatch.delenv(name, raising=False)
    for name in variables:
        monkeypatch.setenv(name, "set")
    monkeypatch.setattr(public_data, "DATA", tmp_path / folder)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as caught:
        public_data.public_data("flowers")
    assert caught.type is outcome.Exception
