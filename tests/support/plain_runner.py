"""The graph's stages as plain calls in one thread, for tests that run it thousands of times."""

import dataclasses

from shardmill import Spec
from shardmill.commit import revise
from shardmill.commit.decide import plan_records, start_job
from shardmill.commit.job import Job
from shardmill.commit.publish import refuse_taken_names
from shardmill.model.fetch import load_rows, unpack
from shardmill.pipelines.launching import launch
from shardmill.preview import placed
from shardmill.sources.manifest import Manifest
from shardmill.tfrecord.framing import frame
from shardmill.write.join import join_shard
from shardmill.write.naming import name_files
from shardmill.write.pack import pack_shards
from shardmill.write.pieces import PieceWriter, settle_unit
from shardmill.write.plan import cut_units
from shardmill.write.receipts import load_entries
from shardmill.write.records import decode_sample, resize_sample, serialize_sample
from shardmill.write.regroup import regroup
from shardmill.write.rejects import RejectLimit, account_for_rejects
from shardmill.write.resume import open_workspace, resume_unit
from shardmill.write.splice import splice


class _Sink:
    def write_record(self, file, payload):
        file.write(frame(payload))

    def close(self, file):
        file.close()


class PlainRunner:
    """`commit` is given `revise.commit`'s arguments."""

    waits = True

    def __init__(self, commit=revise.commit, outlives_launcher=False):
        self._commit, self.outlives_launcher = commit, outlives_launcher

    def build(self, source, out, spec, **rules):
        return launch(Job(source, str(out), spec or Spec(), **rules), self, None)

    def check(self, job):
        pass

    def run(self, job):
        workspace = job.workspace
        if not isinstance(manifest := start_job(job), Manifest):
            return
        manifest = placed(unpack(manifest, workspace.arrays), job.spec, job.functions)
        plan = plan_records(manifest, job.spec, None)
        units = cut_units(manifest, plan, workspace.rows)
        plan = dataclasses.replace(plan, unit_keys=frozenset(unit.head.key for unit in units))
        refuse_taken_names(plan, workspace)
        earlier = open_workspace(plan, workspace)
        receipts = [_write(unit, earlier, job.spec.image_settings, workspace) for unit in units]
        entries = (load_entries(receipt, workspace) for receipt in receipts)
        account_for_rejects(plan, entries, RejectLimit.parse(job.max_rejects), workspace)
        shards = [join_shard(each, workspace) for each in pack_shards(plan, receipts, workspace)]
        plan, drafts, made = regroup(plan, shards, workspace)
        made += [each for draft in drafts for each in splice(draft, workspace)]
        plan, shards = name_files(plan, made, workspace)
        self._commit(revise.Revision.of(plan, shards), workspace)


def _write(unit, earlier, options, workspace):
    left, receipts = resume_unit(unit, earlier.get(unit.head.key, ()), workspace)
    if left:
        writer = PieceWriter(workspace, _Sink())
        for sample in load_rows(left.rows.to_pylist(), left.blobs, left.slots()):
            sample = resize_sample(decode_sample(sample, options, False), options)
            receipts += writer.write(serialize_sample(sample, options))
        receipts += writer.close()
    return settle_unit(receipts, workspace, _Sink())
