"""Matching the user's answers with the plants that they are about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from weedscout.geo.plants import Plants
from weedscout.models.classifier.basis import Described
from weedscout.models.classifier.learning import Examples
from weedscout.models.detections import NO_PLANT
from weedscout.models.format.card import ModelCard
from weedscout.parallel import by_blocks
from weedscout.survey.products.plant_table import PlantTable
from weedscout.survey.store.corrections import Correction, is_adrift, places_m
from weedscout.survey.store.viewpoints import Viewpoints

NEIGHBOURS = 4
SAME_CLICK_M = 0.015  # A plant that is added further than this from an earlier answer is a new plant.
SIZE_RATIO = 2.5  # the most that two boxes of one plant differ in size; a weed beside a crop plant differs by more
SEARCH_SQUARE_M = 2.0  # An answer is compared with the plants in its own square and the eight around it.
UNMATCHED = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Answers:
    """One row for each plant that has been answered, the latest first."""

    card: ModelCard  # with any species that the user has named
    plants: Plants  # each with the class that the user gave it
    row: np.ndarray  # in the table's plants, or UNMATCHED if the model did not detect it
    correction_id: np.ndarray
    sheet_size: np.ndarray  # how many plants were answered with the same tap
    is_spot_check: np.ndarray
    is_green_answered: np.ndarray  # for each of the table's patches of green

    def __len__(self) -> int:
        return len(self.row)

    def as_examples(self, field: Described, after_id: int = 0) -> Examples:
        """Returns the answers that teach. Spot checks measure the classifier, so it must never see them."""
        teaches = (self.row != UNMATCHED) & ~self.is_spot_check & (self.correction_id > after_id)
        return Examples(
            plants=field[self.row[teaches]],
            class_id=self.plants.class_id[teaches],
            weight=self.sheet_size[teaches] ** -0.5,  # A sheet's plants are alike, and one slip mislabels all.
            class_is_weed=self.card.class_is_weed,
        )


def match_answers(table: PlantTable, corrections: Sequence[Correction], viewpoints: Viewpoints) -> Answers:
    """The latest answer about a plant is the one that holds."""
    answered = [answer for one in corrections if one.kind == "plant" for answer in one.each_plant()][::-1]
    answers = _as_plants(answered, viewpoints)
    later, earlier = _same_plants(answers, answers)
    is_beside = np.linalg.norm(answers.xy_m[later] - answers.xy_m[earlier], axis=1) > SAME_CLICK_M
    is_new = np.array([one.is_added for one in answered], bool)[later] & is_beside
    latest = np.setdiff1d(np.arange(len(answered)), earlier[(later < earlier) & ~is_new])
    answered, answers = [answered[row] for row in latest], answers[latest]

    near, near_green = _rows_near(answers, table.plants), _rows_near(answers, table.green)
    green = replace(table.green[near_green], class_id=np.full(len(near_green), NO_PLANT, np.int16))
    found = Plants.join([table.plants[near], green])
    match = _nearest_detections(table.card, answered, answers, found)
    # An answer that has lost its frame and matches no detection is dropped, or it would put a plant where none is.
    kept = [row for row, one in enumerate(answered) if match[row] != UNMATCHED or not is_adrift(one, viewpoints)]
    # An answer takes the box of the detection that it matches, which fits even if another frame now shows the plant.
    answers = Plants.join([found, answers])[np.where(match == UNMATCHED, len(found) + np.arange(len(match)), match)]
    answered, answers, match = [answered[row] for row in kept], answers[np.array(kept, int)], match[kept]
    card, class_id = _assign_classes(table.card, answered, answers.class_id)

    is_green_answered = np.zeros(len(table.green), bool)
    is_green_answered[near_green[match[match >= len(near)] - len(near)]] = True
    for covered in KDTree(green.xy_m).query_ball_point(answers.xy_m, answers.size_m / 2):
        is_green_answered[near_green[covered]] = True
    sheet_sizes = {one.id: len(one.anchors) for one in corrections}
    is_sure = np.ones(len(answers), bool)
    return Answers(
        card=card,
        plants=replace(answers, class_id=class_id, certainty=is_sure.astype(np.float32), is_checked=is_sure),
        row=np.r_[near, np.full(len(green) + 1, UNMATCHED)][match],
        correction_id=np.array([one.id for one in answered], int),
        sheet_size=np.array([sheet_sizes[one.id] for one in answered], int),
        is_spot_check=np.array([one.is_spot_check for one in answered], bool),
        is_green_answered=is_green_answered,
    )


def _nearest_detections(card: ModelCard, answered: Sequence[Correction], answers: Plants, found: Plants) -> np.ndarray:
    """Returns the row of `found` that each answer is about, or UNMATCHED."""
    answer, match = _same_plants(answers, found)
    # A missed weed that the user added beside a crop plant must not replace that plant.
    is_added_weed = np.array([one.is_added and one.label == "weed" for one in answered], bool)
    is_other = is_added_weed[answer] & ~np.append(card.class_is_weed, True)[found.class_id[match]]
    answer, match = answer[~is_other], match[~is_other]
    # Each answer keeps only its nearest detection, and then each detection only its nearest answer.
    for side in (0, 1):
        nearest = np.sort(np.unique((answer, match)[side], return_index=True)[1])
        answer, match = answer[nearest], match[nearest]
    rows = np.full(len(answers), UNMATCHED)
    rows[answer] = match
    return rows


def _rows_near(few: Plants, many: Plants) -> np.ndarray:
    """Returns the rows of `many` that lie near any of `few`. That is far quicker than a search tree over millions."""
    if not len(few):
        return np.empty(0, int)

    def squares(xy_m: np.ndarray) -> np.ndarray:
        return np.floor(xy_m[..., 0] / SEARCH_SQUARE_M) * 2.0**24 + np.floor(xy_m[..., 1] / SEARCH_SQUARE_M)

    around_m = SEARCH_SQUARE_M * np.array([[east, north] for east in (-1, 0, 1) for north in (-1, 0, 1)])
    wanted = np.unique(squares(few.xy_m[:, None] + around_m))

    def is_near(rows: slice) -> np.ndarray:
        square = squares(many.xy_m[rows])
        return wanted[np.searchsorted(wanted[:-1], square)] == square

    return np.flatnonzero(by_blocks(is_near, len(many)))


def _as_plants(answered: Sequence[Correction], viewpoints: Viewpoints) -> Plants:
    """Returns the answers as plants without a class, each in the view that now shows its place."""
    if not answered:
        return Plants.join([])
    xy_m, sides_m = np.vstack(places_m(answered, viewpoints)), np.array([one.sides_m for one in answered], np.float32)
    view, xy_px = viewpoints.nearest(xy_m)
    scene, frames = viewpoints.scene, viewpoints.views.frames[view]
    half_px = sides_m / 2 * (scene.focal_px(frames) / scene.depth_m(frames, xy_px))[:, None]
    return Plants(
        xy_m=xy_m,
        sides_m=sides_m,
        view=view,
        xyxy_px=np.hstack([xy_px - half_px, xy_px + half_px]).astype(np.float32),
        score=np.ones(len(answered), np.float32),
        class_id=np.full(len(answered), NO_PLANT, np.int16),
        is_checked=np.ones(len(answered), bool),
        certainty=np.ones(len(answered), np.float32),
        traits=np.empty((len(answered), 0), np.float16),
    )


def _same_plants(few: Plants, many: Plants) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices into `few` and into `many` of the pairs that are the same plant, the nearest pairs first."""
    if not len(few) or not len(many):
        return np.empty(0, int), np.empty(0, int)
    apart_m, other = KDTree(many.xy_m, balanced_tree=False).query(few.xy_m, NEIGHBOURS)
    one, rank = np.nonzero(np.isfinite(apart_m))
    apart_m, other = apart_m[one, rank], other[one, rank]
    smaller_m, larger_m = np.sort([few.size_m[one], many[other].size_m], axis=0)
    is_same = (apart_m < 0.01 + 0.4 * smaller_m) & (larger_m < SIZE_RATIO * smaller_m)
    order = np.flatnonzero(is_same)[np.argsort(apart_m[is_same], kind="stable")]
    return one[order], other[order]


def _assign_classes(
    card: ModelCard, answered: Sequence[Correction], detected: np.ndarray
) -> tuple[ModelCard, np.ndarray]:
    """Returns the card with any new species added, and the class of each answer.

    An answer that names no species keeps the model's species, if the two agree on whether it is crop or weed. But a
    plant detector knows only the species that it was taught, and there such an answer says that it is none of them.
    """
    classes, crops, class_id = list(card.classes), list(card.crop_classes), np.full(len(answered), NO_PLANT, np.int16)
    for row in reversed(range(len(answered))):  # The oldest goes first, so that a new answer renumbers no class.
        one, is_crop = answered[row], answered[row].label == "crop"
        if one.label == "none":
            continue
        name = one.species or (crops[0] if is_crop and len(crops) == 1 else one.label)
        agrees = detected[row] != NO_PLANT and card.class_is_weed[detected[row]] != is_crop
        if agrees and not one.species and not card.describes_plants:
            name = classes[detected[row]]
        same = [known for known in classes if known.casefold() == name.casefold()]
        if same and (same[0] in crops) != is_crop:  # Another model's crop may have the name of the user's weed.
            name = f"{name} ({one.label})"
            same = [name] if name in classes else []
        if not same:
            classes.append(name)
            if is_crop:
                crops.append(name)
        class_id[row] = classes.index(same[0] if same else name)
    return replace(card, classes=classes, crop_classes=crops), class_id
