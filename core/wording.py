"""Numbers and users' text, as messages show them."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def counted(number: int, noun: str, plural: str = "") -> str:
    """Gives "1 row" or "2,000 rows"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def byte_size(size: float) -> str:
    """Gives a size in decimal units, such as "1.5 MB"."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def printable(text: str) -> str:
    """Escapes every character that could steer a terminal. Line feeds stay."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def composed(text: str) -> str:
    """Gives accents one spelling: macOS stores them apart from their letters."""
    return unicodedata.normalize("NFC", text)


def folded(name: str) -> str:
    """Gives "Patient ID", "patient_id" and "PatientId" one spelling."""
    return re.sub(r"[\s_-]+", "", composed(name).casefold())


def words_of(name: str) -> list[str]:
    """Takes "isTrain", "IS_TRAIN" or "box_x1" apart, in lower case."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W0-9_a-zA-Z]+", name)
    return [word.casefold() for word in words]


def quoted(values: Sequence[str], limit: int = 5) -> str:
    """Lists users' values for a message."""
    return first_few([excerpt(value) for value in values], limit)


def flag_with(flag: str, value: str) -> str:
    """Gives an option as it has to be typed."""
    return f"{flag} {shlex.quote(value)}"


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 200 else text[:200] + "...")


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """Lists up to `limit` items and counts the rest."""
    listed = list(items)
    shown = ", ".join(str(item) for item in listed[:limit])
    return f"{shown} and {len(listed) - limit:,} more" if len(listed) > limit else shown
