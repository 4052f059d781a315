"""Beam transforms for a pipeline of your own, and the elements that pass between them.

`BuildDataset` and `WriteDataset` do the whole job. The others are its stages, which run in this
order: `ReadManifest`, `UnpackArrays`, `FindDuplicates`, `AssignSplits`, `PlanShards`,
`ResumeUnits`, `ReadImages` or `ReadArrays`, `DecodeImages`, `ResizeImages`, `SerializeExamples`,
`WriteShards` and `CommitDataset`. For a transform, "Returns" describes the result of applying it.
"""

from shardmill.model.samples import Record, Sample
from shardmill.model.units import Unit
from shardmill.sources.manifest import Manifest
from shardmill.transforms.building import BuildDataset, WriteDataset
from shardmill.transforms.commit import CommitDataset
from shardmill.transforms.duplicates import FindDuplicates
from shardmill.transforms.manifests import AssignSplits, ReadManifest, UnpackArrays
from shardmill.transforms.planning import PlanShards, ResumeUnits
from shardmill.transforms.samples import (
    DecodeImages,
    ReadArrays,
    ReadImages,
    ResizeImages,
    SerializeExamples,
)
from shardmill.transforms.stock_writing import WriteShardsWithBeam
from shardmill.transforms.writing import WriteShards
from shardmill.write.plan import Plan

__all__ = [
    "AssignSplits",
    "BuildDataset",
    "CommitDataset",
    "DecodeImages",
    "FindDuplicates",
    "Manifest",
    "Plan",
    "PlanShards",
    "ReadArrays",
    "ReadImages",
    "ReadManifest",
    "Record",
    "ResizeImages",
    "ResumeUnits",
    "Sample",
    "SerializeExamples",
    "Unit",
    "UnpackArrays",
    "WriteDataset",
    "WriteShards",
    "WriteShardsWithBeam",
]
