"""The two graphs. They share their splits, their writer and their commit."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import apache_beam as beam

from shardmill import transforms
from shardmill.pipelines.job import Job
from shardmill.storage import Version
from shardmill.transforms.plumbing import name_run
from shardmill.transforms.stores import using_stores

Manifests: TypeAlias = beam.PCollection
Units: TypeAlias = beam.PCollection
Records: TypeAlias = beam.PCollection


def add_graph(pipeline: beam.Pipeline, job: Job) -> beam.PCollection:
    name_run(pipeline, job.run)
    manifests = pipeline | transforms.ReadManifest(job.source, job.spec, job.out, append=job.append)
    if job.compared:
        manifests = manifests | beam.Map(using_stores(_confirm), job.compared)
    if job.holds_arrays:
        return _write(manifests | transforms.UnpackArrays(job.out), _array_records, job)
    return _write(manifests, _image_records, job)


def _confirm(manifest: transforms.Manifest, compared: Iterable[Version]) -> transforms.Manifest:
    """Or else an append could add the tail of one version to the rows of another."""
    for version in compared:
        version.confirm()
    return manifest


def _image_records(units: Units, job: Job) -> Records:
    spec = job.spec
    keep_pixels = any(feature.needs_pixels for feature in (spec.features or {}).values())
    return (
        units
        | transforms.ReadImages()
        | transforms.DecodeImages(spec, keep_pixels=keep_pixels)
        | transforms.ResizeImages(spec)
        | transforms.SerializeExamples(spec)
    )


def _array_records(units: Units, job: Job) -> Records:
    return units | transforms.ReadArrays() | transforms.SerializeExamples(job.spec)


def _write(
    manifests: Manifests, make_records: Callable[[Units, Job], Records], job: Job
) -> beam.PCollection:
    spec, out, limit = job.spec, job.out, job.max_rejects
    plan, units = (
        manifests
        | transforms.FindDuplicates(spec)
        | transforms.AssignSplits(spec)
        | transforms.PlanShards(spec, workers=job.workers)
    )
    if job.beam_shards is None:
        units, done = units | transforms.ResumeUnits(out, plan)
        writer = transforms.WriteShards(out, plan, done, max_rejects=limit)
    else:
        writer = transforms.WriteShardsWithBeam(out, plan, spec, job.beam_shards, max_rejects=limit)
    shards = make_records(units, job) | writer
    return shards | transforms.CommitDataset(out, plan, replaces=job.replaces)
