"""Telling one field's crop from its weeds. It needs neither torch nor the pictures.

The network gives a first guess, which a taught model's examples correct. The rows then show what this field's crop
looks like. Where the rows cannot be trusted, a plant is spared only if it is surely crop.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np
from scipy.special import expit

from weedscout.models.classifier.beliefs import Beliefs
from weedscout.models.classifier.features import Comparison, CropAround, PlantFeatures, gap_to_crop
from weedscout.models.classifier.field_plants import FieldPlants
from weedscout.models.classifier.patchiness import MAX_LOG_RATIO, Places, patch_log_ratio
from weedscout.models.classifier.row_model import Feature, RowSpread, fit_weights, logit_by_looks
from weedscout.models.classifier.saved_examples import SURE_LOGIT, beliefs_without_rows
from weedscout.models.format.card import USUAL_GSD_M, ModelCard
from weedscout.models.traits import PLANT_CLASSES, Traits
from weedscout.parallel import blocks, by_blocks, for_each, one_blas_thread

MAX_PLANTS_FITTED, MIN_PLANTS_FITTED = 6000, 12
PASSES = 3
OFF_ROW_LOG_RATIO = -1.0
MAX_LOOKALIKE_SHARE = 0.25  # of the plants that look like the crop may stand off the rows
LEAST_LIKENESS = 0.3  # of the logit that the crop's typical plant gets for its looks
LEAST_CROP_SHARE = 0.05  # of the plants of a field whose rows do not help


class Verdict(Enum):
    """What the rows showed about the field's crop."""

    KNOWN_CROP = auto()
    STRANGE_CROP = auto()  # the plants on the rows were spared, though the network takes them for weeds
    ALIKE = auto()  # the plants on the rows cannot be told from those between them
    NO_ROWS = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class Labels:
    class_id: np.ndarray  # NO_PLANT for a lone speck, or what a taught model has learnt to be no plant
    certainty: np.ndarray  # the chance that crop or weed is right; NaN where the network's own label stands
    verdict: Verdict
    beliefs: Beliefs | None = None  # A plant detector's labels follow from these, and answers can correct them.


@dataclass(frozen=True, eq=False, kw_only=True)
class _RowEvidence:
    """Each plant's logit of crop is the sum of the two arrays."""

    by_looks: np.ndarray
    by_place: np.ndarray
    unlikeness: np.ndarray  # (n, 3): how far its size, colour and embedding are from those of the crop around it
    verdict: Verdict


@one_blas_thread()
def classify(card: ModelCard, plants: FieldPlants) -> Labels:
    features = PlantFeatures(plants, card.class_is_weed, ~card.is_faint(plants.score))
    if not card.describes_plants:
        return _corrected(card, plants, _learn_from_rows(features))
    if not len(plants):
        return Labels(class_id=plants.class_id, certainty=np.empty(0, np.float32), verdict=Verdict.NO_ROWS)
    start = beliefs_without_rows(card, plants)
    evidence = _learn_from_rows(features, start.crop_logit if card.examples else None)
    gap = gap_to_crop(features, (evidence.by_looks + evidence.by_place > SURE_LOGIT) | (start.crop_logit > 0))
    columns = evidence.by_looks.clip(-6, 6), evidence.by_place, evidence.unlikeness, gap
    context = by_blocks(lambda rows: np.column_stack([one[rows] for one in columns]).astype(np.float16), len(plants))
    beliefs, verdict = replace(start, context=context), evidence.verdict
    if verdict is Verdict.KNOWN_CROP:
        beliefs, certainty = _with_rows(card, features, beliefs, evidence)
        is_crop = (beliefs.crop_logit > 0) & features.is_clear
        if is_crop.any() and not card.examples and np.median(Traits(plants.traits).species_logit[is_crop]) < 0:
            verdict = Verdict.STRANGE_CROP
    elif card.examples:
        certainty = beliefs.certainty
    else:
        crop_plants = ((beliefs.crop_logit > 0) & features.is_clear).sum()
        if crop_plants < LEAST_CROP_SHARE * features.is_clear.sum():  # So few are mistakes or volunteers, and no crop.
            beliefs = replace(beliefs, crop_logit=np.minimum(beliefs.crop_logit, 0))
        certainty = _chance_of_label(beliefs, Traits(plants.traits).crop_logit)
    return Labels(class_id=beliefs.class_id(card.class_is_weed), certainty=certainty, verdict=verdict, beliefs=beliefs)


def _with_rows(
    card: ModelCard, features: PlantFeatures, start: Beliefs, evidence: _RowEvidence
) -> tuple[Beliefs, np.ndarray]:
    """Returns the beliefs that the rows give, and the chance that each label is right."""
    plants = features.plants
    crop_logit, plant_logit = _with_patches(card, features, evidence.by_looks + evidence.by_place)
    margin = crop_logit - SURE_LOGIT  # Sparing a weed is worse than spraying a crop plant.
    is_crop = (margin > 0) & (start.plant_logit > 0)
    if is_crop.any():  # Where looks tell so much, standing in a row does not make up for them.
        least_logit = min(LEAST_LIKENESS * np.median(evidence.by_looks[is_crop]), SURE_LOGIT)
        margin = np.minimum(margin, crop_logit - evidence.by_place - least_logit)
    margin = np.where(plants.is_in_closed_canopy, np.minimum(margin, start.crop_logit), margin)
    plant_logit = np.where(margin > 0, np.maximum(plant_logit, SURE_LOGIT), plant_logit)
    plant_logit = np.minimum(plant_logit, start.plant_logit)
    if card.examples:
        # A weed that the user has named is still that weed when it stands in a row.
        target_logit = start.species_logit[:, card.class_is_weed[len(PLANT_CLASSES) :]].max(axis=1, initial=-np.inf)
        margin = np.minimum(margin, np.maximum(-target_logit, start.crop_logit))
    beliefs = replace(start, plant_logit=plant_logit.astype(np.float32), crop_logit=margin.astype(np.float32))
    return beliefs, _chance_of_label(beliefs, crop_logit)


def _chance_of_label(beliefs: Beliefs, crop_logit: np.ndarray) -> np.ndarray:
    return expit(np.where(beliefs.crop_logit > 0, crop_logit, -crop_logit)).astype(np.float32)


def _with_patches(card: ModelCard, features: PlantFeatures, crop_logit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each plant's logit of crop, given the weeds around it, and its logit of being a plant at all."""
    plants, places = features.plants, Places(features.plants.stand, features.plants.xy_m)
    plant_logit = by_blocks(lambda rows: _plant_logit(card, plants[rows]), len(plants))
    log_ratio = np.zeros(len(plants), np.float32)

    def weed_chance(rows: slice) -> np.ndarray:
        return expit(log_ratio[rows] - crop_logit[rows]) * expit(log_ratio[rows] + plant_logit[rows])

    for _ in range(PASSES):
        log_ratio = patch_log_ratio(places, by_blocks(weed_chance, len(plants)), features.is_clear)
    return crop_logit - np.minimum(log_ratio, 0), plant_logit + log_ratio


def _plant_logit(card: ModelCard, plants: FieldPlants) -> np.ndarray:
    """The card's least leaf area was set on weedy pictures. On clean ground, a speck must pass it by a wider margin."""
    traits = Traits(plants.traits)
    green_m2 = np.multiply(*plants.sides_m.T) * traits.leaf_share * traits.greenness
    margin = np.log((green_m2 + 1e-9) / (card.min_green_m2 + 1e-9)).clip(0)
    # On the cleanest ground, the least leaf area also grows with the pixels.
    return margin / (1 + np.log(np.maximum(plants.gsd_m / USUAL_GSD_M, 1)) / MAX_LOG_RATIO)


def _learn_from_rows(plant_features: PlantFeatures, taught_logit: np.ndarray | None = None) -> _RowEvidence:
    """`taught_logit` is a taught model's logit of crop. It is a start, and the rows decide how far to believe it."""
    plants = plant_features.plants
    is_evidence = plants.has_row & plant_features.is_clear
    fitted = np.flatnonzero(is_evidence)
    if len(fitted) < MIN_PLANTS_FITTED:
        nothing = np.zeros((len(plants), 5), np.float32)
        return _RowEvidence(
            by_looks=nothing[:, 0], by_place=nothing[:, 1], unlikeness=nothing[:, 2:], verdict=Verdict.NO_ROWS
        )
    fitted = fitted[:: len(fitted) // MAX_PLANTS_FITTED + 1]
    sample, spread, count = plants[fitted], RowSpread(), len(plants)
    by_place = by_blocks(lambda rows: spread.log_ratio(plants[rows], plants[rows].size_m), count)
    by_looks = by_blocks(plant_features.first_guess, count) / 2 if taught_logit is None else taught_logit.copy()
    unlikeness = np.empty((count, 3 if plants.traits.shape[1] else 0), np.float16)

    def features_of(rows: np.ndarray | slice, comparison: Comparison) -> list[Feature]:
        taught = [] if taught_logit is None else [Feature(taught_logit[rows], expected=0.5, spread=0.5)]
        return [*comparison.features, *taught]

    def judge(crop: CropAround, spread: RowSpread, weights: list[np.ndarray], rows: slice) -> None:
        comparison = plant_features.compare(rows, crop)
        by_place[rows] = spread.log_ratio(plants[rows], comparison.crop_size_m)
        by_looks[rows] = logit_by_looks(features_of(rows, comparison), weights)
        for column, values in enumerate(comparison.unlikeness):
            unlikeness[rows, column] = values

    for _ in range(PASSES):
        crop_chance = by_blocks(lambda rows: expit(by_looks[rows] + by_place[rows]) * is_evidence[rows], count)
        comparison = plant_features.compare(fitted, crop := plant_features.crop_around(crop_chance))
        spread = spread.refitted(sample, comparison.crop_size_m, crop_chance[fitted])
        weights = fit_weights(features_of(fitted, comparison), spread.log_ratio(sample, comparison.crop_size_m))
        for_each(partial(judge, crop, spread, weights), blocks(count))

    # The third of the crop that looks most like it must stand on the rows. Otherwise looks say nothing.
    looks, is_off_row = by_looks[fitted], by_place[fitted] < OFF_ROW_LOG_RATIO
    most_alike = np.argsort(-looks, kind="stable")[: max(int(expit(looks).sum() / 2), MIN_PLANTS_FITTED)]
    verdict = Verdict.ALIKE if is_off_row[most_alike].mean() > MAX_LOOKALIKE_SHARE else Verdict.KNOWN_CROP
    return _RowEvidence(by_looks=by_looks, by_place=by_place, unlikeness=unlikeness, verdict=verdict)


def _corrected(card: ModelCard, plants: FieldPlants, evidence: _RowEvidence) -> Labels:
    """Keeps the labels of a model that is no plant detector, except where the rows make the opposite sure.

    The rows never overrule what a user has taught, since the weeds that needed teaching often stand in them.
    """
    class_id, certainty = plants.class_id.copy(), np.full(len(plants), np.nan, np.float32)
    if evidence.verdict is Verdict.KNOWN_CROP and not card.is_fine_tuned_on_answers:
        crop_logit, is_weed = evidence.by_looks + evidence.by_place, card.class_is_weed[class_id]
        logit_against = np.where(is_weed, crop_logit, -crop_logit)
        is_wrong = plants.has_row & (logit_against > SURE_LOGIT)
        commonest = [
            np.bincount(class_id, minlength=len(card.classes))[kind].argmax()
            for kind in (card.class_is_weed, ~card.class_is_weed)
        ]
        weed_id, crop_id = (
            np.flatnonzero(card.class_is_weed)[commonest[0]],
            np.flatnonzero(~card.class_is_weed)[commonest[1]],
        )
        class_id[is_wrong] = np.where(is_weed[is_wrong], crop_id, weed_id)
        certainty[is_wrong] = expit(logit_against[is_wrong])
        if (is_wrong & is_weed).sum() > (~is_weed).sum():
            return Labels(class_id=class_id, certainty=certainty, verdict=Verdict.STRANGE_CROP)
    return Labels(class_id=class_id, certainty=certainty, verdict=evidence.verdict)
