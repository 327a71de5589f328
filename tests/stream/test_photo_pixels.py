"""The quick way of decoding photos gives what Pillow gives, for sound files and flawed ones."""

import numpy as np
import pytest
from PIL import Image

from weedscout.errors import ImageryError
from weedscout.stream.photos import read_photo


@pytest.fixture
def image():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (75, 101, 3), np.uint8))


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("RGB", {"progressive": True, "subsampling": 1}), ("RGB", {"keep_rgb": True}), ("CMYK", {})],
)
@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(range(1, 200)) + b"\xff\xd9"], ids=["sound", "stray bytes"])
def test_pixels_are_as_the_sensor_recorded_them(mode, options, ending, image, tmp_path, capfd):
    (turned := Image.Exif())[274] = 6
    image.convert(mode).save(path := tmp_path / "photo.jpg", exif=turned, **options)
    path.write_bytes(path.read_bytes()[:-2] + ending)
    assert np.array_equal(read_photo(path), Image.open(path).convert("RGB"))
    assert not capfd.readouterr().err


def test_a_photo_that_was_cut_short_or_is_grey_is_refused(image, tmp_path):
    image.save(path := tmp_path / "photo.jpg")
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(ImageryError, match="truncated"):
        read_photo(path)
    image.convert("L").save(path)
    with pytest.raises(ImageryError, match="has no colour"):
        read_photo(path)
