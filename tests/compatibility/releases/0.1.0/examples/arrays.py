"""Named arrays, with mirror augmentation. Run it as: python examples/arrays.py FOLDER"""

import sys
from pathlib import Path

import numpy as np

import shardmill
from shardmill.pipelines import build

folder = Path(sys.argv[1])
random = np.random.default_rng(0)
arrays = {
    "factorData": random.random((100, 240, 14), np.float32),
    "out_matrixData": random.random((100, 80, 80, 1), np.float32),
}

build(arrays, folder / "dataset", shardmill.Spec(splits={"train": 0.9, "val": 0.1}))

train = shardmill.load(folder / "dataset", "train", supervised=True)
doubled = train.concatenate(train.map(shardmill.mirror)).batch(20)
inputs, targets = next(iter(doubled))
print(f"{len(doubled)} batches: {inputs['factorData'].shape} -> {targets['out_matrixData'].shape}")
