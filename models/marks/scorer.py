"""Learning what weed looks like from marks that say only that it is somewhere near.

A mark of weed has at least one weedy cell in its bag, and any other mark has none. That is multiple-instance learning:
each cell gets a linear score, and a bag gets the soft maximum of its cells' scores. Fitting alternates between finding
the cells that stand for each bag, and the regression that teaching uses. It has local optima, so its start matters.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from weedscout.models.classifier.regression import fit
from weedscout.models.marks.witnesses import witness_shares
from weedscout.models.patches.marks import Marks, spread_evenly
from weedscout.models.patches.projection import CODE_BYTES, CODE_LENGTH

SHIFT_SD, TREND_SD = 3.0, 1.5  # how far each may move a typical cell's score, as a standard deviation
# The soft maximum is this sharp, for scores that are measured in their standard deviations. If it were fixed, the small
# weights of a fit to few marks would turn it into a mean.
SHARPNESS, LEAST_SPREAD = 2.5, 0.05
ROUNDS = 2  # after the first guess
GUESSING_PLACES = 40  # of each kind
BLOCK_CELLS = 4096  # This many codes, as floats, fit in the processor's cache.


@dataclass(frozen=True, eq=False)
class Scorer:
    shift: float
    weights: np.ndarray  # for a code's bytes
    sharpness: float = 1.0  # of the soft maximum

    @classmethod
    def fit(cls, marks: Marks, is_yes: np.ndarray) -> Self:
        few = np.concatenate([spread_evenly(np.flatnonzero(is_kind), GUESSING_PLACES) for is_kind in (is_yes, ~is_yes)])
        guessed = witness_shares(sample := marks[few], is_yes[few])
        scorer = cls._fit_to_shares(sample, is_yes[few], guessed)
        shares = scorer._shares(marks)
        shares[few] = guessed
        for _ in range(ROUNDS):
            # Whole steps would swing between the cells that mislead this fit, and those that misled the one before.
            shares = (shares + scorer._shares(marks)) / 2
            scorer = cls._fit_to_shares(marks, is_yes, shares)
        return scorer

    @classmethod
    def _fit_to_shares(cls, marks: Marks, is_yes: np.ndarray, shares: np.ndarray) -> Self:
        """Fits the regression to each bag's mean, in which its cells have these shares."""
        scale = TREND_SD / CODE_LENGTH
        inputs = np.c_[np.full(len(marks), SHIFT_SD), scale * (shares[:, None] @ marks.floats)[:, 0]]
        fitted = fit(inputs, np.zeros(len(marks)), is_yes, balanced_weights(marks.group, is_yes)).weights
        weights = (scale * fitted[1:]).astype(np.float32)
        spread = float((marks.floats @ weights)[marks.is_cell].std())
        return cls(SHIFT_SD * float(fitted[0]), weights, SHARPNESS / max(spread, LEAST_SPREAD))

    def _shares(self, marks: Marks) -> np.ndarray:
        return softmax(marks.floats @ (self.sharpness * self.weights) + marks.padding, axis=1)

    def of_bags(self, marks: Marks) -> np.ndarray:
        evidence = self.evidence(marks.bags.reshape(-1, CODE_BYTES)).reshape(marks.is_cell.shape)
        return self.of_mean(evidence.mean(axis=1, where=marks.is_cell))

    def evidence(self, codes: np.ndarray) -> np.ndarray:
        """Returns a number for each cell, such that `of_mean` gives the score of any bag from its cells' mean."""
        scores, weights = np.empty(len(codes), np.float32), self.sharpness * self.weights
        for start in range(0, len(codes), BLOCK_CELLS):
            block = slice(start, start + BLOCK_CELLS)
            np.matmul(codes[block].astype(np.float32), weights, out=scores[block])
        return np.exp(scores.clip(-70, 70, out=scores), out=scores)  # The limits keep sums within a float's range.

    def of_mean(self, evidence: np.ndarray) -> np.ndarray:
        return self.shift + np.log(evidence) / self.sharpness


def balanced_weights(group: np.ndarray, is_yes: np.ndarray) -> np.ndarray:
    """Gives both answers the same total, since users mark what they look for, and not as often as it occurs.

    The places of one group are alike, so together they count for less than as many marks.
    """
    weight = np.bincount(group)[group] ** -0.5
    return weight * weight.sum() / 2 / np.bincount(is_yes, weight)[is_yes.astype(int)]
