"""Imports run one way: launch -> pipelines -> transforms -> core."""

import ast
import subprocess
import sys

import pytest

from support.public_data import ROOT

FORBIDDEN = {
    "core": ("apache_beam", "shardmill.transforms", "shardmill.pipelines", "shardmill.launch"),
    "transforms": ("tensorflow", "shardmill.pipelines", "shardmill.launch"),
    "pipelines": ("tensorflow", "shardmill.launch"),
    "launch": ("tensorflow",),
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_a_layer_imports_only_those_below_it(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    found = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in files
        for name in imported_names(path)
        if f"{name}.".startswith(tuple(f"{each}." for each in FORBIDDEN[folder]))
    ]
    assert found == []


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import shardmill", "apache_beam tensorflow numpy pydantic"),
        (
            "from shardmill.launch import cli; cli.make_parser()",
            "apache_beam tensorflow pyarrow cv2",
        ),
        ("from shardmill import RotatingWriter, write_arrays", "apache_beam tensorflow"),
        ("import shardmill.transforms", "tensorflow"),
    ],
)
def test_slow_libraries_are_imported_only_when_needed(code, absent):
    command = [sys.executable, "-P", "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert set(loaded) & set(absent.split()) == set()
