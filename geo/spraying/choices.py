"""Why a prescription sprays as much as it does, and what another threshold would do."""

from dataclasses import replace

import numpy as np

from weedscout.geo.spraying.prescription import Prescriber
from weedscout.geo.spraying.targets import DECIMALS
from weedscout.geo.spraying.usage import sprayed_m2
from weedscout.geo.units import DENSITY

# Thresholds are tried at these quantiles of the density around each weed.
_QUANTILES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)


def causes(prescriber: Prescriber, sprayed_share: float) -> dict[str, float]:
    """Splits `sprayed_share` of the allowed ground into the shares due to weeds, unseen ground and the buffer.

    The weeds' share is what they would need with no buffer.
    """

    def share(is_on: np.ndarray) -> float:
        on_off = replace(prescriber.blank, levels=prescriber.closed(is_on), rates_l_ha=np.arange(2.0))
        area_m2 = sprayed_m2(on_off)
        return min(float(area_m2[1] / max(area_m2.sum(), 1e-9)), sprayed_share)

    weeds = prescriber.around_weeds(prescriber.targets, 0) | prescriber.among_targets
    of_weeds, with_areas = share(weeds), share(weeds | prescriber.blank.lattice.cells_under(prescriber.whole_area))
    return {"weeds": of_weeds, "unseen": with_areas - of_weeds, "buffer": sprayed_share - with_areas}


def threshold_curve(prescriber: Prescriber, units: str) -> list[dict[str, float]]:
    """Returns, for rising density thresholds, the share of the field sprayed and of the counted weeds hit."""
    any_density = replace(
        prescriber.rules.thresholds, per_m2=None, cover=None, species=dict.fromkeys(prescriber.rules.thresholds.species)
    )
    rows, per_m2 = prescriber.find(any_density)
    if not (is_allowed := prescriber.is_allowed[rows]).any():
        return []
    known = per_m2[is_allowed & np.isfinite(per_m2)]
    candidates = _two_figures(np.quantile(known, _QUANTILES, method="lower"), units) if len(known) else []
    limits = np.unique([0, *candidates])
    limits = limits[(limits == 0) | (limits > known.min(initial=np.inf))]
    # One raster holds every threshold's map, since each lies within the one before.
    level = np.searchsorted(limits, per_m2, "right")
    levels = prescriber.around_weeds(rows, prescriber.rules.buffer_m, level)
    np.maximum(levels, prescriber.around_whole_area * np.uint8(len(limits)), out=levels)
    np.maximum(levels, prescriber.among_weeds(*(rows[level > value] for value in range(len(limits)))), out=levels)
    nested = replace(prescriber.blank, levels=prescriber.closed(levels), rates_l_ha=np.arange(len(limits) + 1.0))
    hit = np.bincount(prescriber.levels_at_weeds(nested, rows[is_allowed]), minlength=len(limits) + 1)
    area_m2 = sprayed_m2(nested)
    sprayed_share = (1 - np.cumsum(area_m2) / max(area_m2.sum(), 1e-9)) * nested.allowed.area / nested.field.area
    return [
        {"threshold_per_m2": float(limit), "sprayed_share": round(float(area), 4), "hit_share": round(float(weeds), 4)}
        for limit, area, weeds in zip(limits, sprayed_share, 1 - np.cumsum(hit) / hit.sum(), strict=False)
    ]


def _two_figures(per_m2: np.ndarray, units: str) -> list[float]:
    """Rounds to two figures in the user's units, so that typing a threshold as it is shown gives the same map."""
    shown = (f"{DENSITY.convert(value, units):.2g}" for value in per_m2)
    return [round(DENSITY.read(text, "a density", units), DECIMALS) for text in shown]
