"""The graph's stages as plain calls in one thread, for tests that run it thousands of times."""

import dataclasses

from shardmill.commit.compare import skip_known_rows
from shardmill.commit.revise import commit_dataset
from shardmill.format.published import Published
from shardmill.format.workspace import Workspace
from shardmill.model.fetch import load_rows
from shardmill.pipelines.launching import Request, launch
from shardmill.sources.loading import load_source
from shardmill.splits.assign import assign_splits
from shardmill.tfrecord.framing import frame
from shardmill.write.join import join_shard
from shardmill.write.pack import pack_shards
from shardmill.write.pieces import PieceWriter, settle_unit
from shardmill.write.plan import cut_units, plan_shards
from shardmill.write.receipts import load_entries
from shardmill.write.records import decode_sample, resize_sample, serialize_sample
from shardmill.write.rejects import RejectLimit, account_for_rejects
from shardmill.write.resume import open_workspace, resume_unit


class _Sink:
    def write_record(self, file, payload):
        file.write(frame(payload))

    def close(self, file):
        file.close()


class PlainRunner:
    """`commit` is given `commit_dataset`'s arguments."""

    waits = True

    def __init__(self, commit=commit_dataset, outlives_launcher=False):
        self._commit, self.outlives_launcher = commit, outlives_launcher

    def build(self, source, out, spec, *, overwrite=False, append=False, max_rejects=0):
        return launch(Request(source, str(out), spec, overwrite, append, max_rejects), self, None)

    def check(self, source, out, spec):
        pass

    def run(self, job):
        workspace = Workspace(job.out, job.run)
        published = Published.at(job.out) if job.append else None
        manifest = load_source(job.source, job.spec, [job.out], published)
        manifest = skip_known_rows(manifest, published) if published else manifest
        manifest = assign_splits(manifest, job.spec)
        plan = plan_shards(manifest, job.spec)
        units = list(cut_units(manifest, plan))
        plan = dataclasses.replace(plan, unit_keys=frozenset(unit.head.key for unit in units))
        earlier = open_workspace(plan, workspace)
        receipts = [_write(unit, earlier, job.spec, workspace) for unit in units]
        entries = (load_entries(receipt, workspace) for receipt in receipts)
        account_for_rejects(plan, entries, RejectLimit.parse(job.max_rejects), workspace)
        shards = [join_shard(each, workspace) for each in pack_shards(plan, receipts, workspace)]
        self._commit(plan, shards, workspace, job.replaces)


def _write(unit, earlier, spec, workspace):
    left, receipts = resume_unit(unit, earlier.get(unit.head.key, ()), workspace)
    if left:
        writer = PieceWriter(workspace, _Sink())
        for sample in load_rows(left.rows.to_pylist(), left.blobs, left.slots()):
            sample = resize_sample(decode_sample(sample, spec, False), spec)
            receipts += writer.write(serialize_sample(sample, spec))
        receipts += writer.close()
    return settle_unit(receipts, workspace, _Sink())
