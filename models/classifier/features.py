"""Describing each plant by how it differs from the crop around it. Such features work for a crop of any species."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logit

from weedscout.models.classifier.field_plants import FieldPlants
from weedscout.models.classifier.row_model import Feature
from weedscout.models.plant_channels import SAME_KIND_RADIUS
from weedscout.models.traits import Traits
from weedscout.parallel import blocks, by_blocks, for_each, in_parallel

SQUARE_M = 2.0  # light, soil and growth change over a field, so a plant is compared with the crop in its own square
FIELD_WEIGHT = 4  # in each square, the whole field's crop counts as this many plants
MAX_LOGIT = 5.0
GAP_LIMITS = 0.2, 3.0
STAND_SPACING_M = 1e5


@dataclass(frozen=True, eq=False, kw_only=True)
class CropAround:
    """The weighted sums of the crop's measures in each square.

    The whole field's mean is mixed in, so that a square with few plants still gets a sound value.
    """

    weight: np.ndarray  # of each plant
    square_weight: np.ndarray
    totals: np.ndarray  # (measures, squares)


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    """How some plants compare with the crop around them."""

    features: list[Feature]  # for the row model
    crop_size_m: np.ndarray  # that crop's typical size
    unlikeness: list[np.ndarray]  # how far each plant's size, colour and embedding are from that crop's


@dataclass(frozen=True, eq=False)
class PlantFeatures:
    plants: FieldPlants
    class_is_weed: np.ndarray
    is_clear: np.ndarray  # Faint detections are judged like the others, but are no evidence about the field.

    def first_guess(self, rows: np.ndarray | slice) -> np.ndarray:
        """Returns the logit that each of these plants is crop, according to the network alone."""
        plants = self.plants[rows]
        if plants.traits.shape[1]:
            return Traits(plants.traits).crop_logit.clip(-MAX_LOGIT, MAX_LOGIT)
        confidence_logit = logit((1 + plants.score.clip(0, 0.98)) / 2)
        return np.where(self.class_is_weed[plants.class_id], -confidence_logit, confidence_logit)

    def crop_around(self, crop_chance: np.ndarray) -> CropAround:
        weight, square = (crop_chance**2 * self.plants.size_m + 1e-9).astype(np.float32), self.square

        def sums(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            squares, place = np.unique(square[rows], return_inverse=True)
            weighted = _measures(self.plants[rows]) * weight[rows]
            return squares, np.array([np.bincount(place, measure) for measure in weighted], np.float32)

        square_weight = np.bincount(square, weight)
        totals = np.zeros((len(_measures(self.plants[:0])), len(square_weight)), np.float32)
        for squares, part in in_parallel(sums, blocks(len(weight))):
            totals[:, squares] += part
        field_weight = FIELD_WEIGHT * np.average(weight, weights=weight)
        totals += field_weight * totals.sum(axis=1, keepdims=True) / weight.sum()
        return CropAround(weight=weight, square_weight=(square_weight + field_weight).astype(np.float32), totals=totals)

    def compare(self, rows: np.ndarray | slice, crop: CropAround) -> Comparison:
        """Compares each of these plants with the weighted mean of the others in its square."""
        plants, square = self.plants[rows], self.square[rows]
        apart, square_weight = _measures(plants), crop.square_weight[square]
        apart *= square_weight
        apart -= crop.totals.take(square, axis=1)
        apart /= square_weight - crop.weight[rows]
        (larger,), shape, colour, embedding = np.split(apart, [1, 3, 6])
        crop_size_m = plants.size_m * np.exp(-larger)
        features = [
            Feature(np.ones(len(plants), np.float32), expected=0, spread=2),
            Feature(np.maximum(-larger, 0), expected=-0.5, spread=1),
            Feature(np.maximum(larger, 0), expected=0, spread=0.7),
        ]
        if not plants.traits.shape[1]:
            features.append(Feature(self.first_guess(rows), expected=1, spread=0.5))
            return Comparison(features=features, crop_size_m=crop_size_m, unlikeness=[])

        traits = Traits(plants.traits)
        colour_apart, embedding_apart = (np.sqrt(np.einsum("kn,kn->n", part, part)) for part in (colour, embedding))
        features += [
            Feature(traits.species_logit.clip(-MAX_LOGIT, MAX_LOGIT), expected=0.25, spread=0.25),
            Feature(traits.like_sown_logit.clip(-MAX_LOGIT, MAX_LOGIT), expected=0.5, spread=0.25),
            Feature(embedding_apart - SAME_KIND_RADIUS, expected=-0.8, spread=0.5),
            Feature(colour_apart, expected=-0.2, spread=0.5),
            Feature(shape.T, expected=0, spread=0.5),
            Feature(colour.T, expected=0, spread=0.5),
            Feature(embedding.T, expected=0, spread=0.25),
        ]
        unlikeness = [larger, colour_apart, embedding_apart]
        return Comparison(features=features, crop_size_m=crop_size_m, unlikeness=unlikeness)

    @cached_property
    def square(self) -> np.ndarray:
        """The number of the square that each plant lies in."""
        column, row = (((axis_m - axis_m.min()) / SQUARE_M).astype(np.int64) for axis_m in self.plants.xy_m.T)
        key = self.plants.stand.astype(np.int64) << 40 | column << 20 | row
        squares = np.unique(np.concatenate(list(in_parallel(lambda rows: np.unique(key[rows]), blocks(len(key))))))
        return by_blocks(lambda rows: np.searchsorted(squares, key[rows]), len(key))


def _measures(plants: FieldPlants) -> np.ndarray:
    """Returns (measures, plants): the log of the size and, from a plant detector, the shape, colour and embedding."""
    measures = [np.log(plants.size_m)]
    if plants.traits.shape[1]:
        traits = Traits(plants.traits)
        measures += [np.log(traits.leaf_share + 0.02), 4 * plants.score, *traits.colour.T, *traits.embedding.T]
    return np.array(measures, np.float32)


def gap_to_crop(features: PlantFeatures, is_crop: np.ndarray) -> np.ndarray:
    """Returns the log of each plant's distance from the nearest other crop plant. It is zero where their boxes touch.

    That tells a leaf of the crop that was boxed by itself from a plant of its own.
    """
    plants = features.plants
    if is_crop.sum() < 2:
        return np.zeros(len(plants))

    def places_m(rows: np.ndarray) -> np.ndarray:
        return plants.xy_m.take(rows, axis=0) + STAND_SPACING_M * plants.stand[rows, None]

    # Searching is twice as fast when plants that are neighbours on the ground are neighbours in memory.
    order = np.argsort(features.square)
    crop, size_m, gap = order[is_crop[order]], plants.size_m, np.empty(len(plants), np.float32)
    tree = KDTree(by_blocks(lambda part: places_m(crop[part]), len(crop)), balanced_tree=False, compact_nodes=False)

    def measure(part: slice) -> None:
        apart_m, nearest = tree.query(places_m(rows := order[part]), 2)
        other = np.arange(len(rows)), is_crop[rows].astype(int)  # A crop plant is its own nearest.
        touching_m = (size_m[rows] + size_m[crop[nearest[other]]]) / 2
        gap[rows] = np.log((apart_m[other] / touching_m).clip(*GAP_LIMITS))

    for_each(measure, blocks(len(plants)))
    return gap
