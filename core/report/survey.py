"""One pass over a sample of the records, which gathers all that needs their content."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill import features
from shardmill.features.base import Field
from shardmill.features.layout import Layout
from shardmill.report.catalogue import Catalogue, Positions, draw
from shardmill.report.moments import NO_MOMENTS, Moments
from shardmill.report.perceptual import LOOK, Looks, look_of
from shardmill.storage import map_ahead

OnProgress = Callable[[], object]

# Each thread holds a decoded image, and more would only wait for the interpreter.
_MAX_THREADS = 8


@dataclass(frozen=True)
class Survey:
    """`sizes` (width, height) and `looks` are those of the main image, if records have one."""

    positions: Positions
    moments: dict[str, Moments]
    sizes: Counter[tuple[int, int]]
    looks: Looks | None


class _Observation(NamedTuple):
    moments: dict[str, Moments]
    size: tuple[int, int] | None = None
    look: Looks | None = None


def image_fields(layout: Layout) -> list[Field]:
    """The keys that hold a picture. The first is the main image: the one with the most pixels."""
    fields = [f for f in layout.fields if isinstance(f.feature, features.Image | features.Pixels)]
    return sorted(fields, key=lambda f: -(f.shape[0] or np.inf) * (f.shape[1] or np.inf))


def take_survey(catalogue: Catalogue, most: int, on_progress: OnProgress) -> Survey:
    layout = catalogue.info.layout
    images = image_fields(layout)

    def observe(payload: bytes) -> _Observation:
        record = catalogue.decode(payload)
        moments = {field.key: Moments.of_pixels(record[field.key]) for field in images}
        for field in layout.fields:
            if isinstance(field.feature, features.Array):
                moments[field.key] = Moments.of_array(record[field.key])
            elif isinstance(field.feature, features.Attributes):
                moments[field.key] = Moments(1, record[field.key].astype(float), 0.0)
        if not images:
            return _Observation(moments)
        pixels = record[images[0].key]
        return _Observation(moments, (pixels.shape[1], pixels.shape[0]), look_of(pixels))

    positions = draw(len(catalogue), most)
    survey = Survey(positions, {}, Counter(), np.empty(len(positions), LOOK) if images else None)
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    for index, seen in enumerate(map_ahead(observe, catalogue.payloads(positions), threads)):
        for key, moments in seen.moments.items():
            survey.moments[key] = survey.moments.get(key, NO_MOMENTS) + moments
        if seen.size and survey.looks is not None:
            survey.sizes[seen.size] += 1
            survey.looks[index] = seen.look
        on_progress()
    return survey
