"""Learning from marks, on made-up codes. A field's cells vary at random, and its sward differs from place to place."""

import numpy as np
import pytest

from weedscout.models.marks.weed_classifier import WeedClassifier, auc
from weedscout.models.patches.marks import MAX_BAG_CELLS, MAX_PLACES, NOT_WEED, Marks
from weedscout.models.patches.projection import CODE_BYTES

PLACES, CELLS = 200, 120
IS_WEED = np.arange(PLACES) % 2 == 0


def marked_places(rng, weed):
    looks = np.linalg.qr(rng.normal(size=(CODE_BYTES, CODE_BYTES)))[0]
    cells = rng.normal(0, 5, (PLACES, CELLS, CODE_BYTES)) + rng.normal(0, 6, (PLACES, 1, 12)) @ looks[2:14]
    if weed == "fills the circle":
        cells[IS_WEED] += 14 * looks[0]
    elif weed == "has two looks":
        cells[0::4, :2] += 50 * looks[0]
        cells[2::4, :2] += 50 * looks[1]
    else:
        cells[IS_WEED, :2] += 40 * looks[0]
    if weed == "lies among litter":
        cells[:, -4:] += rng.normal(0, 10, (PLACES, 4, CODE_BYTES))
    return Marks.of(list(cells.round().astype(np.int8)), np.where(IS_WEED, 0, NOT_WEED), np.arange(PLACES))


@pytest.mark.parametrize("weed", ["is a few leaves", "lies among litter", "has two looks", "fills the circle"])
def test_no_draw_of_marks_learns_the_sward_or_the_litter_for_the_weed(weed):
    rng = np.random.default_rng(0)
    places = marked_places(rng, weed)
    for is_marked in np.arange(PLACES) // 38 == np.arange(5)[:, None]:
        classifier = WeedClassifier.fit(places[is_marked])
        assert auc(classifier.scorer.of_bags(places[~is_marked]), IS_WEED[~is_marked]) > 0.9
        assert auc(classifier.held_out_chance, IS_WEED[is_marked]) > 0.85


def test_ground_that_is_all_alike_gives_even_chances():
    bags = [np.full((size, CODE_BYTES), 7, np.int8) for size in range(1, 13)]
    classifier = WeedClassifier.fit(Marks.of(bags, np.tile([0, NOT_WEED], 6), np.arange(12)))
    assert classifier.held_out_chance == pytest.approx(0.5, abs=0.01)


def test_long_strokes_are_thinned_before_a_tap_is_forgotten():
    def clean(code, group):
        return Marks.of([np.full((1, CODE_BYTES), code, np.int8)] * len(group), np.full(len(group), NOT_WEED), group)

    marks = clean(1, np.arange(30)).followed_by(clean(2, np.arange(2 * MAX_PLACES) // 4))
    assert len(marks) == MAX_PLACES and (marks.bags[:, 0, 0] == 1).sum() == 30
    assert marks.counts == (0, 30 + MAX_PLACES // 2)


def test_a_bag_where_pictures_overlap_keeps_as_many_cells_as_it_may():
    marks = Marks.of([np.ones((MAX_BAG_CELLS + 1, CODE_BYTES), np.int8)], np.zeros(1), np.zeros(1))
    assert marks.sizes.tolist() == [MAX_BAG_CELLS]
