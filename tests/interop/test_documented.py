import subprocess
import sys

from support.documents import blocks, lay_out_files, run_commands
from support.public_data import ROOT

OFFLINE_TFDS = """
from tensorflow_datasets.core.utils import gcs_utils
gcs_utils._is_gcs_disabled = True
"""


def test_the_examples_for_other_frameworks_run(tmp_path, monkeypatch):
    lay_out_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    found = blocks(ROOT / "docs/guides/other-frameworks.md")
    assert [language for language, _ in found].count("python") == 6
    for language, block in found:
        if language == "sh":
            run_commands(block)
        else:
            # Apart, since the tfrecord package cannot share a process with TensorFlow.
            code = OFFLINE_TFDS * ("tensorflow_datasets" in block) + block
            subprocess.run([sys.executable, "-c", code], check=True)
