"""Learns what is in the files that Beam's own sharding wrote."""

from collections import defaultdict
from collections.abc import Iterable

import pyarrow as pa

from shardmill import hashing
from shardmill.errors import DataError
from shardmill.format.entries import Entry, entry_of, entry_schema
from shardmill.format.published import size_and_crc
from shardmill.format.staging import StagedShard, stage_shard
from shardmill.format.workspace import Workspace
from shardmill.model.columns import LabelKind
from shardmill.model.rows import Rows, fetch_rows, store_rows
from shardmill.model.samples import Record
from shardmill.storage import disk
from shardmill.tfrecord.framing import read_file
from shardmill.write.pack import name_shards
from shardmill.write.plan import Plan
from shardmill.write.rejects import RejectLimit, account_for_rejects

_PAYLOAD = "payload_digest"


def entry_with_digest(record: Record) -> Entry:
    return entry_of(record) | {_PAYLOAD: hashing.digest(record.payload or b"")}


def store_entries(entries: list[Entry], label_type: LabelKind, workspace: Workspace) -> Rows:
    schema = entry_schema(label_type).append(pa.field(_PAYLOAD, pa.string()))
    return store_rows([pa.Table.from_pylist(entries, schema)], workspace.rows)[0]


def read_back(
    plan: Plan,
    entries: Iterable[Rows],
    folder: str,
    limit: RejectLimit,
    workspace: Workspace,
) -> list[StagedShard]:
    """Pairs each record in `folder`/SPLIT with its entry, by the digest of its payload."""
    schema = entry_schema(plan.label_type)
    unclaimed: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    rejects: list[Entry] = []
    for entry in (entry for rows in entries for entry in fetch_rows(rows).to_pylist()):
        (rejects if entry["reason"] else unclaimed[entry["split"], entry[_PAYLOAD]]).append(entry)
    account_for_rejects(plan, [pa.Table.from_pylist(rejects, schema)], limit, workspace)

    contents: dict[str, dict[str, list[Entry]]] = {split: {} for split in plan.splits}
    for split, files in contents.items():
        for name in sorted(workspace.storage.children(workspace.path(f"{folder}/{split}"))):
            staged = f"{folder}/{split}/{name}"
            payloads = read_file(workspace.path(staged), plan.spec.gzip, workspace.storage.open)
            claims = [unclaimed[split, hashing.digest(payload)] for payload in payloads]
            try:
                files[staged] = [claim.pop() for claim in claims]
            except IndexError:
                raise DataError(f"Beam wrote a record twice in {staged}. Run again.") from None
            if not claims:  # Beam pads its count with empty files
                del files[staged]

    counts = {split: [len(each) for each in files.values()] for split, files in contents.items()}
    listed = [pair for files in contents.values() for pair in files.items()]
    shards = []
    for shard_name, (staged, found) in zip(name_shards(plan, counts), listed, strict=True):
        if workspace.storage.keeps_partial_files:  # Beam does not flush its files
            disk.sync(workspace.path(staged))
        size, crc = size_and_crc(workspace.path(staged))
        table = pa.Table.from_pylist(found, schema)
        shards.append(stage_shard(shard_name, staged, size, crc, table, workspace))
    return shards
