"""The examples in the docs, and the small look-alike files that they run among."""

import re
import shlex
from pathlib import Path

import numpy as np

from support.builds import shardmill, tree
from support.containers import hub_file, pack, photo_records, samples, write_records
from support.image_samples import saved, texture, tiff
from support.photos import class_folders, draw, manifest, scenes, write_image

# A block that imports one of these is left to tests/interop.
OTHER_FRAMEWORKS = re.compile(r"^(import|from) (grain|torch|tensorflow_datasets|tfrecord)", re.M)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]


def lay_out_files(folder):
    class_folders(folder / "photos", 30)
    rows = [(f"{index}.jpg", index % 2, f"p{index // 2}") for index in range(40)]
    manifest(folder / "train_images/train.csv", "image_id,label,patient_id", rows).rename(
        folder / "train.csv"
    )
    lines = (folder / "train.csv").read_text().replace("0.jpg,0", "0.jpg,1").splitlines()
    (folder / "corrected.csv").write_text("\n".join(lines[:-2]))
    write_image(folder / "test_images/unseen.jpg", draw(0))
    write_image(folder / "cat.png", draw(1))
    write_image(folder / "img_align_celeba/000001.jpg", draw(2, 178, 218))
    (folder / "list_attr_celeba.txt").write_text("1\nBangs Young\n000001.jpg -1  1\n")
    (folder / "list_eval_partition.txt").write_text("000001.jpg 0\n")
    (folder / "spectrograms").mkdir()
    for index in range(4):
        np.save(folder / f"spectrograms/{index}.npy", np.ones((index + 1, 8), "f4"))
    maps = np.random.default_rng(0).random((20, 4, 4, 1))
    np.savez(folder / "maps.npz", factorData=maps, out_matrixData=maps, out_class=np.arange(20) % 2)
    lay_out_deep_images(folder)
    lay_out_objects(folder)
    lay_out_containers(folder)


def lay_out_containers(folder):
    pack(folder / "photos.zip", folder / "photos")
    images = {f"train_images/{name}": data for name, data in tree(folder / "train_images").items()}
    pack(folder / "comp.zip", images | {"train.csv": (folder / "train.csv").read_bytes()})
    pack(folder / "shard-0.tar", samples(range(6)))
    hub_file(folder / "data/train-00000-of-00001.parquet", range(6))
    write_records(folder / "old/0.tfrec", photo_records(range(15)))


def lay_out_objects(folder):
    scenes(folder / "coco")
    (folder / "export/labels").mkdir(parents=True)
    for index in range(5):
        write_image(folder / f"export/images/{index}.jpg", draw(index))
        (folder / f"export/labels/{index}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    files = {
        "export/data.yaml": "train: images\nnames: [cone]\n",
        "boxes.csv": "filename,class,xmin,ymin,xmax,ymax\n0.jpg,cat,4,3,14,15\n",
        "wheat.csv": 'image_id,bbox\n0,"[4, 3, 10, 12]"\n',
        "ships.csv": "ImageId,EncodedPixels\n0.jpg,5 10 35 10\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)


def lay_out_deep_images(folder):
    ramp = np.linspace(0, 4095, 32 * 32).astype(np.uint16).reshape(32, 32, 1)
    files = {
        "scans/a.png": saved(ramp, "PNG"),
        "tiles/a.tif": tiff(ramp.repeat(13, axis=2)),
        "pair/small.png": saved(texture(32, 32), "PNG"),
        "pair/large.png": saved(texture(128, 128), "PNG"),
        "pair/parts.png": saved(ramp // 1024, "PNG"),
        "pairs.csv": b"image,large,depth,parts\n"
        b"pair/small.png,pair/large.png,scans/a.png,pair/parts.png\n",
    }
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)


def run_commands(block):
    for program, *words in commands(block):
        assert program == "shardmill"
        words, target = (words[:-2], words[-1]) if words[-2] == ">" else (words, None)
        outcome = shardmill(*words)
        assert outcome.status == 0, outcome.err
        if target:
            Path(target).write_text(outcome.out)
