"""A first guess at which cells of each mark are the weed. Multiple-instance learning calls them its witnesses.

The fit only improves on its first guess. A few leaves hardly move the mean of a bag, so a fit that starts from the
means may learn the sward around them instead, and never recover. One that starts from the oddest cells may learn stones
and flowers. So this looks for odd cells whose like recurs in the other marks of weed, and not in the rest.
"""

import numpy as np
from scipy.special import softmax

from weedscout.models.patches.marks import Marks

CANDIDATES = 16  # of each bag
SHRINKAGE = 0.05  # of the mean variance, so that no direction in which a few marks happen not to vary counts too much
LIKENESS_POWER = 4  # Only cells that are much alike support each other.
SHARPNESS = 2.0  # for support that is measured in its standard deviations


def witness_shares(marks: Marks, is_yes: np.ndarray) -> np.ndarray:
    """Returns the share that each cell has in standing for its bag. Time grows with the square of the marks."""
    cells = _whitened(marks.floats, marks.is_cell & ~is_yes[:, None]) * marks.is_cell[..., None]
    oddness = np.linalg.norm(cells, axis=2)
    candidates = np.argsort(-oddness, axis=1, kind="stable")[:, :CANDIDATES]
    bag = np.arange(len(marks))[:, None]
    directions = (cells[bag, candidates] / (oddness[bag, candidates, None] + 1e-6)).reshape(candidates.size, -1)
    # This is the cosine between each candidate and its best match in each bag.
    likeness = (directions @ directions.T).reshape(*candidates.shape, *candidates.shape).max(axis=1).clip(0)
    # The places of one stroke overlap, so they would support each other's every cell.
    votes = np.where(is_yes, 1 / is_yes.sum(), -1 / (~is_yes).sum()) * (marks.group[:, None] != marks.group)
    support = np.einsum("ab,bac->ac", votes, likeness**LIKENESS_POWER)
    logits = np.full(oddness.shape, -np.inf, np.float32)
    logits[bag, candidates] = SHARPNESS * support / (support.std() + 1e-9)
    return softmax(logits + marks.padding, axis=1)


def _whitened(cells: np.ndarray, is_clean: np.ndarray) -> np.ndarray:
    """Returns the cells in units of the way that the clean ones vary."""
    cells = cells - cells[is_clean].mean(axis=0)
    clean = cells[is_clean]
    variances, axes = np.linalg.eigh(clean.T @ clean / len(clean))
    return cells @ (axes / np.sqrt(variances + SHRINKAGE * variances.mean() + 1))  # A code is rounded to whole numbers.
