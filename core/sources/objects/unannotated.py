"""Decides about the images of which a folder's annotations say nothing, and says what it did."""

from collections.abc import Mapping, Sequence

from shardmill.sources.objects.gathering import Drawn, Gathering
from shardmill.sources.objects.tree import Tree
from shardmill.storage import paths
from shardmill.tables.table import Remarks
from shardmill.wording import counted


def add_unannotated(
    splits: Mapping[str, Sequence[str]],
    lacked: str,
    default: str,
    gathering: Gathering,
    tree: Tree,
    remarks: Remarks,
) -> None:
    """A held-out split with no annotation at all is unlabelled, as a competition's test set is.

    Args:
        splits: those of each such image.
        lacked: what it lacks, such as "a VOC file".
        default: what it is, unless the user says.
    """
    location, said = gathering.source.location, gathering.source.spec.unannotated
    is_kept = (said or default) == "background"
    held_out = {split for its in splits.values() for split in its}
    held_out -= {*gathering.splits, "", "train"}
    annotated_folders = set(map(paths.parent, gathering.paths))
    for image, its in splits.items():
        for split in filter(lambda split: is_kept or split in held_out, its):
            drawn = None if split in held_out and not said else Drawn(tree.name_of(image))
            gathering.add(tree.name_of(image), image, drawn, split=split)
    for split in sorted(held_out) if not said else ():
        (remarks.notes if split == "test" else remarks.warnings).append(
            f"{location}: no image of {split} has {lacked}, so they are stored without objects. "
            "If they have none, give --unannotated background to confirm it."
        )
    if not (others := [image for image, its in splits.items() if not held_out.issuperset(its)]):
        return
    apart = [image for image in others if paths.parent(image) not in annotated_folders]
    text = (
        f"{location}: {counted(len(others), 'image')} without {lacked}, such as "
        f"{tree.name_of((apart or others)[0])!r}, {'kept as background' if is_kept else 'left out'}"
    )
    if said or (is_kept and not apart and len(others) * 2 <= len(gathering.ids)):
        remarks.notes.append(text)
    else:
        remarks.warnings.append(
            f"{text}. Give --unannotated background if they show no objects, or --unannotated skip "
            "if nobody has annotated them."
        )
