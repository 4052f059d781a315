"""The OpenCV calls that the baselines share."""

import cv2
import numpy as np

SHORTER_SIDE = 256
_PYRAMID = {
    "image": (128, 95),
    "image64": (64, 95),
    "image32": (32, 95),
    "image16": (16, 100),
    "image8": (8, 100),
}


def jpeg(pixels: np.ndarray, quality: int = 95) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def shrunk_size(pixels: np.ndarray) -> tuple[int, int]:
    height, width, _ = pixels.shape
    factor = SHORTER_SIDE / min(height, width)
    return round(width * factor), round(height * factor)


def shrunk(pixels: np.ndarray) -> np.ndarray:
    return cv2.resize(pixels, shrunk_size(pixels), interpolation=cv2.INTER_AREA)


def pyramid(face: np.ndarray) -> dict[str, bytes]:
    levels, pixels = {}, face[20:198]
    for key, (side, quality) in _PYRAMID.items():
        pixels = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_LINEAR)
        levels[key] = jpeg(pixels, quality)
    return levels
