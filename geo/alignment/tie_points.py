"""Finds tie points: pixels that show the same ground in two frames. A pair of frames with its tie points is a link."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from weedscout.geo.alignment.features import ORB_BYTES, Features, working_scale
from weedscout.geo.camera import Camera

TIES_PER_LINK = 16
MIN_MATCHES = 12
MAX_DISTANCE_RATIO = 0.8  # of the best descriptor to the second best: crop rows offer many near misses
MAX_MISFIT_WORKING_PX = 2.5


@dataclass(frozen=True, eq=False)
class TiePoints:
    """Holds one row for each link, so its length is the number of linked pairs of frames."""

    frames: np.ndarray  # (n, 2)
    xy_px: np.ndarray  # (n, 2, TIES_PER_LINK, 2): the same ground in each of the two frames
    matches: np.ndarray  # the number of feature matches that each link's tie points were picked from

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.frames[rows], self.xy_px[rows], self.matches[rows])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        empty = cls(np.empty((0, 2), int), np.empty((0, 2, TIES_PER_LINK, 2)), np.empty(0, int))
        columns = zip(*((part.frames, part.xy_px, part.matches) for part in [empty, *parts]), strict=True)
        return cls(*map(np.concatenate, columns))


def link(frames: tuple[int, int], features: Sequence[Features], cameras: Sequence[Camera]) -> TiePoints:
    """Matches two frames' features, and returns one link if they show the same piece of ground, or else none."""
    xy_px = match(*features)
    return verified(np.array(frames), xy_px, np.array(list(map(ideal_working_px, cameras, xy_px))))


def match(a: Features, b: Features) -> np.ndarray:
    """Returns the (2, n, 2) pixels of the features that look the same in both, one to one and best first."""
    if min(len(a.xy_px), len(b.xy_px)) < MIN_MATCHES or a.descriptors.shape[1] != b.descriptors.shape[1]:
        return np.empty((2, 0, 2))
    distance, nearest = _two_nearest(a.descriptors, b.descriptors)
    in_a = np.flatnonzero(distance[:, 0] < MAX_DISTANCE_RATIO * distance[:, 1])
    in_a = in_a[np.argsort(distance[in_a, 0], kind="stable")]
    in_a = in_a[np.sort(np.unique(nearest[in_a], return_index=True)[1])]
    return np.stack([a.xy_px[in_a], b.xy_px[nearest[in_a]]]).astype(float)


def ideal_working_px(camera: Camera, xy_px: np.ndarray) -> np.ndarray:
    """Returns where the pixels would lie, from the centre of the reduced picture, if the lens did not distort."""
    return camera.rays(xy_px)[:, :2] * camera.focal_px / working_scale(camera.size_px)


def verified(frames: np.ndarray, xy_px: np.ndarray, ideal_px: np.ndarray) -> TiePoints:
    """Returns one link if enough of a pair's matches lie on one plane, or else none."""
    if xy_px.shape[1] < MIN_MATCHES:
        return TiePoints.join([])
    homography, fits = cv2.findHomography(
        ideal_px[0], ideal_px[1], cv2.USAC_PROSAC, MAX_MISFIT_WORKING_PX, maxIters=1000
    )
    if homography is None or fits.sum() < MIN_MATCHES:
        return TiePoints.join([])
    xy_px = xy_px[:, fits.ravel() > 0]
    return TiePoints(frames[None], xy_px[None, :, _spread_out(xy_px[0])], np.array([xy_px.shape[1]]))


def _two_nearest(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distances from each descriptor in `a` to its two nearest in `b`, and the row of the nearest."""
    if a.shape[1] == ORB_BYTES:
        distance, rows = cv2.batchDistance(a, b, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
        return distance, rows[:, 0]
    # One matrix product is twenty times as fast as OpenCV's matcher.
    a, b, each = a.astype(np.float32), b.astype(np.float32), np.arange(len(a))
    squares = a @ (-2 * b.T)
    squares += (b * b).sum(axis=1)
    nearest = squares.argmin(axis=1)
    best, squares[each, nearest] = squares[each, nearest], np.inf
    return np.sqrt(np.maximum(np.c_[best, squares.min(axis=1)] + (a * a).sum(axis=1, keepdims=True), 0)), nearest


def _spread_out(xy: np.ndarray) -> list[int]:
    """Picks TIES_PER_LINK points by farthest-point sampling, and repeats some if there are too few."""
    place = xy[:, 0] + 1j * xy[:, 1]
    picks, distance = [0], np.abs(place - place[0])
    while len(picks) < min(TIES_PER_LINK, len(xy)):
        picks.append(int(distance.argmax()))
        distance = np.minimum(distance, np.abs(place - place[picks[-1]]))
    return np.resize(picks, TIES_PER_LINK).tolist()
