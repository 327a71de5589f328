"""What the summary and the report say about a field that was mapped by marking."""

from collections.abc import Iterator

import numpy as np

from weedscout.models.marks.weed_classifier import LEAST_MARKS, THRESHOLD
from weedscout.notices import Code, Notice
from weedscout.survey.patches.marked_field import MarkedField
from weedscout.survey.products.spot_checks import as_accuracy
from weedscout.survey.store.manifest import Manifest
from weedscout.survey.store.summary_keys import Accuracy, PatchFigures


def patch_figures(marked: MarkedField, manifest: Manifest) -> PatchFigures:
    weed_marks, crop_marks = marked.marks[marked.is_own].counts
    source, is_measured = manifest.get("saved_marks"), min(weed_marks, crop_marks) >= LEAST_MARKS
    return {
        "window_m": marked.cells.window_m,
        "threshold": THRESHOLD,
        "targets": marked.names,
        "weed_marks": weed_marks,
        "crop_marks": crop_marks,
        "least_marks": LEAST_MARKS,
        "saved_marks": sum(marked.marks[~marked.is_own].counts),
        "saved_from": source["name"] if source else None,
        "has_enough_marks": marked.has_enough_marks,
        "has_settled": is_measured and marked.classifier.has_settled,
        "weed_hit": _accuracy(marked, of_weed=True) if is_measured else None,
        "crop_spared": _accuracy(marked, of_weed=False) if is_measured else None,
        "weedy_share": round(marked.weedy_share, 3),
        "unlike_share": round(marked.unlike_share, 3),
    }


def _accuracy(marked: MarkedField, of_weed: bool) -> Accuracy | None:
    """Tests this field's marks of one kind, each with a classifier that was not fitted to it."""
    chance, is_tested = marked.classifier.held_out_chance, marked.is_own & (marked.marks.is_weed == of_weed)
    assert chance is not None
    _, mark, places = np.unique(marked.marks.group[is_tested], return_inverse=True, return_counts=True)
    right = (((chance[is_tested] >= THRESHOLD) == of_weed) / places[mark]).sum()
    return as_accuracy(round(right), len(places), np.inf)


def patch_notices(figures: PatchFigures) -> Iterator[Notice]:
    least, hit, spared = figures["least_marks"], figures["weed_hit"], figures["crop_spared"]
    remedy = f"Mark at least {least} places with the weed, and {least} without it."
    so_far = f"It has {figures['weed_marks']} of weed, and {figures['crop_marks']} of other ground."
    if not figures["has_enough_marks"]:
        yield Notice(Code.TOO_FEW_MARKS, f"The whole field is unseen until it has enough marks. {so_far}", remedy)
    elif not (hit and spared):
        sentence = "The map rests on marks from another field, and this one has too few to say how right it is."
        yield Notice(Code.TOO_FEW_MARKS, f"{sentence} {so_far}", remedy)
    else:
        yield Notice(
            Code.ANSWERED,
            f"The map was learnt from marks. Tested on marks that it was not fitted to, it would hit "
            f"{hit['right'] / hit['checked']:.0%} of the marked weed ({hit['right']} of {hit['checked']}), and spare "
            f"{spared['right'] / spared['checked']:.0%} of the ground marked as not weed ({spared['right']} of "
            f"{spared['checked']}).",
        )
