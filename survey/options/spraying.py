"""How the user wants a field sprayed."""

import math
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from weedscout.geo.spraying.sprayer import Sprayer
from weedscout.geo.spraying.weed_map import MAX_SHIFT_M
from weedscout.geo.units import (
    ANGLE,
    DENSITY,
    DRY_DOSE,
    DRY_PRICE,
    LENGTH,
    LIQUID_DOSE,
    LIQUID_PRICE,
    RATE,
    SHARE,
    SIZE,
    Measure,
)
from weedscout.survey.options.base import Options, Quantity, UncheckedOptions, listed
from weedscout.survey.options.wording import OptionError
from weedscout.survey.store.settings import MapSettings, SpraySettings

MAX_ZONES = 10
MAX_NAME_CHARACTERS = 200
MAX_PRICE = 1e9
OWN_SPRAYER = "own"  # the name of a sprayer that is given by its figures
NOTHING_TO_SET_BACK = "--setback is a distance from water or other exclusions. Give their file with --exclude."
# These options overrule the map's safety margins, so they end when the map changes. Messages call them by the values.
OVERRIDES = {"shift_m": "the shift", "buffer_m": "the buffer", "skip_unseen": "leaving unseen ground unsprayed"}


def plain_text(name: object) -> str:
    """Returns the name on one line, cut to length, and without the control characters that XML cannot hold."""
    kept = (" " if unicodedata.category(c) in ("Cc", "Cs") or c in "\ufffe\uffff" else c for c in str(name or ""))
    return " ".join("".join(kept).split())[:MAX_NAME_CHARACTERS]


Name = Annotated[str, BeforeValidator(plain_text)]


class SprayBasics(Options):
    """The spraying options that mapping accepts too."""

    rate_l_ha: Annotated[float | None, Quantity("--rate", RATE, 0.1, 5000)] = None
    setback_m: Annotated[float | None, Quantity("--setback", LENGTH, 0, 500)] = None
    heading_deg: Annotated[float | None, Quantity("--heading", ANGLE, 0, 360)] = None
    sprayer: str = "default"
    sprayer_profile: dict[str, Any] = Field(default={})  # read from `sprayer`, so that a run outlives that file

    @classmethod
    def _read_others(cls, values: UncheckedOptions, units: str) -> UncheckedOptions:
        if values.get("sprayer_profile"):
            return values | {"sprayer_profile": asdict(Sprayer(**values["sprayer_profile"]))}
        sprayer = Path(name := values.get("sprayer", "default"))
        profile = asdict(Sprayer.read(name))
        return values | {"sprayer": str(sprayer.resolve() if sprayer.is_file() else name), "sprayer_profile": profile}

    def _outdated_by(self, given: Mapping[str, Any]) -> set[str]:
        is_file = Path(self.sprayer).is_absolute() and Path(self.sprayer).is_file()
        return {"sprayer_profile"} if "sprayer" in given or is_file else set()


class SprayOptions(SprayBasics):
    """All the options of `prescribe`, except the files of areas."""

    LISTS: ClassVar[tuple[str, ...]] = "zone_limits_per_m2", "shift_m"

    threshold_per_m2: Annotated[float | None, Quantity("--threshold", DENSITY, 0, 10_000)] = None
    cover_share: Annotated[float | None, Quantity("--cover", SHARE, 0, 1)] = None
    min_size_cm: Annotated[float | None, Quantity("--min-size", SIZE, 0, 500)] = None
    species: dict[str, float | None] = Field(default={})  # It may also be given as texts: "thistle", "grass=10".
    zones: StrictInt = 1
    min_rate_l_ha: Annotated[float | None, Quantity("--min-rate", RATE, 0.1, 5000)] = None
    zone_limits_per_m2: Annotated[tuple[float, ...] | None, Quantity("--zone-limits", DENSITY, 0.001, 10_000)] = None
    buffer_m: Annotated[float | None, Quantity("--buffer", LENGTH, 0, 50)] = None
    skip_unseen: bool = False
    shift_m: Annotated[tuple[float, float], Quantity("--shift", LENGTH, -MAX_SHIFT_M, MAX_SHIFT_M)] = (0, 0)
    max_sprayed: Annotated[float | None, Quantity("--max-sprayed", SHARE, 0, 1)] = None
    dose: str | None = None  # of product at the label rate, with its unit; a number is taken as litres a hectare
    price: str | None = None  # of product, with its unit; a number is taken as that of a litre or a kilogram
    currency: Name = ""
    contractor: Name = ""
    customer: Name = ""
    farm: Name = ""
    field_name: Name = ""
    crop: Name = ""
    operator: Name = ""
    product: Name = ""
    product_number: Name = ""

    @classmethod
    def of_run(cls, settings: MapSettings) -> Self:
        """Returns the options of the run's last prescription."""
        if "prescribed" in settings:
            return cls.from_values(settings["prescribed"])
        return cls.from_values(dict(cls.of_map(settings)) | settings.get("lasting", {}))

    @classmethod
    def of_map(cls, settings: MapSettings) -> Self:
        """Returns the spraying options that follow from the mapping options alone."""
        basics = {name: value for name, value in settings.items() if name in SprayBasics.model_fields}
        customer, farm, name = settings.get("boundary_name", ("", "", ""))
        name = name or settings["field"] or Path(settings["boundary"] or "").stem
        names = {"customer": customer, "farm": farm, "field_name": "" if name.lower() == "boundary" else name}
        return cls.from_values(basics | names)

    def as_json(self) -> SpraySettings:
        return cast(SpraySettings, self.model_dump(mode="json"))

    @property
    def overrides(self) -> list[str]:
        """Returns the names of the options in `OVERRIDES` that are set."""
        return [name for name in OVERRIDES if getattr(self, name) != type(self).model_fields[name].default]

    @property
    def rates_l_ha(self) -> tuple[float, ...]:
        assert self.rate_l_ha is not None
        if self.min_rate_l_ha is None:
            return (self.rate_l_ha,)
        step = (self.rate_l_ha - self.min_rate_l_ha) / (self.zones - 1)
        between = (round(self.min_rate_l_ha + step * level, 2) for level in range(1, self.zones - 1))
        return self.min_rate_l_ha, *between, self.rate_l_ha

    @property
    def dose_measure(self) -> Measure:
        return _dose_measure(self.dose)

    @property
    def price_of_one_unit(self) -> float | None:
        """The price of a litre of a liquid product, or of a gram of a dry one."""
        if self.price is None or self.dose is None:
            return None
        if self.dose_measure is DRY_DOSE:
            return DRY_PRICE.read(self.price, "--price") / 1000
        return LIQUID_PRICE.read(self.price, "--price")

    def _outdated_by(self, given: Mapping[str, Any]) -> set[str]:
        outdated = super()._outdated_by(given)
        if given.get("zones", self.zones) != self.zones:
            outdated |= {"zone_limits_per_m2", "min_rate_l_ha"} if given["zones"] == 1 else {"zone_limits_per_m2"}
        if self.product and plain_text(given.get("product", self.product)).casefold() != self.product.casefold():
            outdated |= {"dose", "product_number", "price"}
        if "dose" in given and _dose_measure(given["dose"]) is not self.dose_measure:
            outdated.add("price")
        return outdated

    @classmethod
    def _texts(cls, given: Mapping[str, Any]) -> Iterator[tuple[str, Measure, str]]:
        yield from super()._texts(given)
        limits = (one.partition("=")[2] for one in listed(given.get("species")) if isinstance(one, str))
        yield from (("--species", DENSITY, limit) for limit in limits if limit)

    @classmethod
    def _read_others(cls, values: UncheckedOptions, units: str) -> UncheckedOptions:
        values = super()._read_others(values, units)
        if len(shift_m := values.get("shift_m", (0, 0))) != 2 or math.hypot(*shift_m) > MAX_SHIFT_M:
            most = f"together at most {LENGTH.text(MAX_SHIFT_M, units)}"
            plain = f"Give a distance east and one north, {most}."
            raise OptionError(f"--shift takes a distance east and one north, {most}.", "shift_m", plain)
        if "species" in values:
            values["species"] = dict(_read_species(values["species"], units))
        if "dose" in values:
            values["dose"] = _read_dose(values["dose"], units, values.get("rate_l_ha"))
        if "price" in values:
            values["price"] = _read_price(values["price"], units, values.get("dose"))
        return values

    @model_validator(mode="after")
    def _check_zones(self) -> Self:
        limits = self.zone_limits_per_m2
        if not 1 <= self.zones <= MAX_ZONES:
            rule = f"must be a whole number from 1 to {MAX_ZONES}."
            raise OptionError(f"--zones is {self.zones}; it {rule}", "zones", f"It {rule}")
        if (self.zones > 1) != (self.min_rate_l_ha is not None):
            message = "Variable rates need both --zones, of 2 or more, and --min-rate for the thinnest weeds."
            raise OptionError(message, "min_rate_l_ha", "With several rates, give the one for the thinnest weeds.")
        if self.min_rate_l_ha and self.rate_l_ha and self.min_rate_l_ha + 0.1 > self.rate_l_ha:
            message = "--min-rate must be below --rate, which is the label rate and is never exceeded."
            raise OptionError(message, "min_rate_l_ha", "It must be below the label's rate, which is never exceeded.")
        if limits is not None and (len(limits) != self.zones - 1 or list(limits) != sorted(set(limits))):
            message = "--zone-limits takes densities in rising order, one fewer than --zones."
            raise OptionError(message, "zone_limits_per_m2", "Give every density, in rising order, or none of them.")
        return self


def _read_species(given: Any, units: str) -> Iterator[tuple[str, float | None]]:
    pairs = given.items() if isinstance(given, dict) else (text.partition("=")[::2] for text in listed(given))
    for name, limit in pairs:
        threshold = Quantity(f"--species {name}", DENSITY, 0, 10_000)
        yield name.strip(), None if limit in (None, "") else threshold.read(limit, units, "species")


def _dose_measure(dose: object) -> Measure:
    return DRY_DOSE if DRY_DOSE.system_of(dose) else LIQUID_DOSE


def _read_dose(given: object, units: str, rate_l_ha: float | None) -> str:
    measure = _dose_measure(given)
    if isinstance(given, str) and not measure.system_of(given) and (units == "us" or "/" in given):
        known = (unit for one in (LIQUID_DOSE, DRY_DOSE) for unit in one.units)
        message = f"--dose is {given!r}. Give a number and its unit, from: {', '.join(known)}."
        raise OptionError(message, "dose", "Give a number and its unit.")
    dose = measure.read(given, "--dose")
    if not 0 < dose / (1000 if measure is DRY_DOSE else 1) <= (rate_l_ha or math.inf):
        message = f"--dose {given} is the product in the mix, so it must lie between 0 and --rate."
        raise OptionError(message, "dose", "The product is part of the mix, so it must lie between 0 and the rate.")
    return f"{dose!r} {measure.metric}"


def _read_price(given: object, units: str, dose: str | None) -> str:
    is_dry = _dose_measure(dose) is DRY_DOSE if dose else bool(DRY_PRICE.system_of(given))
    measure = DRY_PRICE if is_dry else LIQUID_PRICE
    return f"{Quantity('--price', measure, 0, MAX_PRICE).read(given, units, 'price')!r} {measure.metric}"
