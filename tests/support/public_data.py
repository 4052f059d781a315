"""Public photos and format samples, read in place. Tests skip where they are absent."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("SHARDMILL_TEST_DATA", ROOT.parent / "shared" / "data"))


def public_data(name):
    if not (DATA / name).exists():
        # A CI that was given the data must not pass by skipping the tests that need it.
        is_required = os.environ.get("CI") and (
            DATA.exists() or "SHARDMILL_TEST_DATA" in os.environ
        )
        give_up = pytest.fail if is_required else pytest.skip
        give_up(f"the public test data {name!r} is absent; set SHARDMILL_TEST_DATA")
    return DATA / name
