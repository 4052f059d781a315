"""Holds TensorFlow's own reader to the shards that a dataset on disk had at one moment.

A file is replaced only after dataset.json has stopped listing it, and an open file keeps its
content. So dataset.json is checked before a shard is opened, and again before its first record
is passed on. Graph operations do all of it, since a Python callback could not be serialized.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeAlias, cast

import tensorflow as tf

from shardmill.format import names
from shardmill.format.published import Published
from shardmill.storage import storage_for

Dataset: TypeAlias = tf.data.Dataset

# These hold the generation, so a large dataset.json need not be read whole to notice a commit.
_HEAD_LINES = 8
# A folder that was deleted and built anew may have the same head. So the whole is read as well,
# as often as this allowance for each shard permits.
_BYTES_A_SHARD = 1 << 17
# Leaves of dataset.json the word "shards" for each split, followed by its shards' checksums.
_ALL_BUT_CHECKSUMS = r'"table":\s*\{[^}]*\}|"(shards)":\s*\[|"crc32":\s*"(\w+)"|[^"]+|"'


class Sighting(NamedTuple):
    """A dataset.json that was found to list the shards.

    Attributes:
        path: travels with the rest, since TensorFlow would read a constant path only once.
        build: the generation of the last full build, which an append leaves as it is.
    """

    path: tf.Tensor
    head: tf.Tensor
    digest: tf.Tensor
    build: tf.Tensor
    has_staged_files: tf.Tensor


class Turn(NamedTuple):
    """A shard's turn to be read. `is_thorough` if all of dataset.json is looked at for it."""

    seen: Sighting
    is_thorough: tf.Tensor


class Guard:
    def __init__(self, dataset: Published, splits: Sequence[str], overwritten: str) -> None:
        self._folder, self._path = dataset.folder, dataset.path(names.INFO)
        self._overwritten = overwritten
        self._checksums = [
            "".join(shard.crc32 for shard in dataset.info.splits[name].shards) for name in splits
        ]
        found = storage_for(self._path).stat(self._path)
        self._thorough_every = math.ceil(found.size / _BYTES_A_SHARD) if found else 1

    def in_turns(self, stretches: Dataset) -> Dataset:
        """Pairs each element with a `Turn`, for as long as the dataset lists the shards."""

        def with_head(number: tf.Tensor, stretch: object) -> Dataset:
            rest = Dataset.from_tensors((tf.equal(number % self._thorough_every, 0), stretch))
            return Dataset.zip(self._head(), rest)

        def step(seen: Sighting, element: tuple[tf.Tensor, tuple[tf.Tensor, object]]) -> object:
            head, (is_thorough, stretch) = element
            seen = self._look(Turn(seen, is_thorough), head)
            return seen, (stretch, Turn(seen, is_thorough))

        never = tf.constant(-1, tf.int64)
        unseen = Sighting(
            tf.constant(self._path), tf.constant(""), never, never, tf.constant(False)
        )
        return stretches.enumerate().flat_map(with_head).scan(unseen, step)

    def checked(self, records: Dataset, turn: Turn) -> Dataset:
        """Fails before the first of a file's records, if there has been an overwrite by then."""
        # A zip asks its inputs in order, so the file is open when the check is made.
        passes = self._check(turn).concatenate(Dataset.range(2**62))
        return Dataset.zip(records, passes).map(lambda record, _: record)

    def explained(self, records: Dataset, count: tf.Tensor, turn: Turn) -> Dataset:
        """Takes `count` records. If there are fewer, fails with the overwrite that is to blame."""
        nothing = self._check(turn).skip(1).map(tf.strings.as_string)
        return records.concatenate(nothing).take(count)

    def followed(
        self,
        read: Callable[[tf.Tensor], Dataset],
        count: tf.Tensor,
        staged: tf.Tensor,
        final: tf.Tensor,
        turn: Turn,
    ) -> Dataset:
        """Reads a file that a commit moves from `staged` to `final`, whenever that happens."""

        def is_staged(path: tf.Tensor) -> tf.Tensor:
            name = tf.strings.substr(staged, len(self._folder.rstrip("/").encode()) + 1, -1)
            return tf.cond(
                turn.seen.has_staged_files,
                lambda: _holds(tf.io.read_file(path), tf.strings.join(['"', name, '"'])),
                lambda: False,
            )

        def where_it_lies(path: tf.Tensor) -> Dataset:
            return self.checked(read(tf.where(is_staged(path), staged, final)), turn).enumerate()

        def keep_next(wanted: tf.Tensor, element: tuple[tf.Tensor, tf.Tensor]) -> object:
            is_next = tf.equal(element[0], wanted)
            return wanted + tf.cast(is_next, tf.int64), (is_next, element[1])

        # An error here is not lost: the second reading takes over, and meets it if it lasts.
        info = Dataset.from_tensors(turn.seen.path)
        numbers = info.filter(is_staged).flat_map(lambda _: Dataset.range(count))
        first = Dataset.zip(read(staged), numbers).ignore_errors().map(lambda r, n: (n, r))
        both = self.checked(first, turn).concatenate(info.flat_map(where_it_lies))
        marked = both.scan(tf.constant(0, tf.int64), keep_next)
        return marked.filter(lambda is_next, _: is_next).map(lambda _, record: record)

    def _head(self) -> Dataset:
        if self._thorough_every == 1:
            return Dataset.from_tensors([""])
        lines = tf.data.TextLineDataset(self._path, buffer_size=1024)
        return lines.take(_HEAD_LINES).batch(_HEAD_LINES)

    def _check(self, turn: Turn) -> Dataset:
        def check(head: tf.Tensor) -> tf.Tensor:
            # The shards may be listed again, by an overwrite that undid another.
            with self._requiring(tf.equal(self._look(turn, head).build, turn.seen.build)):
                return tf.identity(turn.seen.build)

        return self._head().map(check)

    def _look(self, turn: Turn, lines: tf.Tensor) -> Sighting:
        seen, head = turn.seen, tf.strings.reduce_join(lines)

        def reread() -> Sighting:
            text = tf.io.read_file(seen.path)
            digest = tf.strings.to_hash_bucket_fast(text, 2**63 - 1)
            now = seen._replace(head=head, digest=digest)
            is_known = tf.equal(digest, seen.digest)
            return _either(is_known, lambda: now, lambda: self._examine(text, now))

        return _either(turn.is_thorough | tf.not_equal(head, seen.head), reread, lambda: seen)

    def _examine(self, text: tf.Tensor, seen: Sighting) -> Sighting:
        checksums = tf.strings.regex_replace(text, _ALL_BUT_CHECKSUMS, r"\1\2")
        splits = _split(checksums, "shards")
        # An append adds shards after a split's last.
        listed = [
            tf.reduce_any(tf.equal(tf.strings.substr(splits, 0, len(ours)), ours))
            for ours in self._checksums
        ]
        with self._requiring(tf.reduce_all(listed)):
            return seen._replace(
                build=_number(text, "generation") - _number(text, "appends"),
                has_staged_files=_holds(text, '"pending_renames"'),
            )

    def _requiring(self, condition: tf.Tensor) -> AbstractContextManager[None]:
        check = tf.Assert(condition, [self._overwritten])
        return cast(AbstractContextManager[None], tf.control_dependencies([check]))


def _either(
    condition: tf.Tensor, then: Callable[[], Sighting], otherwise: Callable[[], Sighting]
) -> Sighting:
    return cast(Sighting, tf.cond(condition, then, otherwise))


def _split(text: tf.Tensor, separator: tf.Tensor | str, most: int = -1) -> tf.Tensor:
    # tf.strings.split builds a ragged tensor, which is slow to trace.
    return tf.raw_ops.StringSplitV2(input=[text], sep=separator, maxsplit=most).values


def _holds(text: tf.Tensor, part: tf.Tensor | str) -> tf.Tensor:
    return tf.size(_split(text, part, 1)) > 1


def _number(text: tf.Tensor, key: str) -> tf.Tensor:
    """A top-level key's value, or 0. Its indent tells it from a class or a feature of that name."""
    rest = _split(text, f'\n "{key}": ', 1)[1:]
    digits = tf.strings.regex_replace(tf.strings.substr(rest, 0, 18), r"(?s)\D.*", "")
    return tf.reduce_sum(tf.strings.to_number(digits, tf.int64))
