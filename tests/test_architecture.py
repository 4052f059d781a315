"""What is imported when. `make layers` checks what may import what."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import shardmill", "apache_beam tensorflow numpy pydantic"),
        # At a limit on memory, these end the process unless `prepare_for` has loaded them.
        (
            "from shardmill.launch import cli; cli.make_parser()",
            "apache_beam tensorflow numpy pyarrow cv2 shtab",
        ),
        ("from shardmill import RotatingWriter, write_arrays", "apache_beam tensorflow"),
        ("import shardmill.transforms", "tensorflow"),
    ],
)
def test_slow_libraries_are_imported_only_when_needed(code, absent):
    command = [sys.executable, "-P", "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert set(loaded) & set(absent.split()) == set()
