"""Choosing which plants to ask the user about, so that a few answers teach the model as much as possible."""

import numpy as np

from weedscout.geo.plants import Plants
from weedscout.geo.points import are_inside
from weedscout.geo.unexplained import green_m2
from weedscout.models.classifier.questions import most_alike, most_telling
from weedscout.models.detections import NO_PLANT
from weedscout.models.format.card import ModelCard
from weedscout.survey.review.snapshot import Snapshot

MAX_CANDIDATES = 100_000
SAME_PLACE_M = 0.002
GREEN_EVERY = 6  # Where unexplained green keeps ground from counting as seen, one question in this many is about it.
MIN_LEAF_SHARE = 0.25  # of the box of the smallest weed that the model finds; smaller specks are not asked about
# A model that does not know a field is often confidently wrong, so some plants that it is sure of are asked about too.
SURE_WEIGHT = 0.25
GOLDEN = (5**0.5 - 1) / 2


def choose_questions(snapshot: Snapshot, count: int) -> Plants:
    """Returns up to `count` unanswered plants and patches of green, in the order in which to ask about them."""
    taught, field, gsd_m = snapshot.taught, snapshot.taught.table.described, snapshot.summary["gsd_m"]
    if field is None or taught.examples is None:
        found = snapshot.found[_thinned(np.flatnonzero(~snapshot.found.is_checked))]
        found = found[are_inside(snapshot.weed_map.field, found.xy_m)]
        return found[_spread_sample(found, snapshot.card, gsd_m, count)]
    plants = taught.predicted[most_telling(field, taught.examples, _candidates(snapshot), count)]
    green = snapshot.found[_thinned(np.flatnonzero(snapshot.found.class_id == NO_PLANT))]
    green = green[are_inside(snapshot.weed_map.unexplained, green.xy_m)]
    green = green[_spread_sample(green, snapshot.card, gsd_m, count)]
    return Plants.join([plants, green])[interleaved(len(plants), len(green), GREEN_EVERY)[:count]]


def interleaved(usual_count: int, other_count: int, every: int) -> np.ndarray:
    """Returns the order in which to ask two joined lists of questions, so that one in `every` is from the second."""
    return np.argsort(np.r_[np.arange(usual_count), (every - 1) * np.arange(1, other_count + 1) - 0.5])


def choose_alike(snapshot: Snapshot, xy_m: np.ndarray, count: int) -> Plants:
    """Returns up to `count` unanswered plants that look like the one at `xy_m`, and that the map labels as it."""
    plants, field = snapshot.taught.predicted, snapshot.taught.table.described
    rows = np.flatnonzero(np.abs(plants.xy_m[:, 0] - xy_m[0]) < SAME_PLACE_M)
    rows = rows[np.abs(plants.xy_m[rows, 1] - xy_m[1]) < SAME_PLACE_M]
    if field is None or not len(rows):
        return Plants.join([])
    others = _candidates(snapshot)
    others = others[(others != rows[0]) & (plants.class_id[others] == plants.class_id[rows[0]])]
    return plants[most_alike(field, rows[0], others, count)]


def _candidates(snapshot: Snapshot) -> np.ndarray:
    """Returns the rows of the detections in the field that have no answer."""
    rows = _thinned(np.flatnonzero(~snapshot.taught.is_answered))
    return rows[are_inside(snapshot.weed_map.field, snapshot.taught.predicted.xy_m[rows])]


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // MAX_CANDIDATES + 1]


def _spread_sample(found: Plants, card: ModelCard, gsd_m: float, count: int) -> np.ndarray:
    """Returns up to `count` indices into `found`, in the order in which to ask about them.

    This serves for plants without descriptors, and for unexplained green. Wherever the user stops, the questions so far
    are a fair sample of weeds, crop and green of every size, weighted towards the doubtful.
    """
    is_green = found.class_id == NO_PLANT
    kind = np.where(is_green, 2, card.class_is_weed[found.class_id])
    size = found.size_m / (smallest_m := card.smallest_weed_px * max(gsd_m, card.gsd_m or 0))
    leaf_share = green_m2(found) / smallest_m**2
    weight = np.where(card.is_doubtful(found.class_id, found.score, found.certainty), 1, SURE_WEIGHT)
    weight = np.where(is_green, np.where(leaf_share < MIN_LEAF_SHARE, 0, np.minimum(leaf_share, 1)), weight)
    # Each kind's total weight is reduced to its square root, so that a thousand specks do not crowd out the crop.
    weight /= np.maximum(np.bincount(kind, weight), 1e-9)[kind] ** 0.5
    if not len(rows := np.flatnonzero(weight)):
        return rows
    rows = rows[np.argsort(kind[rows] + size[rows] / (1 + size[rows]), kind="stable")]
    places = (0.5 + GOLDEN * np.arange(20 * count)) % 1  # Steps of the golden ratio spread evenly, and never bunch.
    chosen = rows[np.searchsorted(np.cumsum(weight[rows])[:-1], places * weight.sum())]
    if len(rows) <= count:  # There is room for them all, so add those that the sample missed.
        chosen = np.r_[chosen, rows]
    return chosen[np.sort(np.unique(chosen, return_index=True)[1])][:count]
