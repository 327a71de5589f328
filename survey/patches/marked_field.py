"""A described field, once the user's marks have taught it what its weeds look like."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from scipy.spatial import KDTree

from weedscout.geo.grid import Grid
from weedscout.models.format.card import ModelCard, class_number
from weedscout.models.marks.likeness import distance_to_nearest, mean_codes, unlike_from
from weedscout.models.marks.scorer import Scorer
from weedscout.models.marks.weed_classifier import LEAST_MARKS, THRESHOLD, WeedClassifier
from weedscout.models.patches.card import CARD
from weedscout.models.patches.marks import NOT_WEED, Marks, SavedMarks
from weedscout.survey.patches.blocks import NO_BLOCK, Blocks, Sample
from weedscout.survey.patches.cells import Cells
from weedscout.survey.store.corrections import Correction, places_m
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.manifest import Manifest, MarksSource
from weedscout.survey.store.viewpoints import Viewpoints

PLACES_A_MARK = 4  # A stroke counts as a new mark after this many places.


@dataclass(frozen=True, eq=False, kw_only=True)
class DescribedField:
    """What stays the same from one mark to the next."""

    cells: Cells
    field: shapely.Geometry
    saved: Marks  # from another field, in this one's codes
    saved_names: list[str]

    @classmethod
    def read(cls, journal: Journal, viewpoints: Viewpoints, manifest: Manifest, field: shapely.Geometry) -> Self:
        cells, saved, names = Cells.read(journal, viewpoints), Marks.of([], np.empty(0), np.empty(0)), CARD.classes
        if (source := manifest.get("saved_marks")) and (tensors := journal.blob(source["sha256"])):
            saved, names = SavedMarks.read(tensors, source["targets"]).in_terms_of(cells.projection), source["targets"]
        return cls(cells=cells, field=field, saved=saved, saved_names=names)

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks.of(self.cells)

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(self.cells, self.blocks, self.field)


@dataclass(frozen=True, eq=False)
class WeedRasters:
    """What the marks say of a part of the field."""

    grid: Grid
    chance: np.ndarray  # of weed in each pixel's window; NaN where nothing was described
    is_weed: np.ndarray  # the ground to spray as weed
    target: np.ndarray  # the one that each window is most like, if it is weed


@dataclass(frozen=True, eq=False, kw_only=True)
class MarkedField:
    described: DescribedField
    names: list[str]  # of the targets
    marks: Marks  # those that the classifier is fitted to, with the saved ones first
    is_own: np.ndarray  # for each of them: whether it was made on this field
    own_xy_m: np.ndarray  # every place that is marked on this field
    own_target: np.ndarray

    @classmethod
    def of(cls, described: DescribedField, corrections: Sequence[Correction], viewpoints: Viewpoints) -> Self:
        cells, strokes = described.cells, [one for one in corrections if one.kind == "example"]
        names, targets = _targets(described.saved_names, strokes)
        lengths = [len(stroke.anchors) for stroke in strokes]
        xy_m, target = np.vstack([np.empty((0, 2)), *places_m(strokes, viewpoints)]), np.repeat(targets, lengths)
        group = np.cumsum([place % PLACES_A_MARK == 0 for length in lengths for place in range(length)])
        # A later mark replaces those whose middles its window holds.
        replaced = KDTree(xy_m).query_pairs(cells.window_m / 2, output_type="ndarray")[:, 0]
        bags = {row: bag for row in np.delete(np.arange(len(xy_m)), replaced) if len(bag := cells.bag(xy_m[row]))}
        rows = np.array(list(bags), int)
        marks = described.saved.followed_by(Marks.of(list(bags.values()), target[rows], group[rows]))
        return cls(
            described=described,
            names=names,
            marks=marks,
            is_own=marks.group >= len(np.unique(described.saved.group)),
            own_xy_m=xy_m[rows],
            own_target=target[rows],
        )

    @property
    def cells(self) -> Cells:
        return self.described.cells

    @property
    def has_enough_marks(self) -> bool:
        return min(self.marks.counts) >= LEAST_MARKS

    @cached_property
    def classifier(self) -> WeedClassifier:
        return WeedClassifier.fit(self.marks)

    def over(self, part: Grid) -> WeedRasters:
        """Maps a part of the cells' grid. A marked window is as the user said, whatever its chance."""
        chance, target = self._judged(self.cells.window_means(part, [scorer.evidence for scorer in self._scorers]))
        is_weed = self.is_weedy(chance)
        pixels, place = self.cells.windows_in(part, self.own_xy_m)
        is_marked_weed = self.own_target[place] != NOT_WEED
        is_weed.flat[pixels] = False
        is_weed.flat[pixels[is_marked_weed]] = True  # Weed goes last, to win an overlap.
        target.flat[pixels[is_marked_weed]] = self.own_target[place[is_marked_weed]]
        return WeedRasters(part, chance, is_weed, target)

    def at(self, xy_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chance of weed at each of a few described places, and the target that it is most like."""
        bags = [self.cells.bag(place_m) for place_m in xy_m]
        return self._judged([np.array([scorer.evidence(bag).mean() for bag in bags]) for scorer in self._scorers])

    def is_weedy(self, chance: np.ndarray) -> np.ndarray:
        return (chance >= THRESHOLD) & self.has_enough_marks

    @cached_property
    def sample_chance(self) -> np.ndarray:
        scorer = self.classifier.scorer
        return self.classifier.chance(scorer.of_mean(self.described.sample.window_means(self.cells, scorer.evidence)))

    @cached_property
    def sample_nearest_mark(self) -> tuple[np.ndarray, np.ndarray]:
        """The distance in metres from each block of the sample to the nearest marked place, and that place's row."""
        return KDTree(self.own_xy_m).query(self.described.blocks.xy_m[self.described.sample.blocks])

    @property
    def weedy_share(self) -> float:
        is_weed, (off_m, place) = self.is_weedy(self.sample_chance), self.sample_nearest_mark
        is_marked = off_m <= self.cells.window_m / 2
        is_weed[is_marked] = self.own_target[place[is_marked]] != NOT_WEED
        return float(is_weed.sum() / max(len(is_weed), 1))

    @property
    def unlike_share(self) -> float:
        is_unlike = ~self.is_known(self.described.sample.blocks)
        return float(is_unlike.sum() / max(len(is_unlike), 1))

    def apart(self, blocks: np.ndarray) -> np.ndarray:
        """Returns how far the look of each of these blocks is from that of the nearest mark."""
        return distance_to_nearest(self.described.blocks.mean_codes, blocks, self._mean_codes)

    def is_known(self, blocks: np.ndarray) -> np.ndarray:
        """Says whether the marks can speak for each of these blocks. If not, it is unseen."""
        is_known = (blocks != NO_BLOCK) & self.has_enough_marks
        if len(rows := blocks[is_known]):
            is_marked = np.isin(rows, self.described.blocks.at(self.own_xy_m))
            is_like = self.apart(rows) <= self._unlike_from
            is_known[is_known] = is_like | is_marked | ~self.described.blocks.is_whole[rows]
        return is_known

    def as_saved(self) -> SavedMarks:
        return SavedMarks(self.marks, self.names, self.cells.projection)

    @cached_property
    def _marked_targets(self) -> np.ndarray:
        return np.unique(self.marks.target[self.marks.is_weed]).astype(np.uint8)

    @cached_property
    def _scorers(self) -> list[Scorer]:
        """The scorer of any weed, and then one for each target, if there are several."""
        targets = self._marked_targets if len(self._marked_targets) > 1 else ()
        return [self.classifier.scorer, *(Scorer.fit(self.marks, self.marks.target == one) for one in targets)]

    def _judged(self, evidence: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chance and the target that follow from each scorer's mean evidence."""
        of_weed, *of_targets = (scorer.of_mean(mean) for scorer, mean in zip(self._scorers, evidence, strict=True))
        target = np.full(of_weed.shape, self._marked_targets.max(initial=0), np.uint8)
        if of_targets:
            target = self._marked_targets[np.argmax(of_targets, axis=0)]
        # More than three digits would mean nothing, and would double the size of the file.
        return self.classifier.chance(of_weed).astype(np.float16).astype(np.float32), target

    @cached_property
    def _mean_codes(self) -> np.ndarray:
        return mean_codes(self.marks)

    @cached_property
    def _unlike_from(self) -> float:
        return unlike_from(self.marks)


def keep_marks(journal: Journal, card: ModelCard, tensors: bytes) -> MarksSource:
    """Copies another field's marks into the journal, so that the run does not need their file."""
    journal.add_blob(sha256 := hashlib.sha256(tensors).hexdigest(), tensors)
    return MarksSource(name=card.name, targets=card.classes, sha256=sha256)


def _targets(known: list[str], strokes: Sequence[Correction]) -> tuple[list[str], np.ndarray]:
    """Returns the names of the targets, with any new ones added, and the target of each stroke."""
    names, targets = list(known), np.full(len(strokes), NOT_WEED)
    for row, stroke in enumerate(strokes):
        if stroke.label == "weed":
            targets[row] = class_number(stroke.species or CARD.classes[0], names)
    return names, targets
