"""Running out of memory fails the run, and never makes a reject or other bytes."""

import io
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from shardmill import DataError
from shardmill.images.pillow import webp_pixels

from support.builds import build, description

# Runs each file's stages under ever larger caps on the address space, until they succeed.
UNDER_CAPS = """if True:
    import os, resource, sys
    from PIL import Image
    from shardmill import DataError, Spec
    from shardmill.images import pillow
    from shardmill.model.samples import Sample
    from shardmill.write.records import decode_sample, resize_sample
    Image.init()
    spec = Spec(resize=999).image_settings

    def outcome(path, room):
        data = open(path, "rb").read()
        sample = Sample(data, {"path": path}, mask_data=data if "mask" in path else None)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + room, used + room))
        try:
            return resize_sample(decode_sample(sample, spec, True), spec).reject or "done"
        except DataError as error:
            return error

    for path in sys.argv[1:]:
        for megabytes in range(1, 300, 2):
            if not os.fork():
                found = outcome(path, megabytes << 20)
                print(found, flush=True)
                os._exit(not isinstance(found, DataError))
            if os.wait()[1]:
                break
"""
FILES = {
    "progressive.jpg": {"progressive": True},
    "mask.jpg": {"progressive": True},
    "a.png": {"compress_level": 1},
    "lossy.webp": {"method": 0},
    "lossless.webp": {"lossless": True, "method": 0, "quality": 0},
    "a.tiff": {"compression": "tiff_lzw", "strip_size": 2**30},
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_no_cap_on_memory_makes_a_reject_of_a_good_image(tmp_path):
    ramp = np.add.outer(np.arange(1000), np.arange(1000)).astype(np.uint8)
    for name, settings in FILES.items():
        Image.fromarray(ramp).convert("RGB").save(tmp_path / name, **settings)
    # From 3.12, Python warns of the script's own fork, since the libraries have idle threads.
    command = [sys.executable, "-Wignore:This process:DeprecationWarning", "-c", UNDER_CAPS, *FILES]
    # Another thread's arena would be room beyond the cap.
    env = os.environ | {"MALLOC_ARENA_MAX": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stderr == ""
    *runs, rest = done.stdout.split("done\n")
    assert rest == ""
    for name, lines in zip(FILES, runs, strict=True):
        assert {line.partition(". Give fewer --workers")[0] for line in lines.splitlines()} == {
            f"A worker ran out of memory on {name}"
        }


def test_an_encoder_that_gives_up_fails_the_build_and_a_rerun_has_the_row(tmp_path, monkeypatch):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.bmp")
    with monkeypatch.context() as patch:
        patch.setattr(cv2, "imencode", lambda *_: (False, np.zeros(3, np.uint8)))
        with pytest.raises(DataError, match=r"out of memory on .*a\.bmp"):
            build(tmp_path / "a.bmp", tmp_path / "out", max_rejects=1)
    build(tmp_path / "a.bmp", tmp_path / "out")
    assert description(tmp_path / "out")["records"] == 1


@pytest.mark.parametrize("settings", [{}, {"lossless": True}, {"exif": b"Exif\0\0II"}])
def test_a_webp_says_its_size_before_it_is_opened(settings):
    file = io.BytesIO()
    Image.new("RGB", (300, 7)).save(file, "WEBP", **settings)
    assert webp_pixels(file.getvalue()) == 2100
