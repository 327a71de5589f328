"""Still images, and a video frame's planes."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from weedscout.errors import ImageryError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"}
AREA_BELOW_SCALE = 0.6  # an image that is reduced further is averaged, and not sampled
_FORMATS = "JPEG", "PNG", "TIFF", "BMP", "WEBP"  # Pillow runs other programs for some of the rest
_DAMAGED = OSError, ValueError, TypeError, SyntaxError, LookupError, OverflowError, EOFError, struct.error  # Pillow's
# Pillow warns of images above half its size limit, and medium-format cameras make those.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True, eq=False)
class Yuv420:
    """A video frame as it was decoded: half the bytes of its RGB."""

    planes: tuple[np.ndarray, ...]  # Y, and U and V at half its size
    to_rgb: np.ndarray  # (3, 4), for Y, U, V and 1

    @classmethod
    def of(cls, planes: tuple[np.ndarray, ...], is_bt709: bool, is_full_range: bool) -> "Yuv420":
        red, blue = (0.2126, 0.0722) if is_bt709 else (0.299, 0.114)
        luma = np.array([red, 1 - red - blue, blue])
        from_rgb = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
        matrix = np.linalg.inv(from_rgb) * (1 if is_full_range else 255 / np.array([219, 224, 224]))
        return cls(planes, np.column_stack([matrix, -matrix @ [0 if is_full_range else 16, 128, 128]]))


class Pyramid:
    """A picture that is wanted at several sizes. Its full-size pixels are read only once, since each half is kept.

    Halving is also three times as fast as OpenCV's averaging by any other factor.
    """

    def __init__(self, pixels: np.ndarray) -> None:
        self.size_px = pixels.shape[1], pixels.shape[0]
        self._levels = [pixels]

    def reduced(self, factor: int) -> np.ndarray:
        """Returns a pixel for each square of `factor` pixels. Squares that an edge cuts may be left out."""
        factor = min(factor, *self.size_px)
        halvings = factor.bit_length() - 1
        while len(self._levels) <= halvings:
            height, width = np.array(self._levels[-1].shape[:2]) // 2 * 2
            self._levels.append(_scaled(self._levels[-1][:height, :width], 0.5))
        level = self._levels[halvings]
        return level if factor == 2**halvings else _scaled(level, 2**halvings / factor)


def _scaled(pixels: np.ndarray, scale: float) -> np.ndarray:
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=interpolation_for(scale))


def interpolation_for(scale: float) -> int:
    """Returns how OpenCV should resize by this scale. Sampling is five times as fast, and suits a small change."""
    return cv2.INTER_AREA if scale < AREA_BELOW_SCALE else cv2.INTER_LINEAR


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (*_DAMAGED, Image.DecompressionBombError) as error:
        raise ImageryError(f"{path}: cannot be read as an image ({error}).") from error


def read_rgb(path: Path, *, upright: bool = True) -> np.ndarray:
    """Returns the pixels as a viewer shows them or, without `upright`, as the sensor recorded them."""
    with open_image(path) as image:
        if image.mode.startswith(("I", "F")) or image.mode in ("L", "1"):
            raise ImageryError(f"{path}: has no colour, which is needed to find plants. Use the camera's RGB image.")
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
