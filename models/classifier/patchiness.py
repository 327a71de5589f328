"""Weeds grow in patches. So a doubtful plant is more likely a weed among others than it is on clean ground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

SPREAD_M = 1.0
CLUMPING = 0.5  # the negative binomial's k, as counts of arable weeds commonly have it
MAX_LOG_RATIO = 2.0
SQUARES_A_SPREAD = 2


class _Squares(NamedTuple):
    """A grid over one stand."""

    rows: np.ndarray | slice  # the stand's plants
    flat: np.ndarray  # each one's square
    shape: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Places:
    stand: np.ndarray  # which piece of ground each plant is on; each piece has its own coordinates
    xy_m: np.ndarray

    def near(self, weights: np.ndarray) -> np.ndarray:
        """Returns, for each plant, the sum of the other plants' weights, each reduced by a Gaussian of its distance."""
        total = np.empty(len(weights), np.float32)
        for rows, flat, shape in self._grids:
            counts = np.bincount(flat, weights[rows], shape[0] * shape[1]).astype(np.float32).reshape(shape)
            near = cv2.GaussianBlur(
                counts, (6 * SQUARES_A_SPREAD + 1,) * 2, SQUARES_A_SPREAD, borderType=cv2.BORDER_CONSTANT
            )
            total[rows] = near.take(flat)
        return (total * (2 * math.pi * SQUARES_A_SPREAD**2) - weights).clip(0)

    @cached_property
    def _grids(self) -> list[_Squares]:
        parts: Sequence[np.ndarray | slice] = [slice(None)]
        if np.ptp(self.stand):
            order = np.argsort(self.stand, kind="stable")
            parts = np.split(order, np.flatnonzero(np.diff(self.stand[order])) + 1)
        grids = []
        for rows in parts:
            east, north = (
                ((x_m - x_m.min()) * (SQUARES_A_SPREAD / SPREAD_M)).astype(np.intp) for x_m in self.xy_m[rows].T
            )
            shape = int(east.max()) + 1, int(north.max()) + 1
            grids.append(_Squares(rows, east * shape[1] + north, shape))
        return grids


def patch_log_ratio(plants: Places, weed_chance: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Returns how much weedier each plant's surroundings are than the field, leaving the plant itself out.

    Where weeds are few everywhere, a lack of them nearby says little, and the ratio stays near one.
    """
    weed_chance = weed_chance * is_counted
    weeds, neighbours = plants.near(weed_chance), plants.near(is_counted)
    weed_share = float(weed_chance.sum() / max(is_counted.sum(), 1))
    return np.log((CLUMPING + weeds) / (CLUMPING + weed_share * neighbours)).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
