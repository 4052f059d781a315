"""Each release's examples, as they were, print what they printed then."""

import pytest
from compatibility import example_runs
from compatibility.recordings import RELEASES, recorded


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        pytest.param(RELEASES / release / "examples" / name, lines, id=f"{release}-{name}")
        for release, name, lines in recorded("examples")
    ],
)
def test_an_example_runs_as_it_did(example, printed, tmp_path):
    assert example_runs.run(example, tmp_path) == printed
