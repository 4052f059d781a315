"""Whatever a release let a program name, pass or read is still there. Additions pass."""

import pytest
from compatibility import interface, objects
from compatibility.recordings import departures, recorded


def assert_kept(name, now):
    lost = [
        line
        for release, subject, facts in recorded(name)
        for line in departures({subject: facts}, now, release)
    ]
    assert not lost, "\n".join(lost)


def keys_in(facts):
    if not isinstance(facts, dict):
        return set()
    return set(facts).union(*map(keys_in, facts.values()))


def test_names_arguments_flags_and_spec_keys_are_kept():
    assert_kept("interface", interface.describe())


def test_results_and_elements_keep_their_attributes(tmp_path):
    names = set().union(*(keys_in(facts) for _, _, facts in recorded("objects")))
    assert_kept("objects", objects.describe(tmp_path, sorted(names)))


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ({"f": {"a": 1, "b": [2], "new": 3}, "g": {}}, []),
        ({}, ["/f is gone"]),
        ({"f": {"b": [2]}}, ["/f/a is gone"]),
        ({"f": {"a": 1, "b": [3]}}, ["/f/b/0 was 2 and is 3"]),
        ({"f": {"a": 1, "b": [2, 3]}}, ["/f/b was [2] and is [2, 3]"]),
    ],
)
def test_only_new_keys_are_no_departure(now, expected):
    assert departures({"f": {"a": 1, "b": [2]}}, now) == expected
