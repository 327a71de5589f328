"""Finding green by its colour alone, with no network."""

from dataclasses import dataclass

import cv2
import numpy as np

from weedscout.images import Pyramid
from weedscout.models.detections import Detections

# Greenness is (G - R) / (R + G + B + DARK_LEVELS). Soil, straw and stones lie at or below zero.
DARK_LEVELS = 60  # so that noise in shadows is not green
GREENNESS_LIMITS = 0.01, 0.07  # each picture's threshold is kept between these
GREENEST_SOIL = 0.025  # with a camera's colour cast; a picture that is nearly all greener is overgrown
NOISE_MARGIN = 5.5  # times the spread of the soil's own greenness
MOST_BLUE = 1.15  # the most blue that a leaf has, relative to green; shade under a clear sky has more
LEAF_GAP_PX = 5  # leaves this near are one plant
BOX_MARGIN_PX = 2
BOXED_SHARE, LARGEST_PLANT_PX = 0.7, 100**2  # at 6 mm a pixel, the largest plant is 60 cm a side
MIN_AREA_PX = 4
MIN_STRENGTH = 1.4  # fainter patches are mostly a codec's colour noise
CANOPY_SQUARE_M, CLOSED_COVER = 1.0, 0.8
PATCH, CLOSED_CANOPY = 0, 1  # the classes of unexplained green
_BLUR = np.array([0.25, 0.5, 0.25], np.float32)


@dataclass(frozen=True, kw_only=True)
class Backstop:
    """The rules for which green outside the detector's boxes is reported as unexplained."""

    most_blue: float = MOST_BLUE
    min_strength: float = MIN_STRENGTH
    min_area_px: float = MIN_AREA_PX
    canopy_square_px: float | None = None  # a square of this side that is nearly all green counts, boxed or not


@dataclass(frozen=True, eq=False)
class Patches:
    xyxy_px: np.ndarray
    area_px: np.ndarray
    strength: np.ndarray  # the mean of `green_strength`


def green_strength(rgb: np.ndarray, most_blue: float = MOST_BLUE) -> np.ndarray:
    """Returns by how many levels each pixel is greener than the picture's soil and noise, or 0 if it is not green."""
    rgb = cv2.sepFilter2D(rgb, -1, _BLUR, _BLUR)  # in half of GaussianBlur's time
    step = max(1, int((rgb[..., 0].size / 10_000) ** 0.5))
    red, green, blue = rgb[::step, ::step].reshape(-1, 3).T.astype(np.float32)
    reddest, soil = np.quantile((green - red) / (red + green + blue + DARK_LEVELS), [0.05, 0.25])
    # Noise is as often red as green, and plants are never red, so the red tail measures the noise.
    over_noise = np.clip(soil + NOISE_MARGIN * (soil - reddest), *GREENNESS_LIMITS)
    limit = float(over_noise) if soil < GREENEST_SOIL else GREENEST_SOIL
    tests = np.array([[-1 - limit, 1 - limit, -limit, -limit * DARK_LEVELS], [0, most_blue, -1, 0], [0, 0, 0, 0]])
    over_red, over_blue, _ = cv2.split(cv2.transform(rgb, tests))
    return cv2.min(over_red, over_blue)


def patches(strength: np.ndarray, piece_px: int) -> Patches:
    """Returns the connected patches of green.

    A large mat is cut into pieces of `piece_px`, so that their boxes follow its outline.
    """
    if (points := cv2.findNonZero(strength)) is None:
        return Patches(np.empty((0, 4), np.float32), np.empty(0), np.empty(0))
    _, blobs = cv2.connectedComponents(cv2.dilate(strength, np.ones((LEAF_GAP_PX, LEAF_GAP_PX), np.uint8)))
    x, y = (xy := np.asarray(points, np.int32).reshape(-1, 2)).T
    blob = np.asarray(blobs, np.int32)[y, x].astype(np.int64)
    is_mat = np.bincount(blob)[blob] > 2.5 * piece_px**2
    piece = blob << 24 | np.where(is_mat, y // piece_px << 12 | x // piece_px, 0)
    order = np.argsort(piece, kind="stable")
    starts = np.flatnonzero(np.diff(piece[order], prepend=-1))
    area_px = np.diff(starts, append=len(order))
    xyxy = np.hstack([np.minimum.reduceat(xy[order], starts), np.maximum.reduceat(xy[order], starts) + 1])
    total = np.add.reduceat(strength[y, x][order], starts, dtype=np.int64)
    kept = area_px >= MIN_AREA_PX
    return Patches(xyxy[kept].astype(np.float32), area_px[kept], (total / area_px)[kept])


def _without_boxed_green(strength: np.ndarray, is_boxed: np.ndarray) -> np.ndarray:
    """Erases the green inside boxes, and the leaves by which a plant overhangs its box.

    A mat of green is too large to be one plant, so its part outside the boxes stays.
    """
    count, blobs = cv2.connectedComponents(strength)
    green = np.flatnonzero(strength > 0)
    blob, inside = np.asarray(blobs, np.int32).ravel()[green], is_boxed.ravel()[green]
    area_px = np.bincount(blob, minlength=count)
    is_plant = (np.bincount(blob, inside, count) > BOXED_SHARE * area_px) & (area_px < LARGEST_PLANT_PX)
    np.put(strength, green[inside | is_plant[blob]], 0)
    return strength


def green_outside(rgb: np.ndarray, boxes_xyxy_px: np.ndarray, step_px: int, backstop: Backstop) -> Detections:
    """Returns the patches of green that lie in no box, searching in squares of `step_px`.

    A patch's score is the green share of its box.
    """
    height, width = np.array(rgb.shape[:2]) // step_px
    if not height * width:
        return Detections.empty()
    small = Pyramid(rgb[: height * step_px, : width * step_px]).reduced(step_px)
    strength, is_boxed = green_strength(small, backstop.most_blue), np.zeros(small.shape[:2], bool)
    closed = _closed_squares(strength, backstop.canopy_square_px) if backstop.canopy_square_px else Detections.empty()
    margin = np.array([-1, -1, 1, 1]) * BOX_MARGIN_PX
    for x0, y0, x1, y1 in np.r_[boxes_xyxy_px / step_px + margin, closed.xyxy_px].round().clip(0).astype(int).tolist():
        is_boxed[y0:y1, x0:x1] = True
    found = patches(_without_boxed_green(strength, is_boxed), piece_px=64)
    share = found.area_px / (found.xyxy_px[:, 2:] - found.xyxy_px[:, :2]).prod(axis=1)
    left = Detections(found.xyxy_px, share.astype(np.float32), np.full(len(share), PATCH, np.int16))
    counts = (found.strength >= backstop.min_strength) & (found.area_px >= backstop.min_area_px)
    both = Detections.join([left[counts], closed])
    return both.with_boxes(both.xyxy_px * step_px)


def _closed_squares(strength: np.ndarray, side_px: float) -> Detections:
    """Returns the squares of about `side_px` in which the canopy is closed, that is, nearly all green."""
    size_px = np.array(strength.shape[::-1])
    if size_px.min() < side_px / 2:  # the picture is so small that a single leaf could fill it
        return Detections.empty()
    counts = np.maximum((size_px / side_px).round().astype(int), 1)
    is_green = cv2.threshold(strength, 0, 255, cv2.THRESH_BINARY)[1]
    cover = cv2.resize(is_green, counts.tolist(), interpolation=cv2.INTER_AREA) / np.float32(255)
    row, column = np.nonzero(cover >= CLOSED_COVER)
    xyxy_px = np.column_stack([column, row, column + 1, row + 1]) * np.tile(size_px / counts, 2)
    return Detections(xyxy_px.astype(np.float32), cover[row, column], np.full(len(row), CLOSED_CANOPY, np.int16))
