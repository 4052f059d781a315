"""OpenCV's number of threads belongs to the caller's process."""

import subprocess
import sys

import cv2

from support.builds import build
from support.photos import class_folders


def test_a_build_resizes_on_one_thread_and_no_call_changes_the_callers(tmp_path, monkeypatch):
    resize, during, before = cv2.resize, set(), cv2.getNumThreads()

    def watched(*arguments, **keywords):
        during.add(cv2.getNumThreads())
        return resize(*arguments, **keywords)

    photos = class_folders(tmp_path / "photos", 2)
    monkeypatch.setattr(cv2, "resize", watched)
    cv2.setNumThreads(3)
    try:
        features = {"image": {"type": "image", "size": 4, "format": "png"}}
        build(photos, tmp_path / "out", resize=8, features=features)
        assert (during, cv2.getNumThreads()) == ({1}, 3)
    finally:
        cv2.setNumThreads(before)

    script = """if True:
        import sys, cv2, shardmill
        cv2.setNumThreads(3)
        print(shardmill.open(sys.argv[1])[0]["image"].shape, cv2.getNumThreads())"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "out"], capture_output=True)
    assert done.stdout == b"(4, 4, 3) 3\n"


def test_a_worker_that_is_forked_from_a_user_of_opencvs_threads_does_not_hang():
    script = """if True:
        import os, signal, sys, cv2, numpy as np
        cv2.setNumThreads(3)
        cv2.resize(np.zeros((999, 999, 3), np.uint8), (888, 888))
        if os.fork():
            sys.exit(bool(os.wait()[1]))
        signal.alarm(60)
        from shardmill.images.codec import ONE_THREAD
        with ONE_THREAD:
            os._exit(cv2.getNumThreads() != 1)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
