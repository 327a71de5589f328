"""The content of summary.json."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

import weedscout
from weedscout.geo.plants import Plants
from weedscout.geo.spraying.prescription import excluded_m2
from weedscout.models.format.card import ModelCard
from weedscout.notices import Code, Notice, Severity, notices_json
from weedscout.survey.products.field_map import FieldMap
from weedscout.survey.products.map_notices import NEGLIGIBLE_UNSEEN_SHARE, answer_notices, map_notices
from weedscout.survey.products.patch_figures import patch_figures, patch_notices
from weedscout.survey.products.spot_checks import answer_figures
from weedscout.survey.products.unseen import unseen_by_cause
from weedscout.survey.store.database import FORMAT_VERSION
from weedscout.survey.store.manifest import Manifest, ModelIdentity
from weedscout.survey.store.summary_keys import PlantCounts, Summary, SummaryNotices


def summarise(mapped: FieldMap, revision: int) -> Summary:
    manifest, field_m2 = mapped.manifest, mapped.field.area
    unseen_share, views = max(1 - mapped.seen.area / field_m2, 0), mapped.viewpoints.views
    missed_share = unseen_share - mapped.unexplained.area / field_m2
    is_whole = mapped.has_boundary and missed_share < NEGLIGIBLE_UNSEEN_SHARE
    settings = manifest["settings"].copy()
    settings.pop("prescribed", None)
    settings.pop("lasting", None)
    answers, unseen = answer_figures(mapped.taught, mapped.field), unseen_by_cause(mapped)
    patches = patch_figures(mapped.marked, manifest) if mapped.marked else None
    notices = [*(patch_notices(patches) if patches else ()), *map_notices(mapped, unseen), *answer_notices(answers)]
    notices.sort(key=lambda notice: -list(Severity).index(notice.severity))
    codes = {notice.code for notice in notices}
    return {
        "format_version": FORMAT_VERSION,
        "weedscout_version": weedscout.__version__,
        "synthetic": manifest["synthetic"],
        "has_boundary": mapped.has_boundary,
        "partial": Code.PART_LOST in codes or (Code.FILE_SKIPPED in codes and not is_whole),
        "model_is_lost": Code.MODEL_LOST in codes,
        "live": manifest.get("live"),
        "field_ha": round(field_m2 / 1e4, 4),
        "seen_ha": round(mapped.seen.area / 1e4, 4),
        "unseen_ha": round(unseen_share * field_m2 / 1e4, 4),
        "unseen_ha_by_cause": {cause: round(ground.area / 1e4, 4) for cause, ground in unseen.items()},
        "unexplained_ha": round(mapped.unexplained.area / 1e4, 4),
        "excluded_ha": round(excluded_m2(mapped.field, mapped.rules) / 1e4, 4),
        **plant_counts(mapped.card, mapped.plants, mapped.in_field),
        "answers": answers,
        "rows": mapped.rows.as_summary(mapped.viewpoints.map_frame, mapped.field) if mapped.rows else None,
        "patches": patches,
        "corrections": dict(Counter(correction.kind for correction in mapped.corrections)),
        "gsd_m": round(float(np.median(mapped.gsd_m)), 5),
        "smallest_weed_m": round(mapped.smallest_weed_m, 3),
        "position_error": {
            "absolute_95_m": round(mapped.absolute_error_m, 3),
            "relative_95_m": round(mapped.relative_error_m, 3),
            "tie_misfit_m": manifest["tie_misfit_m"] and round(manifest["tie_misfit_m"], 4),
            "control": manifest["control"],
            "gnss": manifest.get("gnss", manifest["settings"]["gnss"]),
        },
        "prescription": None,
        "frames": {
            "used": len(views.frames),
            "tied": int(views.is_tied.sum()),
            "rejected": manifest["rejected_frames"],
            "unfit": manifest["unfit_frames"],
        },
        "crs": f"EPSG:{mapped.viewpoints.map_frame.epsg}",
        "inputs": manifest["recordings"],
        "files_passed_over": manifest["passed_over"],
        "model": {
            "name": mapped.card.name,
            "classes": mapped.card.classes,
            "crop_classes": mapped.card.crop_classes,
            "describes_plants": mapped.card.describes_plants,
            "credits": mapped.card.credits,
            "sha256": manifest["model_sha256"],
            "taught_from": taught_from(manifest),
        },
        "device": manifest["device"],
        "settings": settings,
        **as_summary(notices),
        "revision": revision,
    }


def plant_counts(card: ModelCard, plants: Plants, is_counted: np.ndarray) -> PlantCounts:
    is_weed = card.class_is_weed[plants.class_id]
    is_doubtful = card.is_doubtful(plants.class_id, plants.score, plants.certainty)
    return {
        "weeds": int((is_weed & is_counted).sum()),
        "crop_plants": int((~is_weed & is_counted).sum()),
        "doubtful_plants": int((is_doubtful & is_counted).sum()),
    }


def as_summary(notices: Iterable[Notice]) -> SummaryNotices:
    """Returns the entries of the summary that hold its notices."""
    notices = list(notices)
    cautions = [notice.text for notice in notices if notice.severity is not Severity.NOTE]
    warnings = [notice.text for notice in notices if notice.code is not Code.ANSWERED]  # That one warns of nothing.
    return {"notices": notices_json(notices), "warnings": warnings, "cautions": cautions}


def taught_from(manifest: Manifest) -> ModelIdentity | None:
    """Returns the model that first mapped the run, if the present model was taught in this run."""
    return manifest["taught"].get(manifest["model_sha256"])
