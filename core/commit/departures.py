"""What a commit does about the records that it drops."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from shardmill.format.info import MIXED, DatasetInfo, FileInfo, SplitInfo
from shardmill.format.losses import add_up, count_losses
from shardmill.format.published import Published, UnreadableTableError, joined, read_tables
from shardmill.format.staging import summed_up
from shardmill.images.export import forget_images
from shardmill.splits.known import PLACE_COLUMNS, Moves
from shardmill.storage import paths
from shardmill.write.plan import Plan


def without_shards(dataset: Published, dropped: Collection[str]) -> DatasetInfo:
    """The description with what is summed up by shard made true of the others."""
    info, splits = dataset.info, {}
    names = {each.number: each.name for each in info.classes}
    reencoded, source_sum = info.reencoded, int(info.fingerprints["source"], 16)
    for name, split in info.splits.items():
        going = [shard for shard in split.shards if info.final_name(shard) in dropped]
        tables = read_tables(dataset.folder, [shard.table for shard in going])
        classes = Counter(split.classes)
        for shard, table in zip(going, tables, strict=True):
            sums = summed_up(name, shard, table, {})
            classes -= Counter({names[number]: count for number, count in sums.classes.items()})
            reencoded, source_sum = reencoded - sums.reencoded, source_sum - sums.source_sum
        if shards := [shard for shard in split.shards if info.final_name(shard) not in dropped]:
            records = sum(shard.records for shard in shards)
            splits[name] = SplitInfo(records=records, classes=classes, shards=shards)
    # Their examples and extremes cannot be subtracted.
    left = [shard.table for split in splits.values() for shard in split.shards]
    losses = read_tables(dataset.folder, left if info.conversions else [], ["id", "losses"])
    update = {
        "splits": splits,
        "reencoded": reencoded,
        "conversions": add_up(tally for table in losses for tally in count_losses(table)),
        "fingerprints": {"source": f"{source_sum % 2**64:016x}"},
    }
    return info.model_copy(update=update)


def warn_of_moves(old: Published, tables: Sequence[FileInfo]) -> Iterator[str]:
    """For an overwrite, whose new records tables these are."""
    if (records := _legible(old, PLACE_COLUMNS)) is None:
        return
    moves = Moves.between(records, joined(read_tables(old.folder, tables, PLACE_COLUMNS)))
    if moves.ways:
        yield (
            f"The overwrite moves {moves}, so scores on the old and the new splits cannot be "
            "compared. To move no row, update a dataset with --sync, or build it with "
            "--splits-from."
        )


def forget_exported_images(plan: Plan, old: Published, tables: Sequence[FileInfo]) -> None:
    """Deletes the --export-images files of the rows that are not among these new records."""
    folder, columns = plan.spec.export_images, ["source", "id"]
    # Any other folder holds somebody else's files.
    if not folder or old.info.spec.get("export_images") not in (paths.name(folder), MIXED):
        return
    stale = plan.sync.dataset.departing(columns) if plan.sync else _legible(old, columns)
    living = _by_source(joined(read_tables(old.folder, tables, columns)))
    for source, ids in _by_source(stale).items():
        here = living.get(source, set())
        forget_images(
            "/".join(filter(None, [folder, source])), ids if plan.sync else ids - here, here
        )


def _by_source(records: pa.Table | None) -> dict[str, set[str]]:
    groups = records.group_by("source").aggregate([("id", "list")]).to_pylist() if records else []
    return {each["source"]: set(each["id_list"]) for each in groups}


def _legible(old: Published, columns: Sequence[str]) -> pa.Table | None:
    """None if the damage is what the overwrite is there to mend."""
    try:
        return old.records(columns) if old.info.shards else None
    except UnreadableTableError:
        return None
