"""The public stage transforms, chained as a user would."""

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from shardmill import transforms

from support.builds import IN_PROCESS


def run_stages(source, out, spec, *, arrays=False, max_rejects=0, watch=None):
    """`watch` is called with the name and the output of each stage while the graph is made."""

    def seen(name, elements):
        if watch:
            watch(name, elements)
        return elements

    with beam.Pipeline(options=PipelineOptions(IN_PROCESS)) as pipeline:
        manifest = seen("ReadManifest", pipeline | transforms.ReadManifest(source, spec))
        if arrays:
            manifest = seen("UnpackArrays", manifest | transforms.UnpackArrays(out))
        manifest = seen("FindDuplicates", manifest | transforms.FindDuplicates(spec))
        manifest = seen("AssignSplits", manifest | transforms.AssignSplits(spec))
        plan, units = manifest | transforms.PlanShards(spec)
        seen("PlanShards plan", plan)
        units, done = seen("PlanShards unit", units) | transforms.ResumeUnits(out, plan)
        seen("ResumeUnits unit", units)
        seen("ResumeUnits receipt", done)
        if arrays:
            samples = seen("ReadArrays", units | transforms.ReadArrays())
        else:
            samples = seen("ReadImages", units | transforms.ReadImages())
            samples = seen("DecodeImages", samples | transforms.DecodeImages(spec))
            samples = seen("ResizeImages", samples | transforms.ResizeImages(spec))
        records = seen("SerializeExamples", samples | transforms.SerializeExamples(spec))
        writer = transforms.WriteShards(out, plan, done, max_rejects=max_rejects)
        shards = seen("WriteShards", records | writer)
        seen("CommitDataset", shards | transforms.CommitDataset(out, plan))
