"""Turning the plant detector's output grid into separate plants.

Each peak of the centre channel is a plant. Every cell with leaves points at the middle of its own plant, and joins the
peak that agrees with it best. That separates plants that touch. A plant's traits are the mean over its cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from scipy.sparse import csc_array
from scipy.spatial import KDTree
from scipy.special import expit, logit

from weedscout.models import plant_channels as channels
from weedscout.models.boxes import area, iou, overlapping_pairs
from weedscout.models.detections import Detections
from weedscout.models.traits import CROP, WEED, Traits

MIN_COVER = 0.1
SAME_PLANT_IOU = 0.4
PEAKS_TRIED = 3
# Between a cell's box and its plant's: the offset in half-widths of the plant, plus the difference in log size.
MAX_DISAGREEMENT = 2.0
LOG_SIZE_LIMITS = -1.0, 5.0


@dataclass(frozen=True, eq=False)
class LeafCells:
    """The few cells of one tile's grid that show leaves or a plant's centre."""

    row: np.ndarray
    column: np.ndarray
    values: np.ndarray  # (channels, cells), since NumPy is slow along a short last axis

    @classmethod
    def of(cls, parts: Sequence[np.ndarray], min_score: float) -> Self:
        """Picks the needed cells from a grid of (channels, rows, columns), whose channels may come in several parts."""
        place = np.flatnonzero(is_wanted(parts[0][channels.COVER], parts[0][channels.CENTRE], min_score))
        values = np.vstack([part.reshape(len(part), -1).take(place, axis=1) for part in parts])
        return cls(*np.divmod(place, parts[0].shape[2]), values)


def is_wanted(cover_logit: Any, centre_logit: Any, min_score: float) -> Any:
    """Says which cells are needed. It works on tensors too, so that a GPU sends back only those."""
    return (cover_logit >= float(logit(MIN_COVER))) | (centre_logit >= float(logit(min_score)))


def find_plants(cells: LeafCells, min_score: float) -> Detections:
    """Returns boxes in the tile's pixels. A plant's class is a first guess, made without the field's rows."""
    values, score = cells.values, expit(cells.values[channels.CENTRE])
    log_sides = values[channels.LOG_SIZE].clip(*LOG_SIZE_LIMITS)
    sides = np.exp(log_sides)
    middle = np.array([cells.column, cells.row], np.float32) + 0.5 + values[channels.OFFSET] * np.maximum(sides, 1)
    xyxy = np.vstack([middle - sides / 2, middle + sides / 2])
    if not len(peaks := _peaks(cells, score, xyxy.T, min_score)):
        return Detections.empty()
    plant, is_member = _best_peak(middle, sides, log_sides.mean(axis=0), peaks)

    def mean_by_plant(weight: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weight = weight * is_member
        members = csc_array((weight, plant, np.arange(len(plant) + 1)), shape=(len(peaks), len(plant)))
        total = np.bincount(plant, weight)
        return members @ rows.T / total[:, None], total

    boxes, _ = mean_by_plant(score**2, xyxy)  # the cells near its centre see the whole plant best
    mean_channels, leaf_area = mean_by_plant(expit(values[channels.COVER]), values)
    traits = Traits.of(np.minimum(leaf_area / area(boxes), 1), mean_channels)
    class_id = np.where(traits.crop_logit > 0, CROP, WEED).astype(np.int16)
    return Detections((boxes * channels.CELL_PX).astype(np.float32), score[peaks], class_id, traits.values)


def _best_peak(
    middle: np.ndarray, sides: np.ndarray, log_size: np.ndarray, peaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each cell, the peak whose box agrees best with its own, and whether it agrees well enough."""
    _, near = KDTree(middle[:, peaks].T).query(middle.T, range(1, min(PEAKS_TRIED, len(peaks)) + 1))
    near_cell = peaks.take(near.T)
    apart = (middle[:, None] - middle.take(near_cell, axis=1)) / (sides.take(near_cell, axis=1) / 2 + 0.5)
    disagreement = np.sqrt(np.square(apart).sum(axis=0)) + np.abs(log_size - log_size.take(near_cell))
    plant = near[np.arange(len(near)), disagreement.argmin(axis=0)]
    is_member = disagreement.min(axis=0) < MAX_DISAGREEMENT
    plant[peaks], is_member[peaks] = np.arange(len(peaks)), True
    return plant, is_member


def _peaks(cells: LeafCells, score: np.ndarray, xyxy: np.ndarray, min_score: float) -> np.ndarray:
    """Returns the cells that score higher than their neighbours, and higher than any other with nearly the same box."""
    if not len(rows := np.flatnonzero(score >= min_score)):
        return rows
    place = cells.row[rows], cells.column[rows]
    scores = np.zeros((place[0].max() + 1, place[1].max() + 1), np.float32)
    scores[place] = score[rows]
    rows = rows[cv2.dilate(scores, np.ones((3, 3), np.uint8))[place] == score[rows]]
    a, b = overlapping_pairs(xyxy[rows])
    is_same = iou(xyxy[rows[a]], xyxy[rows[b]]) > SAME_PLANT_IOU
    return np.delete(rows, np.where(score[rows[a]] < score[rows[b]], a, b)[is_same])
