"""shardmill's stages around one of your own. Run it as: python examples/own_pipeline.py FOLDER"""

import dataclasses
import sys
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from sample_images import write_photos

import shardmill
from shardmill import transforms


def invert(sample: transforms.Sample) -> transforms.Sample:
    if sample.picture is None:  # a reject keeps its place
        return sample
    # Without `original`, the picture is stored from its pixels.
    picture = dataclasses.replace(sample.picture, pixels=~sample.picture.pixels, original=None)
    return dataclasses.replace(sample, picture=picture)


source, out = Path(sys.argv[1], "photos"), Path(sys.argv[1], "dataset")
write_photos(source, [f"{label}/{number}.jpg" for label in ("cat", "dog") for number in range(5)])
spec = shardmill.Spec(folds=2, resize=32)

with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner"])) as pipeline:
    plan, units = (
        pipeline
        | transforms.ReadManifest(source, spec)
        | transforms.AssignSplits(spec)
        | transforms.PlanShards(spec)
    )
    (
        units
        | transforms.ReadImages()
        | transforms.DecodeImages(spec)
        | transforms.ResizeImages(spec)
        | beam.Map(invert)
        | transforms.SerializeExamples(spec)
        | transforms.WriteShards(out, plan)
        | transforms.CommitDataset(out, plan)
    )

print(f"{len(shardmill.load(out, 'fold0'))} inverted images in fold0")
