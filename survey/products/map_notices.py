"""The notices about a map, worked out from its manifest and from what was found on it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from weedscout.geo.rows.types import NO_HINT
from weedscout.geo.units import LENGTH, SIZE
from weedscout.models.classifier.field_classifier import Verdict
from weedscout.models.runtime import green
from weedscout.notices import Cause, Code, Extent, Notice, read_notices
from weedscout.survey.frames.pose_limits import REMEDIES
from weedscout.survey.options.spraying import SprayOptions
from weedscout.survey.products.field_map import FieldMap
from weedscout.survey.store.corrections import is_adrift
from weedscout.survey.store.manifest import Manifest
from weedscout.survey.store.summary_keys import AnswerFigures

NEGLIGIBLE_UNSEEN_SHARE = 0.01
LOST_ON_SHARE = 0.1  # With unexplained green on this share of the filmed field, the model does not know the field.
MOSTLY_ROWS = 0.8
MOSTLY_TIED = 0.9
LOST_WITH_DOUBTFUL_SHARE, FEW_CROP_PLANTS = 0.6, 20
NOTABLE_FACTOR = 1.25  # Compression gets a notice if it multiplies the size of the smallest weed by more than this.
ENLARGED_BY = 2.5
NOTABLE_DATUM_ERROR_M = 1.0
ENOUGH_ANSWERS = 10  # After so many, the answers say what is crop, whatever the rows showed.
NOT_CROPS = "fallow", "stubble", "bare", "bare soil", "no crop"
_UNSEEN_BECAUSE = {
    Cause.CLOSED_CANOPY: "the leaves cover the ground, and single plants cannot be told apart",
    Cause.UNEXPLAINED_GREEN: "it has green that no plant explains",
    Cause.NOT_FILMED: "no picture shows it",
    Cause.NO_DATA: "the mosaic is empty there",
    Cause.TURNING: "the drone was turning",
    Cause.CLIMBING: "the drone was taking off or landing",
}


def map_notices(mapped: FieldMap, unseen: Mapping[Cause, shapely.Geometry]) -> list[Notice]:
    """Returns all the notices about the map."""
    return [
        *_model_notices(mapped),
        *_crop_notices(mapped),
        *_row_hint_notices(mapped),
        *_correction_notices(mapped),
        *_input_notices(mapped),
        *_unseen_notices(mapped, unseen),
        *_detail_notices(mapped),
        *_position_notices(mapped),
        *stops(mapped.manifest, mapped.has_boundary, mapped.options),
        *read_notices(mapped.manifest.get("until_prescribed", {})),
    ]


def stops(manifest: Manifest, has_boundary: bool, options: SprayOptions) -> Iterator[Notice]:
    """Yields the notices that forbid an export."""
    if not has_boundary:
        yield Notice(
            Code.NO_BOUNDARY,
            "No boundary was given, so the field is the ground that was seen, with its hedges and ditch banks.",
            "Give or draw the boundary before exporting.",
        )
    if manifest["live"] and manifest["live"]["provisional"]:
        yield Notice(
            Code.PROVISIONAL,
            "This live map is provisional. The video's delay could not be found, which takes a turn or a change of "
            "speed, so plants may lie far along the track from where they are shown.",
            "Map the drone's card before spraying.",
        )
    if manifest.get("is_undone"):  # Only a run of format 3 can have forgotten its options.
        sentence = "Mapping again undid the rates and thresholds of the last prescription."
        yield Notice(Code.PRESCRIBE_AGAIN, sentence, "Make the prescription again before exporting.")
    yield from option_notices(options, manifest["model"]["name"])


def option_notices(options: SprayOptions, model_name: str) -> Iterator[Notice]:
    """Yields a notice if the spray options name a crop, and the model takes every green plant for a weed."""
    if model_name == green.CARD.name and options.crop and options.crop.casefold() not in NOT_CROPS:
        yield Notice(
            Code.CROP_TAKEN_FOR_WEEDS,
            f"This field was mapped with the green model, which takes the {options.crop} for weeds.",
            "Map it with the default model. If nothing is growing there yet, name the crop fallow.",
        )


def answer_notices(answers: AnswerFigures) -> Iterator[Notice]:
    """Yields a notice that says what the user has checked, and how often the map was right."""
    if not (total := answers["crop"] + answers["weed"] + answers["none"]):
        return
    sentences = ["One plant was checked by eye." if total == 1 else f"{total:,} plants were checked by eye."]
    if answers["taught"]:
        taught = "it" if total == 1 else f"{answers['taught']:,} of them"
        sentences.append(f"The model learnt this field from {taught}.")
    for label, accuracy in (("a weed", answers["weed_accuracy"]), ("crop", answers["crop_accuracy"])):
        if accuracy:
            sentences.append(
                f"Where the map says {label}, it was right in {accuracy['right']} of {accuracy['checked']} random spot "
                f"checks, so it is right {accuracy['low_95']:.0%} to {accuracy['high_95']:.0%} of the time."
            )
    yield Notice(Code.ANSWERED, " ".join(sentences))


def _row_hint_notices(mapped: FieldMap) -> Iterator[Notice]:
    hint, said = mapped.row_hint, []
    if hint == NO_HINT or mapped.rows is None:
        return
    if not hint.has_rows:
        said.append("The user said that this field has no rows.")
    if hint.bearing_rad is not None:
        said.append("The rows were sought along one that the user drew.")
    if hint.spacing_m is not None:
        said.append(f"The user said that the rows are {SIZE.text(100 * hint.spacing_m, mapped.options.units)} apart.")
    yield Notice(Code.ROWS_GIVEN, " ".join(said))


def _extent(mapped: FieldMap, ground: shapely.Geometry) -> Extent | None:
    if ground.is_empty:
        return None
    bounds_deg = mapped.viewpoints.map_frame.shape_to_lon_lat(ground.envelope).bounds
    return Extent(round(ground.area / 1e4, 4), np.round(bounds_deg, 7).tolist())


def _input_notices(mapped: FieldMap) -> Iterator[Notice]:
    manifest, views = mapped.manifest, mapped.viewpoints.views
    if manifest["synthetic"]:
        sentence = "This flight is synthetic: its field, plants and telemetry were drawn by weedscout."
        yield Notice(Code.SYNTHETIC, sentence, "Do not spray from it.")
    yield from read_notices(
        manifest, losses=Code.PART_LOST, skipped=Code.FILE_SKIPPED, warnings=Code.FROM_EARLIER_RELEASE
    )
    for number, recording in enumerate(manifest["recordings"]):
        for notice in read_notices(recording):
            filmed = shapely.union_all(views.outlines[mapped.viewpoints.scene.recording[views.frames] == number])
            if notice.code is Code.PART_LOST:
                yield notice
            else:
                yield replace(notice, ground=_extent(mapped, filmed & mapped.field))


def _unseen_notices(mapped: FieldMap, unseen: Mapping[Cause, shapely.Geometry]) -> Iterator[Notice]:
    shares = {cause: ground.area / mapped.field.area for cause, ground in unseen.items()}
    if sum(shares.values()) < NEGLIGIBLE_UNSEEN_SHARE:
        return
    for cause in sorted(shares, key=shares.__getitem__, reverse=True):
        if shares[cause] >= NEGLIGIBLE_UNSEEN_SHARE / 2:
            why, remedy = _UNSEEN_BECAUSE.get(cause, f"its frames were {cause}"), REMEDIES.get(cause, "")
            if mapped.marked and cause is Cause.UNEXPLAINED_GREEN:
                if not mapped.marked.has_enough_marks:  # That has a notice of its own.
                    continue
                why, remedy = "it is unlike any ground that has been marked", "Mark some of it."
            sentence = f"{shares[cause]:.0%} of the field was not seen, since {why}."
            yield Notice(Code.UNSEEN, sentence, remedy, _extent(mapped, unseen[cause]), cause)


def _detail_notices(mapped: FieldMap) -> Iterator[Notice]:
    card, units = mapped.card, mapped.options.units
    smallest = SIZE.text(100 * mapped.smallest_weed_m, units, 2)
    if mapped.compression_factor > NOTABLE_FACTOR:
        sentence = f"The video is heavily compressed, which hides most weeds under {smallest}."
        yield Notice(Code.COMPRESSED, sentence, REMEDIES[Cause.TOO_COMPRESSED])
    if np.median(mapped.true_gsd_m / mapped.gsd_m) > ENLARGED_BY:
        detail = SIZE.text(100 * float(np.median(mapped.true_gsd_m)), units, 2)
        sentence = f"The imagery is softer than its pixels suggest: its real detail is about {detail}."
        yield Notice(Code.ENLARGED, f"{sentence} Most weeds under {smallest} are missed.")
    wanted_m = (mapped.manifest["settings"]["weed_size_cm"] or np.inf) / 100
    if wanted_m < (least_m := card.smallest_weed_m(0)):
        sentence = f"The {card.name} model misses most weeds under {least_m * 100:.1f} cm, from any height."
        yield Notice(Code.SMALL_WEEDS_MISSED, sentence)
    elif wanted_m * NOTABLE_FACTOR < mapped.smallest_weed_m:
        sentence = f"This imagery shows weeds only from {smallest}. You asked for smaller ones, and most are missed."
        yield Notice(Code.SMALL_WEEDS_MISSED, sentence)
    if card.gsd_m is None and card.name != green.CARD.name:
        sentence = f"The {card.name} model states no ground resolution."
        yield Notice(Code.NO_MODEL_RESOLUTION, sentence, "Fly at the resolution of its training images.")


def _position_notices(mapped: FieldMap) -> Iterator[Notice]:
    manifest, views = mapped.manifest, mapped.viewpoints.views
    yield from read_notices(manifest.get("of_position", {}))
    if views.is_tied.mean() < MOSTLY_TIED:
        sentence = (
            f"{(~views.is_tied).sum()} of {len(views.is_tied)} frames could not be tied to others by their images. "
            "They are placed by the telemetry alone, with a wider error."
        )
        ground = shapely.union_all(views.outlines[~views.is_tied]) & mapped.field
        yield Notice(Code.UNTIED_FRAMES, sentence, ground=_extent(mapped, ground))
    if manifest.get("gnss", manifest["settings"]["gnss"]) != "rtk" and not manifest["control"]:
        yield Notice(
            Code.ORDINARY_GNSS,
            "The map may be metres from the sprayer's position, so the spray buffer is wide.",
            "To narrow it, use surveyed markers, or RTK from the same correction source as the sprayer.",
        )
    if (error_m := manifest.get("field_datum_error_m", 0)) > NOTABLE_DATUM_ERROR_M:
        off = LENGTH.text(error_m, mapped.options.units)
        sentence = (
            f"The boundary's datum can be changed to WGS 84 only to within {off}, so its edge may lie that far off."
        )
        yield Notice(Code.DATUM_ERROR, sentence, "Give it in WGS 84, as the sprayer's display records it.")


def _correction_notices(mapped: FieldMap) -> Iterator[Notice]:
    if traced := mapped.drawn.boundary:
        off = LENGTH.text(mapped.absolute_error_m, mapped.options.units, 2)
        sentence = f"The boundary was drawn on the imagery, so it may lie {off} from the real one."
        if given := shapely.from_wkb(mapped.manifest["field_wkb"]):
            name = Path(mapped.manifest["settings"]["boundary"] or "").name
            beyond = traced.difference(given).area / traced.area
            sentence += f" It replaces {name}" + (f", and {beyond:.0%} of it lies outside that." if beyond else ".")
        yield Notice(Code.BOUNDARY_DRAWN, sentence)
    placed = [one for one in mapped.corrections if one.kind not in ("control", "rows", "example")]
    adrift = Counter(one.kind == "plant" for one in placed if is_adrift(one, mapped.viewpoints))
    if areas := adrift[False]:
        sentence = f"{areas} areas were drawn on a recording that was replaced, and no longer follow the imagery."
        yield Notice(Code.CORRECTION_ADRIFT, sentence, "Check them before spraying.")
    if marks := sum(one.kind == "example" and is_adrift(one, mapped.viewpoints) for one in mapped.corrections):
        sentence = (
            f"{marks} marks were made on a recording that was replaced, and may no longer lie on the same ground."
        )
        yield Notice(Code.CORRECTION_ADRIFT, sentence, "Check them before spraying.")
    if answers := adrift[True]:
        sentence = (
            f"{answers} answers were about a recording that was replaced. "
            "Each counts only if the new map has a plant in the same place."
        )
        yield Notice(Code.CORRECTION_ADRIFT, sentence)


def _crop_notices(mapped: FieldMap) -> Iterator[Notice]:
    """Yields a notice if an unfamiliar crop was spared, or if the rows could not tell the crop from the weeds."""
    card, rows = mapped.card, mapped.rows
    if rows is None or card.examples or len(mapped.taught.examples or ()) >= ENOUGH_ANSWERS or not len(mapped.plants):
        return
    if rows.verdict is Verdict.STRANGE_CROP:
        spacing = SIZE.text(100 * (rows.spacing_m or 0), mapped.options.units, 2)
        yield Notice(
            Code.STRANGE_CROP,
            f"The plants that stand in rows {spacing} apart were taken for the crop and are spared, though they look "
            "like no crop that the model knows.",
            "If nothing is sown here, and they are weeds in wheel tracks or in last year's rows, map the field again "
            "with the green model.",
        )
    if not card.describes_plants:
        return
    only_sure = "only plants that are surely crop are spared, and the crop may be sprayed as weeds"
    remedy = "If a crop is sown there, answer for some plants, which teaches the model."
    if rows.verdict is Verdict.NO_ROWS:
        lack = "No crop rows were found" if mapped.row_hint.has_rows else "The field has no rows"
        yield Notice(Code.NO_ROWS, f"{lack}, so {only_sure}.", remedy)
    elif rows.verdict is Verdict.ALIKE:
        sentence = f"The plants on the rows look just like those between them, so {only_sure}."
        yield Notice(Code.CROP_LIKE_WEEDS, sentence, remedy)
    elif rows.found_share < MOSTLY_ROWS:
        sentence = f"No crop rows were found on {1 - rows.found_share:.0%} of the field. There {only_sure}."
        yield Notice(Code.NO_ROWS, sentence, remedy)


def _model_notices(mapped: FieldMap) -> Iterator[Notice]:
    """Yields a notice if there are signs that the model does not know this field."""
    if mapped.marked:
        return
    signs, is_crop = [], ~mapped.is_weed & mapped.in_field
    if (share := mapped.unexplained.area / (mapped.unexplained.area + mapped.seen.area)) >= LOST_ON_SHARE:
        signs.append(f"{share:.0%} of the filmed field has green that it cannot explain, and is not called clean")
    if is_crop.sum() >= FEW_CROP_PLANTS and (share := mapped.is_doubtful[is_crop].mean()) >= LOST_WITH_DOUBTFUL_SHARE:
        signs.append(f"it doubts {share:.0%} of the plants that it calls crop")
    if signs:
        sentence = f"The {mapped.card.name} model does not know this field: {'; '.join(signs)}."
        yield Notice(Code.MODEL_LOST, sentence, "Answer its questions, and then teach it.")
