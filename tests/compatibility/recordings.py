"""What each release was seen to do, and how today's code is held to it."""

import json
from pathlib import Path

INPUTS = Path(__file__).parent / "inputs"
RELEASES = Path(__file__).parent / "releases"


def recorded(name):
    """Yields (release, subject, facts) from every release's file of that name."""
    files = sorted(RELEASES.glob(f"*/{name}.json"))
    assert files, f"no release has a {name}.json"
    for file in files:
        for subject, facts in json.loads(file.read_text()).items():
            yield file.parent.name, subject, facts


def departures(then, now, place=""):
    """Lists what is gone or changed. A dict may gain keys; everything else must be equal."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [
            line
            for key, value in then.items()
            for line in (
                departures(value, now[key], f"{place}/{key}")
                if key in now
                else [f"{place}/{key} is gone"]
            )
        ]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return departures(dict(enumerate(then)), dict(enumerate(now)), place)
    return [] if then == now else [f"{place} was {then!r} and is {now!r}"]


def present(names):
    """Names in the form that may grow but not shrink."""
    return dict.fromkeys(sorted(map(str, names)), True)
