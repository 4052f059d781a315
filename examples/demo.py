"""Draws two small image sets, builds a dataset of each, and reads them back.

Run it as: python examples/demo.py FOLDER
"""

import subprocess
import sys
from pathlib import Path

from samples import silence_tensorflow, write_coco, write_messy_folders

import shardmill

SPLITS = "--splits train=0.8,val=0.2"


def main(folder: Path) -> None:
    write_messy_folders(folder / "shapes", [40, 30, 20, 30])
    write_coco(folder / "coco")

    print("Classification, from class folders with a damaged file and two copies among them:")
    run(folder, f"build shapes dataset {SPLITS} --resize 128 --max-rejects 1 --overwrite")
    run(folder, "report dataset")
    print("\nDetection, from COCO annotations:")
    run(folder, f"build coco boxes {SPLITS} --preset detection --overwrite")

    print("\nA batch of each, from tf.data:")
    silence_tensorflow()
    images, labels = next(iter(shardmill.load(folder / "dataset", supervised=True, batch_size=8)))
    print(f"images {images.shape}, labels {labels.shape}")
    images, objects = next(iter(shardmill.load(folder / "boxes", supervised=True, batch_size=8)))
    print(f"images {images.shape}, boxes {objects['boxes'].shape}")


def run(folder: Path, command: str) -> None:
    print(f"\n$ shardmill {command}", flush=True)
    program = [sys.executable, "-m", "shardmill.launch"]
    subprocess.run([*program, *command.split()], cwd=folder, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
