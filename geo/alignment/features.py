"""Finds image features: keypoints that can be recognised in another picture, and so become tie points."""

from dataclasses import dataclass

import cv2
import numpy as np

from weedscout.geo.alignment.blobs import find_blobs
from weedscout.images import Pyramid

WORKING_SIDE_PX = 960
ORB_BYTES = 32
ORB_LEVEL_RATIO = 1.2


@dataclass(frozen=True, eq=False)
class Features:
    xy_px: np.ndarray  # (n, 2) float32, in the full picture
    descriptors: np.ndarray  # uint8: (n, 32) for ORB, (n, 128) for SIFT

    @classmethod
    def empty(cls) -> "Features":
        return cls(np.empty((0, 2), np.float32), np.empty((0, ORB_BYTES), np.uint8))

    def within(self, xyxy_px: np.ndarray) -> "Features":
        rows = ((self.xy_px >= xyxy_px[:2]) & (self.xy_px <= xyxy_px[2:])).all(axis=1)
        return Features(self.xy_px[rows], self.descriptors[rows])


def working_scale(size_px: tuple[int, int]) -> int:
    """Returns the factor by which a picture is reduced to find features. It is whole, since that resizes fastest."""
    return max(1, round(max(size_px) / WORKING_SIDE_PX))


def find_features(picture: Pyramid, is_video: bool) -> Features:
    """Finds ORB features in a video frame, or blobs with SIFT's descriptors in a photo.

    Video frames differ little, and ORB matches them at a third of the cost. Photos are far apart, and need more.
    """
    scale = working_scale(picture.size_px)
    grey = cv2.cvtColor(picture.reduced(scale), cv2.COLOR_RGB2GRAY)
    xy_px, descriptors = _find_corners(grey) if is_video else find_blobs(grey)
    return Features((xy_px * scale).astype(np.float32), descriptors)


def _find_corners(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Frames overlap at their edges, so ORB's usual wide border would discard the best points.
    finder = cv2.ORB.create(1000, ORB_LEVEL_RATIO, nlevels=3, edgeThreshold=12, fastThreshold=12)
    points, descriptors = finder.detectAndCompute(grey, None)
    if descriptors is None:
        return np.empty((0, 2)), np.empty((0, ORB_BYTES), np.uint8)
    # OpenCV counts from pixel centres, and weedscout from the corner. The half pixel between the two is that of the
    # keypoint's pyramid level.
    half_pixel = 0.5 * ORB_LEVEL_RATIO ** np.array([[point.octave] for point in points])
    return np.asarray(cv2.KeyPoint.convert(points)) + half_pixel, descriptors
