"""Preview a build without writing a dataset.

It shows the detected columns, the splits, the classes and the estimated size.
"""

import argparse
import json
import tempfile

import yaml

from shardmill.errors import UsageError, refuse_warnings
from shardmill.launch.parsing import common
from shardmill.launch.spec_flags import SOURCE_HELP, add_mode_flags, add_spec_flags, spec_from
from shardmill.launch.terminal import say, show, split_table
from shardmill.spec import Spec
from shardmill.storage import paths, storage_for
from shardmill.wording import byte_size, counted

EXAMPLES = {
    "See how a folder would be split": "shardmill plan photos --splits train=0.8,val=0.2",
    "Save the options as a spec, to edit it and pass it to --spec": (
        "shardmill plan photos --resize 224 --print-spec > spec.yaml"
    ),
    "See what an update would do to an existing dataset": (
        "shardmill plan train.csv --images train_images --folds 5 --against folds"
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE [options]"
    parser.add_argument("source_path", metavar="SOURCE", help=SOURCE_HELP)
    add_spec_flags(parser)
    print_spec = parser.add_argument(
        "--print-spec", action="store_true", help="print the spec as YAML instead of the preview"
    )
    parser.add_argument("--strict", action="store_true", help="fail on any warning about the data")
    group = parser.add_argument_group(
        "Comparing with an existing dataset",
        "With --against, the other options here choose which kind of run to preview.",
    )
    against = group.add_argument(
        "--against",
        metavar="OUT",
        help="show what a build, an append, a sync and an overwrite would do to the dataset in OUT",
    )
    add_mode_flags(group)
    common(print_spec)
    common(against)


def run(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="shardmill-") as scratch:
        return _plan(arguments, scratch)


def _plan(arguments: argparse.Namespace, scratch: str) -> int:
    from shardmill.commit.decide import load_for
    from shardmill.commit.job import MODES, Job
    from shardmill.model.functions import Functions
    from shardmill.preview import preview
    from shardmill.sources.loading import check_source, spec_for

    source, spec = paths.absolute(arguments.source_path), spec_from(arguments)
    functions = Functions.of(arguments.transform, arguments.decoder)
    rules = {key: getattr(arguments, key) for key in (*MODES, "max_removed")}
    if arguments.against:
        from shardmill.launch.forecasts import show_forecast

        if arguments.print_spec:
            raise UsageError("--against and --print-spec each print something else. Give one.")
        out = paths.absolute(arguments.against)
        if storage_for(out).stat(out):
            raise UsageError(f"--against {out} is a file. Give the dataset's folder.")
        job = Job(source, out, spec, functions, strict=arguments.strict, scratch=scratch, **rules)
        job.check_source()
        return show_forecast(job.prepared(), arguments.json)
    if given := [key.replace("_", "-") for key, value in rules.items() if value]:
        raise UsageError(f"--{given[0]} is about a dataset. Name that with --against OUT.")
    check_source(source, spec, roles=functions.roles)
    spec = spec_for(source, spec)
    if arguments.print_spec:
        text = _with_features(source, spec, functions.roles, scratch).to_yaml()
        print(json.dumps(yaml.safe_load(text)) if arguments.json else text.rstrip())
        return 0
    found = preview(load_for(source, spec, functions, scratch), spec, functions)
    plan = found.plan
    if arguments.strict:
        refuse_warnings(plan.warnings)
    for warning in plan.warnings:
        say(f"warning: {warning}")
    if arguments.json:
        facts = {
            "rows": plan.rows + len(plan.rejects),
            "rejected": len(plan.rejects),
            "splits": {
                name: {key: value for key, value in vars(split).items() if value is not None}
                for name, split in found.splits.items()
            },
            "classes": plan.classes,
            "features": plan.layout.describe(),
            "notes": plan.notes,
            "warnings": plan.warnings,
        }
        print(json.dumps(facts))
        return 0
    for note in plan.notes:
        show(note)
    show("Record: " + ", ".join(f"{f.key} ({f.describe_type()})" for f in plan.layout.fields))
    totals = {
        name: {
            "rows": split.rows,
            "files": split.files if split.files_are_exact else f"~{split.files}",
            "estimated size": byte_size(split.bytes),
        }
        for name, split in found.splits.items()
    }
    classes = {name: split.classes for name, split in found.splits.items()}
    objects = {name: s.objects for name, s in found.splits.items() if s.objects is not None}
    show(split_table(totals, classes, list(plan.classes), objects))
    if spec.gzip:
        show("Sizes are before compression.")
    if len(plan.rejects):
        first = plan.rejects.slice(0, 1).to_pylist()[0]
        show(
            f"Already rejected: {counted(len(plan.rejects), 'row')} "
            f"(row {first['row']}: {first['detail']})"
        )
    return 0


def _with_features(source: str, spec: Spec, roles: frozenset[str], scratch: str) -> Spec:
    """Spells out the record that the options and the source come to."""
    from shardmill.sources.layout import listed_features
    from shardmill.sources.loading import read_source

    manifest = read_source(source, spec, roles=roles, scratch=scratch)
    if manifest.copying:  # whose keys are not the spec's to say
        return spec
    return spec.model_copy(update={"features": listed_features(manifest, spec)})
