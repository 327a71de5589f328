"""How the user wants a field sprayed."""

import math
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from weedscout.errors import SettingError
from weedscout.geo.spraying.findings import MAX_SHIFT_M
from weedscout.geo.spraying.sprayer import Sprayer
from weedscout.geo.units import DENSITY, DRY_DOSE, LENGTH, LIQUID_DOSE, RATE, SIZE, SYSTEMS, Measure

MAX_ZONES = 10
MAX_NAME_CHARACTERS = 200
SHARE = Measure("share", "share", 1, {"%": 0.01})
ANGLE = Measure("deg", "deg", 1, {"°": 1})
# Wide enough for any real use, and narrow enough to catch a wrong unit.
QUANTITIES = {
    "rate_l_ha": ("--rate", RATE, 0.1, 5000),
    "setback_m": ("--setback", LENGTH, 0, 500),
    "heading_deg": ("--heading", ANGLE, 0, 360),
    "min_rate_l_ha": ("--min-rate", RATE, 0.1, 5000),
    "zone_limits_per_m2": ("--zone-limits", DENSITY, 0.001, 10_000),
    "threshold_per_m2": ("--threshold", DENSITY, 0, 10_000),
    "cover_share": ("--cover", SHARE, 0, 1),
    "min_size_cm": ("--min-size", SIZE, 0, 500),
    "buffer_m": ("--buffer", LENGTH, 0, 50),
    "shift_m": ("--shift", LENGTH, -MAX_SHIFT_M, MAX_SHIFT_M),
    "max_sprayed": ("--max-sprayed", SHARE, 0, 1),
}
_LISTS = ("zone_limits_per_m2", "shift_m")
NOTHING_TO_SET_BACK = "--setback is a distance from water or other exclusions. Give their file with --exclude."
NAMES = ("customer", "farm", "field_name", "crop", "operator", "product", "product_number")
# These describe the field and the machine, and hold until they are changed. The rest describe one job.
LASTING = (
    *("rate_l_ha", "sprayer", "sprayer_profile", "heading_deg", "shift_m", "units"),
    *("customer", "farm", "field_name", "crop", "operator"),
)


@dataclass(frozen=True, kw_only=True)
class SprayBasics:
    """What `map` takes too. A number is metric; text may name its unit, and is otherwise in that of `units`."""

    rate_l_ha: float | None = None
    setback_m: float | None = None
    sprayer: str | Path = "default"
    sprayer_profile: dict[str, Any] | None = None  # read from `sprayer`, so that a run outlives that file
    heading_deg: float | None = None
    units: str | None = None

    def __post_init__(self) -> None:
        if self.units not in (None, *SYSTEMS):
            raise SettingError(f"--units is {self.units!r}; it must be metric or us.")
        if self.units is None and any(measure.system_of(text) == "us" for _, measure, text in self.texts(vars(self))):
            self.require_units(vars(self), "other values are in US units")
            self._set(units="us" if RATE.system_of(self.rate_l_ha) == "us" else "metric")  # the files' unit
        self._set(units=self.units or "metric")
        for name, (option, measure, lowest, highest) in QUANTITIES.items():
            if (given := getattr(self, name, None)) is not None:
                values = [self._read(one, option, measure, lowest, highest) for one in _listed(given)]
                self._set(**{name: tuple(values) if name in _LISTS else values[0]})
        sprayer = Sprayer(**self.sprayer_profile) if self.sprayer_profile else Sprayer.read(self.sprayer)
        is_file = not self.sprayer_profile and Path(self.sprayer).is_file()
        self._set(
            sprayer=str(Path(self.sprayer).resolve() if is_file else self.sprayer), sprayer_profile=asdict(sprayer)
        )

    @staticmethod
    def texts(options: Mapping[str, Any]) -> Iterable[tuple[str, Measure, str]]:
        """The quantities among `options` that are written as text, and that the two systems measure differently."""
        for name, (option, measure, _, _) in QUANTITIES.items():
            if measure.us != measure.metric:
                yield from ((option, measure, one) for one in _listed(options.get(name)) if isinstance(one, str))
        limits = (one.partition("=")[2] for one in _listed(options.get("species")) if isinstance(one, str))
        yield from (("--species", DENSITY, limit) for limit in limits if limit)

    @classmethod
    def require_units(cls, options: Mapping[str, Any], doubt: str) -> None:
        """Twenty litres a hectare are a ninth of twenty gallons an acre, so a bare number is never guessed at."""
        for option, measure, text in cls.texts(options):
            if not measure.system_of(text):
                raise SettingError(
                    f"{option} {text} has no unit, and {doubt}. Give --units us or --units metric, "
                    f"or write {text}{measure.us} or {text}{measure.metric}."
                )

    def _read(self, given: object, option: str, measure: Measure, lowest: float, highest: float) -> float:
        if not lowest <= (value := measure.read(given, option, str(self.units))) <= highest:
            unit = ", or between 0% and 100%" if measure is SHARE else f" {measure.metric}"
            raise SettingError(f"{option} is {value:g}; it must lie between {lowest} and {highest}{unit}.")
        return value

    def _set(self, **values: object) -> None:
        vars(self).update(values)


@dataclass(frozen=True, kw_only=True)
class Order(SprayBasics):
    """Everything that `prescribe` takes, but for the files of areas."""

    threshold_per_m2: float | None = None
    cover_share: float | None = None
    min_size_cm: float | None = None
    species: dict[str, float | None] = field(default_factory=dict)  # or texts: "thistle", "grass=10"
    zones: int = 1
    min_rate_l_ha: float | None = None
    zone_limits_per_m2: tuple[float, ...] | None = None
    buffer_m: float | None = None
    skip_unseen: bool = False
    shift_m: tuple[float, float] = (0, 0)
    max_sprayed: float | None = None
    dose: float | str | None = None  # of product at the label rate; a number is litres a hectare
    customer: str = ""
    farm: str = ""
    field_name: str = ""
    crop: str = ""
    operator: str = ""
    product: str = ""
    product_number: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(species=dict(self._read_species()), **{name: plain_text(getattr(self, name)) for name in NAMES})
        if len(self.shift_m) != 2 or math.hypot(*self.shift_m) > MAX_SHIFT_M:
            raise SettingError(f"--shift takes a distance east and one north, together at most {MAX_SHIFT_M} m.")
        self._check_zones()
        if self.dose is not None:
            self._set(dose=self._read_dose())

    @classmethod
    def of_run(cls, settings: dict[str, Any]) -> Self:
        """That of the run's last `prescribe`; or else of its `map`, with what lasts from a `prescribe` before it."""
        if "prescribed" in settings:
            return cls(**settings["prescribed"])
        return replace(cls.of_map(settings), **settings.get("lasting", {}))

    @classmethod
    def of_map(cls, settings: dict[str, Any]) -> Self:
        basics = {column.name: settings[column.name] for column in fields(SprayBasics) if column.name in settings}
        name = settings["field"] or Path(settings["boundary"] or "").stem
        return cls(**basics, field_name="" if name.lower() == "boundary" else name)

    @property
    def rates_l_ha(self) -> tuple[float, ...]:
        assert self.rate_l_ha is not None
        lowest = self.min_rate_l_ha or self.rate_l_ha
        steps = (lowest + (self.rate_l_ha - lowest) * level / (self.zones - 1) for level in range(1, self.zones - 1))
        return (*[lowest] * (self.zones > 1), *(round(rate, 2) for rate in steps), self.rate_l_ha)

    @property
    def dose_measure(self) -> Measure:
        return DRY_DOSE if DRY_DOSE.system_of(self.dose) else LIQUID_DOSE

    def _read_species(self) -> Iterable[tuple[str, float | None]]:
        given: Any = self.species
        pairs = given.items() if isinstance(given, dict) else (text.partition("=")[::2] for text in _listed(given))
        for name, limit in pairs:
            is_given = limit not in (None, "")
            yield name.strip(), self._read(limit, f"--species {name}", DENSITY, 0, 10_000) if is_given else None

    def _read_dose(self) -> str:
        measure = self.dose_measure
        if isinstance(self.dose, str) and not measure.system_of(self.dose) and (self.units == "us" or "/" in self.dose):
            known = (unit for one in (LIQUID_DOSE, DRY_DOSE) for unit in one.units)
            raise SettingError(f"--dose is {self.dose!r}. Give a number and its unit, from: {', '.join(known)}.")
        dose = measure.read(self.dose, "--dose")
        if not 0 < dose / (1000 if measure is DRY_DOSE else 1) <= (self.rate_l_ha or math.inf):
            raise SettingError(f"--dose {self.dose} is the product in the mix, so it must lie between 0 and --rate.")
        return f"{dose!r} {measure.metric}"

    def _check_zones(self) -> None:
        limits = self.zone_limits_per_m2
        if type(self.zones) is not int or not 1 <= self.zones <= MAX_ZONES:
            raise SettingError(f"--zones is {self.zones}; it must be a whole number from 1 to {MAX_ZONES}.")
        if (self.zones > 1) != (self.min_rate_l_ha is not None):
            raise SettingError("Variable rates need both --zones, of 2 or more, and --min-rate for the thinnest weeds.")
        if self.min_rate_l_ha and self.rate_l_ha and self.min_rate_l_ha + 0.1 > self.rate_l_ha:
            raise SettingError("--min-rate must be below --rate, which is the label rate and is never exceeded.")
        if limits is not None and (len(limits) != self.zones - 1 or list(limits) != sorted(set(limits))):
            raise SettingError("--zone-limits takes rising densities, one fewer than --zones.")


def lasting_options(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """What `prescribe` has said of the field and the machine, where mapping again with `now` says nothing."""
    said, mapped = asdict(Order.of_run(before)), asdict(Order.of_map(before))
    has_other_sprayer = now["sprayer"] != SprayBasics.sprayer
    is_overruled = {
        "rate_l_ha": True,  # a map has a prescription only if it is given a rate
        "sprayer": has_other_sprayer,
        "sprayer_profile": has_other_sprayer,
        "heading_deg": now["heading_deg"] is not None,
        "shift_m": any(before[name] != now[name] for name in ("control", "gnss")),  # the map has moved
        "units": now["units"] != before["units"],
    }
    return {name: said[name] for name in LASTING if said[name] != mapped[name] and not is_overruled.get(name)}


def plain_text(name: object) -> str:
    """On one line, and without the control characters that XML cannot hold."""
    kept = (" " if unicodedata.category(c) in ("Cc", "Cs") or c in "\ufffe\uffff" else c for c in str(name or ""))
    return " ".join("".join(kept).split())[:MAX_NAME_CHARACTERS]


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]
