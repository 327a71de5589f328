"""Learning what a field's crop looks like from where its plants stand.

Weeds grow anywhere, and the crop grows near the rows. So the plants' distances from the rows are a mixture of an even
spread and a narrow one, and a plant's looks say which of the two it belongs to. Expectation-maximisation fits both at
once. It never takes a plant on a row for certain crop, which is how it finds the weeds inside the rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import erf, expit

from weedscout.models.classifier.field_plants import FieldPlants

# Some of the crop stands anywhere, because it was spilt or its row was traced badly. Each field shows how much.
LEAST_STRAY_SHARE, MOST_STRAY_SHARE = 0.02, 0.1
SPREAD_PER_SIZE = 0.12  # the middle of a larger plant's box lies further from its stem
FIRST_SPREAD_M, LEAST_SPREAD_M = 0.025, 0.008
LEAF_REACH = 0.4  # how far a leaf that was boxed by itself lies from the row, in widths of the crop
ROUNDS = 12


@dataclass(frozen=True)
class RowSpread:
    """How far this field's crop stands from its rows."""

    spread_m: float = FIRST_SPREAD_M
    stray_share: float = LEAST_STRAY_SHARE

    def log_ratio(self, plants: FieldPlants, crop_size_m: np.ndarray) -> np.ndarray:
        """Returns how much likelier each plant's place is for the crop than for a weed. It is zero without rows."""
        near, far = self._densities(plants, crop_size_m)
        return np.nan_to_num(np.log(self.stray_share + (1 - self.stray_share) * (near + far)))

    def refitted(self, plants: FieldPlants, crop_size_m: np.ndarray, crop_chance: np.ndarray) -> Self:
        near, far = self._densities(plants, crop_size_m)
        per_density = crop_chance / (near + far + self.stray_share)
        weight, strays = per_density * near, self.stray_share * per_density.sum()
        stray_share = np.clip(strays / (crop_chance.sum() + 1e-9), LEAST_STRAY_SHARE, MOST_STRAY_SHARE)
        excess_m2 = plants.row_offset_m**2 - (SPREAD_PER_SIZE * plants.size_m) ** 2
        variance_m2 = (weight @ excess_m2 + 5 * FIRST_SPREAD_M**2) / (weight.sum() + 5)
        return type(self)(float(np.sqrt(max(variance_m2, LEAST_SPREAD_M**2))), float(stray_share))

    def _densities(self, plants: FieldPlants, crop_size_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the density of whole plants and of stray leaves at each plant's offset, over that of weeds."""

        def density(spread_m: np.ndarray) -> np.ndarray:
            half_spacing = plants.row_spacing_m / 2 / spread_m
            peak = half_spacing * math.sqrt(2 / math.pi) / erf(half_spacing / math.sqrt(2))
            return peak * np.exp(-0.5 * (plants.row_offset_m / spread_m) ** 2)

        leaf_share = 0.08 + 0.5 * (1 - plants.size_m / crop_size_m).clip(0)
        near = density(np.hypot(self.spread_m, SPREAD_PER_SIZE * plants.size_m))
        far = density(np.hypot(self.spread_m, LEAF_REACH * crop_size_m))
        return (1 - leaf_share) * near, leaf_share * far


@dataclass(frozen=True, eq=False)
class Feature:
    """One or more columns that describe the plants, and what their weights are expected to be in any field."""

    values: np.ndarray
    expected: float
    spread: float  # how far one field may move a weight

    @property
    def columns(self) -> np.ndarray:
        return self.values.reshape(len(self.values), -1)


def fit_weights(features: Sequence[Feature], by_place: np.ndarray) -> list[np.ndarray]:
    """Returns the weights of each feature that best explain where the plants stand. `by_place` is their log ratio."""
    blocks = [feature.columns for feature in features]
    widths = [block.shape[1] for block in blocks]
    expected = np.repeat([feature.expected for feature in features], widths)
    stiffness = np.repeat([feature.spread**-2.0 for feature in features], widths)
    inputs, weights = np.hstack(blocks, dtype=float), expected
    for _ in range(ROUNDS):
        by_looks = expit(logit := inputs @ weights)
        gradient = (expit(logit + by_place) - by_looks) @ inputs - stiffness * (weights - expected)
        curvature = (inputs.T * (by_looks * (1 - by_looks) + 0.01)) @ inputs + np.diag(stiffness)
        weights = weights + np.linalg.solve(curvature, gradient)
    return np.split(weights.astype(np.float32), np.cumsum(widths)[:-1])


def logit_by_looks(features: Sequence[Feature], weights: Sequence[np.ndarray]) -> np.ndarray:
    return np.sum([np.dot(feature.columns, part) for feature, part in zip(features, weights, strict=True)], axis=0)
