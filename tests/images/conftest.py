import numpy as np
import pytest
from PIL import Image

from support.image_samples import texture
from support.public_data import public_data


@pytest.fixture(scope="session", params=["drawn", "public"])
def odd_sized_photo(request):
    """Has 701x497 pixels, which no scale of a JPEG's decoder divides."""
    if request.param == "drawn":
        return texture(701, 497)
    with Image.open(public_data("formats/exif-orientation/Landscape_1.jpg")) as photo:
        return np.array(photo.crop((500, 300, 1201, 797)))
