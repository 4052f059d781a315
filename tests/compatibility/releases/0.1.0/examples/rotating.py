"""Size-capped files from a plain loop. Run it as: python examples/rotating.py FOLDER"""

import sys
from pathlib import Path

import tensorflow as tf

from shardmill import RotatingWriter

with RotatingWriter(Path(sys.argv[1]), "{split}-{index:03d}.tfrecord", "100kB") as writer:
    for number in range(1000):
        example = tf.train.Example()
        example.features.feature["reading"].float_list.value.extend([number] * 100)
        writer.write(example)

largest = max(Path(file).stat().st_size for file in writer.files)
print(f"{len(writer.files)} files, none over 100 kB: {largest <= 100_000}")
