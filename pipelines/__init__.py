"""Builds a dataset from Python, on this machine or on any Beam runner."""

from shardmill.pipelines.building import build
from shardmill.pipelines.results import BuildResult, Progress

__all__ = ["BuildResult", "Progress", "build"]
