"""The kaggle layout, read as a notebook would. Run it as: python examples/kaggle.py FOLDER"""

import re
import sys
from pathlib import Path

import tensorflow as tf
from sample_images import write_photos

from shardmill import Spec
from shardmill.pipelines import build

folder = Path(sys.argv[1])
names = [f"{number}.jpg" for number in range(50)]
write_photos(folder / "train_images", names)
write_photos(folder / "test_images", ["unseen.jpg"])
rows = [f"{name},{number % 5}" for number, name in enumerate(names)]
(folder / "train.csv").write_text("\n".join(["image_id,label", *rows]))

spec = Spec.from_preset(
    "kaggle",
    images=folder / "train_images",
    source={"test": folder / "test_images"},
    folds=5,
    val_fold=0,
    shards={"train": 13, "val": 3, "test": 1},
)
build(folder / "train.csv", folder / "dataset", spec)

files = tf.io.gfile.glob(f"{folder}/dataset/ld_train*.tfrec")
count = sum(int(re.findall(r"-(\d+)\.tfrec$", file)[0]) for file in files)
keys = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "target": tf.io.FixedLenFeature([], tf.int64),
}
first = tf.io.parse_single_example(next(iter(tf.data.TFRecordDataset(files))), keys)
print(
    f"{count} training images in {len(files)} files, of {tf.io.decode_jpeg(first['image']).shape}"
)
