"""Packs the installed shardmill as a wheel, for workers that start from Beam's stock image.

It needs no checkout and no package index that knows shardmill, and the workers get the very code
that made the graph.
"""

import base64
import hashlib
import importlib.util
import re
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions

# Each is looked up by itself, since in an editable install they do not lie inside one another.
_PACKAGES = ("shardmill", "shardmill.transforms", "shardmill.pipelines")
# Workers get what is installed here of these.
_WORKERS_EXTRAS = ('extra == "gcs"', 'extra == "heic"', 'extra == "s3"')
_WHEEL = "Wheel-Version: 1.0\nGenerator: shardmill\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def send_package(options: PipelineOptions, folder: Path) -> None:
    """Has Beam install shardmill on the workers, unless the options already name a copy."""
    setup = options.view_as(SetupOptions)
    given = setup.extra_packages or []
    if not any(Path(package).name.startswith("shardmill-") for package in given):
        setup.extra_packages = [str(write_wheel(folder)), *given]


def write_wheel(folder: Path) -> Path:
    version = metadata.version("shardmill")
    about = f"shardmill-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", "Name: shardmill", f"Version: {version}"]
    fields += [f"Requires-Dist: {each}" for each in dict.fromkeys(_requirements())]
    files = dict(_package_files())
    files[f"{about}/METADATA"] = "\n".join([*fields, ""]).encode()
    files[f"{about}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{about}/RECORD"] = "\n".join([*record, f"{about}/RECORD,,", ""]).encode()
    path = folder / f"shardmill-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path


def _package_files() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        found = importlib.util.find_spec(package)
        assert found and found.origin
        root = Path(found.origin).parent
        for path in sorted(root.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                yield f"{package.replace('.', '/')}/{path.relative_to(root)}", path.read_bytes()


def _requirements() -> Iterator[str]:
    """Pinned to what is installed here: the codecs' versions decide the shards' bytes."""
    for line in metadata.requires("shardmill") or ():
        requirement, _, marker = (part.strip() for part in line.partition(";"))
        name = re.split(r"[^\w.-]", requirement)[0]
        is_extra = "extra ==" in marker
        # Writing never imports TensorFlow, which would take each worker minutes to install.
        if name == "tensorflow" or (is_extra and marker not in _WORKERS_EXTRAS):
            continue
        # The workers' platform need not be this one, so a marker for that is theirs to judge.
        condition = f"; {marker}" if marker and not is_extra else ""
        try:
            yield f"{name}=={metadata.version(name)}{condition}"
        except metadata.PackageNotFoundError:
            if not is_extra:
                yield requirement + condition


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
