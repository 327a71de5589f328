"""The inputs from which answers are generalised to other plants.

A weighted sum of them is a Gaussian process. It has a shift for the whole field, a trend along each feature, and a bump
around each answered plant, so that a kind of plant can be learnt even if no straight boundary sets it apart.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from weedscout.models.classifier.beliefs import Beliefs
from weedscout.models.farthest_points import farthest_points

# No feature is divided by less than this, or among plants that are all alike, noise would look like a difference.
LEAST_SCALE = 0.15
MAX_CENTRES = 64
SAMPLE_PLANTS = 5000
# How far each part may move a typical plant's logit, as a standard deviation.
SHIFT_SD, TREND_SD, BUMP_SD = 1.0, 2.0, 2.0
BUMP_RADIUS = 0.7  # in the root mean square of the standardised features


@dataclass(frozen=True, eq=False, kw_only=True)
class Described:
    """Plants as the classifier knows them."""

    traits: np.ndarray
    size_m: np.ndarray
    score: np.ndarray
    beliefs: Beliefs

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(
            traits=self.traits[rows], size_m=self.size_m[rows], score=self.score[rows], beliefs=self.beliefs[rows]
        )

    @property
    def descriptors(self) -> np.ndarray:
        """The features that depend on the plant alone, and so mean the same in another field."""
        return np.column_stack([self.traits.astype(np.float32), np.log(self.size_m.clip(1e-4)), self.score])

    @property
    def features(self) -> np.ndarray:
        return np.hstack([self.descriptors, self.beliefs.context], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardises features, so that the distance between two unrelated plants of the field is about one."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, field: Described) -> Self:
        features = field[:: len(field) // SAMPLE_PLANTS + 1].features
        return cls(features.mean(axis=0), np.maximum(features.std(axis=0), LEAST_SCALE) * features.shape[1] ** 0.5)

    def __call__(self, plants: Described) -> np.ndarray:
        return (plants.features - self.mean) / self.scale


@dataclass(frozen=True, eq=False)
class Basis:
    centres: np.ndarray

    @classmethod
    def around(cls, points: np.ndarray) -> Self:
        """Centres the bumps on up to MAX_CENTRES of these standardised points, as far apart as they can be."""
        return cls(points[farthest_points(points, MAX_CENTRES)])

    def inputs(self, points: np.ndarray) -> np.ndarray:
        shift = np.full(len(points), SHIFT_SD)
        return np.column_stack([shift, TREND_SD * points, self._bumps(points) @ self._decorrelation])

    def combined(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns `inputs(points) @ weights`, several times faster."""
        shift, trend, bumps = np.split(weights, [1, 1 + points.shape[1]])
        total = points @ (TREND_SD * trend).astype(np.float32) + (SHIFT_SD * shift).astype(np.float32)
        return total + self._bumps(points) @ (self._decorrelation @ bumps).astype(np.float32)

    def _bumps(self, points: np.ndarray) -> np.ndarray:
        exponent = points @ self.centres.T
        exponent -= (points**2).sum(axis=1, keepdims=True) / 2
        exponent -= (self.centres**2).sum(axis=1) / 2
        exponent /= BUMP_RADIUS**2
        return np.exp(exponent, out=exponent)

    @cached_property
    def _decorrelation(self) -> np.ndarray:
        """Nyström's factor, which keeps overlapping bumps from counting twice."""
        overlap = self._bumps(self.centres).astype(float) + 0.01 * np.eye(len(self.centres))
        return BUMP_SD * np.linalg.inv(np.linalg.cholesky(overlap)).T
