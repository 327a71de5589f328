"""Measuring how often the map is right, from a random sample of plants that the classifier was not fitted to.

Every plant has a fixed place in a random order. The sample of the crop, or of the weeds, is the first of those that the
map calls so now. When teaching changes the map, the sample changes with it, and so stays fair.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from weedscout.geo.points import are_inside
from weedscout.models.detections import NO_PLANT
from weedscout.survey.products.answers import UNMATCHED
from weedscout.survey.products.taught_field import TaughtField
from weedscout.survey.store.summary_keys import Accuracy, AnswerFigures

MAX_SAMPLE = 2000
LEAST_CHECKED_SHARE = 0.8  # A sample may have a few gaps, since some plants cannot be told and are skipped.
Z_95 = 1.96


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """The first plants in the random order, of those in the field that the map gives one label."""

    rows: np.ndarray  # in the table's plants
    is_checked: np.ndarray
    is_right: np.ndarray
    population: float  # how many plants it is drawn from; infinite if they are many

    @classmethod
    def of(cls, taught: TaughtField, field: shapely.Geometry, is_weed: bool) -> Self:
        answers, predicted = taught.answers, taught.predicted
        has_label = np.append(taught.card.class_is_weed == is_weed, False)  # The last is for NO_PLANT.
        is_check = answers.is_spot_check & (answers.row != UNMATCHED)
        checked, said = answers.row[is_check], answers.plants.class_id[is_check]
        is_fair = ~taught.is_answered
        is_fair[checked] = True
        rows = np.flatnonzero(has_label[predicted.class_id] & is_fair)
        rank = _random_rank(predicted.xyxy_px[rows])
        is_whole = len(rows) <= MAX_SAMPLE
        first = np.arange(len(rows)) if is_whole else np.argpartition(rank, MAX_SAMPLE)[:MAX_SAMPLE]
        rows = rows[first[np.argsort(rank[first], kind="stable")]]
        rows = rows[are_inside(field, predicted.xy_m[rows])]
        return cls(
            rows=rows,
            is_checked=np.isin(rows, checked),
            is_right=np.isin(rows, checked[has_label[said]]),
            population=len(rows) if is_whole else np.inf,
        )

    @property
    def unchecked(self) -> np.ndarray:
        return self.rows[~self.is_checked]

    @property
    def counts(self) -> tuple[int, int]:
        """How many of the checks count, and how many of those found the map right."""
        checked = np.cumsum(self.is_checked)
        ends = np.flatnonzero(checked >= LEAST_CHECKED_SHARE * np.arange(1, len(checked) + 1))
        if not len(ends):
            return 0, 0
        return int(checked[ends[-1]]), int(self.is_right[: ends[-1] + 1].sum())

    def accuracy(self) -> Accuracy | None:
        checked, right = self.counts
        return as_accuracy(right, checked, self.population)


def as_accuracy(right: int, checked: int, population: float) -> Accuracy | None:
    if not checked:
        return None
    low, high = interval(right, checked, population)
    return {"checked": checked, "right": right, "low_95": round(low, 3), "high_95": round(high, 3)}


def interval(right: float, checked: int, population: float) -> tuple[float, float]:
    """Returns Wilson's 95% interval for a share, narrowed as the sample nears the whole population."""
    if not checked:
        return 0.0, 1.0
    share, doubt = right / checked, Z_95**2 * (1 - checked / population) / checked
    middle, half = share + doubt / 2, float(np.sqrt(doubt * share * (1 - share) + doubt**2 / 4))
    return max((middle - half) / (1 + doubt), 0.0), min((middle + half) / (1 + doubt), 1.0)


def next_checks(taught: TaughtField, field: shapely.Geometry, count: int) -> np.ndarray:
    """Returns the rows of the plants to check next. Each is of the label whose interval is then the wider."""
    samples = [Sample.of(taught, field, is_weed) for is_weed in (True, False)]
    waiting, counts = [sample.unchecked.tolist() for sample in samples], [sample.counts for sample in samples]
    asked = [0, 0]

    def expected_width(label: int) -> float:
        checked, right = counts[label]
        total = checked + asked[label]
        low, high = interval(total * (right + 1) / (checked + 1), total, samples[label].population)
        return high - low

    rows: list[int] = []
    while len(rows) < count and (labels := [label for label in (0, 1) if asked[label] < len(waiting[label])]):
        label = max(labels, key=expected_width)
        rows.append(waiting[label][asked[label]])
        asked[label] += 1
    return np.array(rows, int)


def answer_figures(taught: TaughtField, field: shapely.Geometry) -> AnswerFigures:
    class_id, has_checks = taught.answers.plants.class_id, taught.answers.is_spot_check.any()
    is_weed = taught.card.class_is_weed[class_id[class_id != NO_PLANT]]
    return {
        "crop": int((~is_weed).sum()),
        "weed": int(is_weed.sum()),
        "none": len(class_id) - len(is_weed),
        "taught": len(taught.examples or ()),
        "crop_accuracy": Sample.of(taught, field, is_weed=False).accuracy() if has_checks else None,
        "weed_accuracy": Sample.of(taught, field, is_weed=True).accuracy() if has_checks else None,
    }


def _random_rank(xyxy_px: np.ndarray) -> np.ndarray:
    """Hashes each plant's box, which stays the same when the flight is aligned again."""
    rank = np.zeros(len(xyxy_px), np.uint64)
    for corner in np.ascontiguousarray(xyxy_px, np.float32).view(np.uint64).T:
        rank = (rank ^ corner) * np.uint64(0x9E3779B97F4A7C15)
        rank = (rank ^ (rank >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return rank
