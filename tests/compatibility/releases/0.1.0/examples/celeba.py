"""The celeba layout, with its partition. Run it as: python examples/celeba.py FOLDER"""

import sys
from pathlib import Path

from sample_images import write_photos

import shardmill
from shardmill.pipelines import build

folder = Path(sys.argv[1])
names = [f"{number:06d}.jpg" for number in range(1, 7)]
write_photos(folder / "img_align_celeba", names, width=178, height=218)
attributes = [str(len(names)), "Bangs Smiling", *(f"{name} -1  1" for name in names)]
(folder / "list_attr_celeba.txt").write_text("\n".join(attributes))
partition = [f"{name} {part}" for name, part in zip(names, "000012", strict=True)]
(folder / "list_eval_partition.txt").write_text("\n".join(partition))

spec = shardmill.Spec.from_preset(
    "celeba",
    images=folder / "img_align_celeba",
    join=folder / "list_eval_partition.txt",
    split_column="partition",
)
build(folder / "list_attr_celeba.txt", folder / "dataset", spec)

[face] = shardmill.load(folder / "dataset", "val").as_numpy_iterator()
print(f"{face['name'].decode()}: {face['image'].shape} to {face['image8'].shape}, {face['labels']}")
