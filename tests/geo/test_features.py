"""Reduced pictures, and the features that tie photos together."""

import cv2
import numpy as np
import pytest

from weedscout.geo.alignment.features import find_features
from weedscout.geo.alignment.tie_points import link
from weedscout.geo.camera import Camera
from weedscout.images import Pyramid

SIZE_PX = 1920, 1440


@pytest.fixture(scope="module")
def soil():
    """Faint texture, with a hedge of far more contrast down its left side."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 1, SIZE_PX[::-1]).astype(np.float32), None, 3)
    contrast = np.where(np.arange(SIZE_PX[0]) < 1200, 400, 40)
    return cv2.cvtColor((128 + noise * contrast).clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)


@pytest.mark.parametrize("factor", [1, 2, 3, 4, 6, 16])
def test_a_reduced_pixel_is_the_mean_of_its_square(factor):
    y, x = np.mgrid[:213, :251]
    reduced = Pyramid(np.dstack([x, y, x]).astype(np.uint8)).reduced(factor)
    assert np.abs(np.subtract(reduced.shape[:2], np.array(x.shape) / factor)).max() < 1
    middles = (np.mgrid[: len(reduced) - 1, : reduced.shape[1] - 1] + 0.5) * factor - 0.5
    assert np.abs(reduced[:-1, :-1, 1::-1] - middles.transpose(1, 2, 0)).max() <= 1


@pytest.mark.parametrize(("turn_deg", "zoom"), [(0, 1), (180, 1), (37, 1.2), (-90, 1.5)])
def test_photos_that_share_only_faint_ground_are_tied_precisely(soil, turn_deg, zoom):
    to_other = cv2.getRotationMatrix2D((1650, 720), turn_deg, zoom) - [[0, 0, 690], [0, 0, 0]]
    other = cv2.warpAffine(np.where(np.arange(SIZE_PX[0])[:, None] < 1400, 128, soil), to_other, SIZE_PX)
    features = [find_features(Pyramid(rgb), is_video=False) for rgb in (soil, other)]
    found = link((0, 1), features, [Camera.from_hfov(SIZE_PX, 70)] * 2)
    assert found.matches.sum() >= 50
    (here_px, there_px), *_ = found.xy_px - 0.5  # OpenCV counts from pixel centres.
    assert np.median(np.linalg.norm(cv2.transform(here_px[None], to_other)[0] - there_px, axis=1)) < 1


@pytest.mark.parametrize("shape", [(720, 960), (1, 1), (3, 2000)])
def test_a_blank_or_tiny_photo_has_no_features(shape):
    assert not len(find_features(Pyramid(np.full((*shape, 3), 90, np.uint8)), is_video=False).descriptors)
