"""Stand-in photos for the examples."""

from pathlib import Path

import cv2
import numpy as np


def write_photos(folder: Path, names: list[str], width: int = 80, height: int = 60) -> None:
    """Writes a different blend of colours under each name."""
    for name in names:
        corners = np.random.default_rng(list(name.encode())).integers(0, 256, (3, 3, 3), np.uint8)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), cv2.resize(corners, (width, height)))
