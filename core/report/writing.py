"""Writes a dataset's report, and never over a file that is not one."""

from typing import NamedTuple

from shardmill.errors import UsageError
from shardmill.format import names
from shardmill.format.info import read_info
from shardmill.format.published import Published
from shardmill.report.catalogue import Catalogue
from shardmill.report.copies import Copies, find_copies
from shardmill.report.page import render_page
from shardmill.report.survey import OnProgress, take_survey
from shardmill.storage import paths, storage_for


class Report(NamedTuple):
    """`searched` counts the images among which near-duplicates were sought."""

    path: str
    size: int
    searched: int
    copies: Copies


def write_report(
    dataset: Published, out: str | None, sample: int, on_progress: OnProgress
) -> Report:
    """Measures at most `sample` records, and calls `on_progress` after each."""
    path = paths.absolute(out) if out else dataset.path(names.REPORT)
    _require_replaceable(path)
    with dataset.unless_changed():
        catalogue = Catalogue(dataset)
        survey = take_survey(catalogue, sample, on_progress)
        copies = find_copies(catalogue, survey)
        page = names.REPORT_START + b"\n" + render_page(catalogue, survey, copies).encode()

    # Reading may have taken minutes.
    if read_info(dataset.folder).generation != dataset.info.generation:
        dataset.require_unchanged()
    _require_replaceable(path)
    storage_for(path).write(path, page)
    searched = 0 if survey.looks is None else len(survey.looks) - copies.plain
    return Report(path, len(page), searched, copies)


def _require_replaceable(path: str) -> None:
    storage = storage_for(path)
    if storage.is_folder(path):
        raise UsageError(f"{path} is a folder. Name a file with --out.")
    if storage.stat(path) and storage.read(path, 0, len(names.REPORT_START)) != names.REPORT_START:
        raise UsageError(
            f"{path} exists and is not a shardmill report. Move it, or give another --out."
        )
