"""Gets many objects' facts from a bucket's listings, and lists a large tree in several ranges."""

import bisect
import contextlib
import itertools
import pickle
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple, Protocol

from zlib_ng import zlib_ng

from shardmill.storage import paths
from shardmill.storage.pacing import map_ahead
from shardmill.storage.protocol import Stat
from shardmill.storage.store import Key, Page

# A page is billed as a dozen HEADs, and takes the client as long as two dozen.
_WORTH_A_PAGE = 25
# Parsing a page takes a good part of the wait for it, so more would gain nothing.
_RANGES = 8
# A cut costs a request or two, so a range is cut only if it has lasted for this many pages.
_PAGES_A_CUT = 4


class GetPage(Protocol):
    def __call__(
        self, prefix: Key, token: str | None, *, deep: bool = True, after: str = ""
    ) -> Page: ...


class _KeptPage(NamedTuple):
    """It is packed, since there may be a hundred thousand."""

    first: Key
    last: Key
    packed: bytes

    @classmethod
    def of(cls, prefix: Key, page: Page) -> "_KeptPage":
        first, last = (prefix._replace(name=end(page.names)) for end in (min, max))
        facts = dict(zip(page.names, map(tuple, page.stats), strict=True))
        return cls(first, last, zlib_ng.compress(pickle.dumps(facts), 1))

    def stats_of(self, keys: Sequence[Key]) -> dict[Key, Stat]:
        own = keys[bisect.bisect_left(keys, self.first) : bisect.bisect_right(keys, self.last)]
        facts = pickle.loads(zlib_ng.decompress(self.packed)) if own else {}
        return {key: Stat(*facts[key.name]) for key in own if key.name in facts}


_kept: ContextVar[list[_KeptPage] | None] = ContextVar("kept", default=None)


@contextlib.contextmanager
def keeping_listings() -> Iterator[None]:
    """Within the block, `listed_stats` does not list again what `names_below` has listed."""
    token = _kept.set([])
    try:
        yield
    finally:
        _kept.reset(token)


def listed_stats(keys: Sequence[Key], get_page: GetPage) -> dict[Key, Stat]:
    """Takes rising keys of one bucket, and leaves out those that are not worth a listing."""
    found: dict[Key, Stat] = {}
    for page in _kept.get() or ():
        found |= page.stats_of(keys)
    return found | dict(_from_pages([key for key in keys if key not in found], get_page))


def _from_pages(keys: Sequence[Key], get_page: GetPage) -> Iterator[tuple[Key, Stat]]:
    """Each page starts at the next key, so a gap costs nothing.

    Where pages hold few of the keys, ever more are passed over before another page is tried.
    """
    names = [key.name for key in keys]
    at = passed = 0
    while len(names) - at >= _WORTH_A_PAGE:
        prefix = keys[at]._replace(name=paths.shared_folder(names[at], names[-1]))
        try:
            page = get_page(prefix, None, after=_just_before(names[at]))
        except OSError:
            # To list is a permission of its own, and not every bucket can start at a given name.
            return
        listed = dict(zip(page.names, page.stats, strict=True))
        end = bisect.bisect_right(names, max(listed, default=""), at) if page.token else len(names)
        yield from ((key, listed[key.name]) for key in keys[at:end] if key.name in listed)
        passed = 0 if end - at >= _WORTH_A_PAGE else max(2 * passed, 10 * _WORTH_A_PAGE)
        at = end + passed


class _Range(NamedTuple):
    """The names above `after` and up to `until`, of which those before `token` have been seen."""

    after: str = ""
    until: str | None = None
    token: str | None = None
    may_be_cut: bool = True

    def __contains__(self, name: object) -> bool:
        assert isinstance(name, str)
        return self.after < name and (self.until is None or name <= self.until)


def names_below(prefix: Key, get_page: GetPage) -> Iterator[str]:
    """The ranges advance in step, so neither the order nor the first error depends on timing."""

    def next_page(part: _Range) -> Page:
        page = get_page(prefix, part.token, after=part.after)
        if page.names and (kept := _kept.get()) is not None:
            kept.append(_KeptPage.of(prefix, page))
        return page

    ranges = [_Range()]
    for count in itertools.count(1):
        unfinished = []
        for part, page in zip(ranges, map_ahead(next_page, ranges, len(ranges)), strict=True):
            yield from filter(part.__contains__, page.names)
            is_past = part.until is not None and max(page.names, default="") >= part.until
            if page.token and not is_past:
                unfinished.append((part._replace(token=page.token), page.names))
        if not unfinished:
            return
        parts = 1 if count % _PAGES_A_CUT else _RANGES // len(unfinished)
        ranges = [each for last in unfinished for each in _cut(*last, parts, prefix, get_page)]


def _cut(part: _Range, seen: list[str], parts: int, prefix: Key, get_page: GetPage) -> list[_Range]:
    """Cuts what is left of a range at folders, as high up as there are any. `seen` is a page."""
    if parts < 2 or not (part.may_be_cut and seen):
        return [part]
    last, left = seen[-1], part._replace(after=max(part.after, seen[-1]))
    slashes = (at for at in range(len(prefix.name), len(last)) if last[at] == "/")
    levels = [prefix.name, *(last[: at + 1] for at in slashes)]
    # Directory buckets list in no order, and so have no ranges.
    for level in levels if seen == sorted(seen) else ():
        try:
            listed = get_page(prefix._replace(name=level), None, deep=False, after=last).folders
        except OSError:
            break
        if listed != sorted(listed):
            break
        folders = [name for name in listed if name in left and name != part.until]
        a_page = {name[len(level) :].partition("/")[0] for name in seen if name.startswith(level)}
        step = max(1, _PAGES_A_CUT * (len(a_page) - 1), -(-(len(folders) + 1) // parts))
        if cuts := folders[step - 1 :: step]:
            later = map(_Range, cuts, [*cuts[1:], part.until])
            return [part._replace(until=cuts[0]), *later]
    return [part._replace(may_be_cut=False)]


def _just_before(name: str) -> str:
    """Hardly any name lies between the two."""
    return name[:-1] + (chr(ord(name[-1]) - 1) + "~" if "0" <= name[-1:] <= "~" else "")
