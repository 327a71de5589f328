"""Applying spray options to a weed map, and working out the figures that the operator needs."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import shapely

from weedscout.files import file_digest
from weedscout.geo import layers
from weedscout.geo.spraying.choices import causes, threshold_curve
from weedscout.geo.spraying.prescription import Prescriber, Prescription, Rules, excluded_m2
from weedscout.geo.spraying.targets import absent_species
from weedscout.geo.spraying.usage import Usage, measure_usage
from weedscout.geo.spraying.weed_map import WeedMap
from weedscout.geo.spraying.zones import Zones, trace_zones
from weedscout.geo.units import AREA, DRY_DOSE, LENGTH
from weedscout.notices import Code, Notice, notices_json
from weedscout.parallel import threads
from weedscout.survey.options.spraying import SprayOptions
from weedscout.survey.options.wording import OptionError
from weedscout.survey.store.figures import Amounts, Figures

BROADCAST_SHARE = 0.8  # When more of the ground than this is sprayed, broadcasting is simpler.
NOZZLE_FLOW_RANGE = 2  # the highest flow over the lowest; twice the flow already takes four times the pressure
_REMEDIES = {
    "weeds": "The weeds themselves are the reason: they leave few gaps that this sprayer can skip.",
    "buffer": "The buffer is the main reason: narrow it with RTK, surveyed markers or a more precise sprayer.",
    "unseen": "Unseen ground is the main reason: fly the gaps, and add that card to this run.",
}


class SprayJob:
    """A prescription made from one weed map with one set of spray options, with its amounts and notices."""

    def __init__(self, weed_map: WeedMap, options: SprayOptions, rules: Rules) -> None:
        self.options, self.rules, self.units = options, rules, str(options.units)
        self.prescriber = Prescriber(weed_map, rules)

    @property
    def prescription(self) -> Prescription:
        return self.prescriber.prescription

    @cached_property
    def zones(self) -> Zones:
        return trace_zones(self.prescription)

    @cached_property
    def zone_m2(self) -> np.ndarray:
        return shapely.area(self.zones.polygons) * self.prescription.lattice.m2_per_square_degree

    @cached_property
    def figures(self) -> Figures:
        """The `prescription` of summary.json. Raises SettingError if more is sprayed than `max_sprayed` allows."""
        prescriber, rules = self.prescriber, self.rules
        with threads(1) as pool:
            curving = pool.submit(threshold_curve, prescriber, self.units)
            amounts = self.amounts(measure_usage(self.prescription, self.zones.rate_l_ha, self.zone_m2))
            curve = curving.result()
        self.check_limit(amounts, "Raise the threshold or narrow the buffer, or choose another product.")
        weeds = np.flatnonzero(prescriber.is_allowed)
        notices = list(self.notices(amounts))
        return {
            **amounts,
            "rates_l_ha": list(rules.rates_l_ha[-1 - len(prescriber.zone_limits_per_m2) :]),
            "zone_limits_per_m2": prescriber.zone_limits_per_m2.tolist(),
            "buffer_m": round(prescriber.buffer_m, 2) if rules.buffer_m is None else rules.buffer_m,
            "cell_m": self.prescription.lattice.cell_m,
            "weeds": len(weeds),
            "weeds_hit": int(np.count_nonzero(prescriber.levels_at_weeds(self.prescription, weeds))),
            "unseen_ha": round(prescriber.unseen.intersection(prescriber.allowed).area / 1e4, 4),
            "excluded_ha": round(excluded_m2(prescriber.field, rules) / 1e4, 4),
            "setback_m": rules.setback_m,
            "datum_error_m": rules.datum_error_m,
            "always_ha": round(rules.always.intersection(prescriber.allowed).area / 1e4, 4),
            "curve": curve,
            "options": self.options.as_json(),
            "notices": notices_json(notices),
            "advice": [notice.text for notice in notices],
        }

    def write(self, path: Path) -> Figures:
        """Writes the spray zones to `path`, and returns the figures with that file's digest added."""
        figures = self.figures
        layers.write_prescription(path, self.zones, self.zone_m2)
        return figures | {"sha256": file_digest(path)}

    def amounts(self, usage: Usage) -> Amounts:
        prescription, rate_l_ha, sprayer = self.prescription, self.rules.rates_l_ha[-1], self.rules.sprayer
        broadcast_ha = prescription.allowed.area / 1e4
        sprayed_ha, litres = min(usage.sprayed_ha, broadcast_ha), min(usage.litres, broadcast_ha * rate_l_ha)
        mix_litres = litres + sprayer.residue_l if litres > 0 else 0.0
        amounts: Amounts = {
            "rate_l_ha": rate_l_ha,
            "mapped_ha": round(min(usage.mapped_ha, broadcast_ha), 5),
            "mapped_litres": round(min(usage.mapped_litres, broadcast_ha * rate_l_ha), 3),
            "sprayed_ha": round(sprayed_ha, 5),
            "sprayed_share": round(sprayed_ha * 1e4 / prescription.field.area, 4),
            "litres": round(litres, 3),
            "mix_litres": round(mix_litres, 3),
            "tank_loads": math.ceil(round(mix_litres, 3) / sprayer.tank_l),
            "broadcast_ha": round(broadcast_ha, 5),
            "broadcast_litres": round(broadcast_ha * rate_l_ha, 3),
            "saving_share": round(1 - litres / (broadcast_ha * rate_l_ha), 4),
            "product": None,
        }
        if self.options.dose:
            dose = self.options.dose_measure.read(self.options.dose, "--dose")
            unit: Literal["g", "L"] = "g" if self.options.dose_measure is DRY_DOSE else "L"
            amounts["product"] = {"unit": unit, "per_ha": dose, "amount": round(mix_litres * dose / rate_l_ha, 6)}
            if (price := self.options.price_of_one_unit) is not None:
                amounts["money_saved"] = round((broadcast_ha - litres / rate_l_ha) * dose * price, 2)
        return amounts

    def check_limit(self, amounts: Amounts, remedy: str) -> None:
        if self.options.max_sprayed is not None and amounts["sprayed_share"] > self.options.max_sprayed:
            raise OptionError(
                f"The sections would spray {amounts['sprayed_share']:.1%} of the field, and the limit is "
                f"{self.options.max_sprayed:.1%}. Nothing was written. {remedy}",
                "max_sprayed",
            )

    def notices(self, amounts: Amounts) -> Iterator[Notice]:
        prescriber, rules = self.prescriber, self.rules
        if (share := amounts["sprayed_share"] * (prescriber.field.area / prescriber.allowed.area)) > BROADCAST_SHARE:
            yield self._broadcast_notice(min(share, 1))
        if not rules.sprays_unseen and (unseen_m2 := prescriber.unseen.intersection(prescriber.allowed).area):
            area = AREA.text(unseen_m2 / 1e4, self.units)
            yield Notice(Code.UNSEEN_SKIPPED, f"{area} was not seen, may hold weeds, and is left unsprayed.")
        needed_m = rules.sprayer.buffer_m(prescriber.weed_map.error_m)
        if rules.buffer_m is not None and rules.buffer_m < needed_m:
            yield Notice(
                Code.NARROW_BUFFER,
                f"The buffer is under the {LENGTH.text(needed_m, self.units, 2)} that the errors of map and "
                "sprayer call for, so weeds may be missed.",
            )
        if absent := absent_species(prescriber.weed_map, self.options.species):
            yield self._absent_notice(absent)
        chosen = {name.casefold() for name in self.options.species}
        for name in (name for name in prescriber.weed_map.unlearnt if name.casefold() in chosen):
            sentence = f"The model has not been taught {name}, so only the plants that you named count as {name}."
            yield Notice(Code.SPECIES_UNTAUGHT, sentence, "Teach it first.")
        if rules.rates_l_ha[-1] > NOZZLE_FLOW_RANGE * rules.rates_l_ha[0]:
            sentence = "Ordinary nozzles cannot span these rates: twice the flow takes four times the pressure."
            yield Notice(Code.RATES_TOO_WIDE, sentence)
        if len(prescriber.targets) and len(prescriber.zone_limits_per_m2) + 1 < len(rules.rates_l_ha):
            sentence = "The density varies too little for so many zones, so the lowest rates are not used."
            yield Notice(Code.ZONES_UNUSED, sentence)
        remedy = "Check that they are this field's."
        if not rules.excluded.is_empty and not excluded_m2(prescriber.field, rules):
            yield Notice(Code.AREA_OFF_FIELD, "None of the exclusions touches the field.", remedy)
        if not rules.always.is_empty and not rules.always.intersects(prescriber.allowed):
            yield Notice(
                Code.AREA_OFF_FIELD, "None of the always-spray areas lies on ground that may be sprayed.", remedy
            )

    def _absent_notice(self, absent: list[str]) -> Notice:
        sprayed = [name for name in self.options.species if name not in absent]
        if self.rules.sprays_unseen:
            sprayed.append("unseen ground")
        if not self.rules.always.is_empty:
            sprayed.append("always-spray ground")
        outcome = f"only {' and '.join(sprayed)} {'is' if len(sprayed) == 1 else 'are'}" if sprayed else "nothing is"
        sentence = f"This map has no {' or '.join(absent)}, so {outcome} sprayed."
        return Notice(Code.SPECIES_ABSENT, sentence, "Choose which weeds to spray.")

    def _broadcast_notice(self, share: float) -> Notice:
        """Returns the notice that spot spraying saves little here, with the main reason."""
        due_to = causes(self.prescriber, share)
        ground = "the ground" if self.rules.excluded.is_empty else "the ground that may be sprayed"
        sentence = f"The sprayer would be on for {share:.0%} of {ground}, so broadcasting is simpler."
        if due_to["weeds"] > BROADCAST_SHARE:
            return Notice(Code.BROADCAST, sentence, _REMEDIES["weeds"])
        reason = max("buffer", "unseen", key=due_to.__getitem__)
        unseen_ground, remedy = "unseen ground", _REMEDIES[reason]
        if not self.rules.always.is_empty:
            unseen_ground = "ground that is unseen or always sprayed"
            if reason == "unseen":  # The always-spray areas may be the real reason, and flying again would not help.
                remedy = ""
        sentence += (
            f" That is {due_to['weeds']:.0%} for the weeds, {due_to['unseen']:.0%} for {unseen_ground} "
            f"and {due_to['buffer']:.0%} for the buffer."
        )
        return Notice(Code.BROADCAST, sentence, remedy)
