"""The base of all options. It reads their units, checks their limits and words their errors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from weedscout.errors import SettingError
from weedscout.geo.units import RATE, SHARE, SYSTEMS, Measure, number
from weedscout.survey.options.wording import OptionError

OFF = "none"  # Giving this as an option's value restores its default.

type UncheckedOptions = dict[str, Any]  # by name, as a caller or a JSON request gave them


@dataclass(frozen=True)
class Quantity:
    """Marks an option that has a unit. Its limits allow any real use, and still catch a wrong unit."""

    flag: str
    measure: Measure
    lowest: float
    highest: float

    def read(self, given: object, units: str, option: str) -> float:
        """Returns the metric value. A refusal is worded in the units that the value was given in."""
        measure = self.measure
        try:
            value = measure.read(given, self.flag, units)
        except SettingError as error:
            raise OptionError(str(error), option, "Give a number.") from None
        if self.lowest <= value <= self.highest:
            return value
        if measure is SHARE:
            message = f"{self.flag} is {value:g}; it must lie between 0 and 1, or between 0% and 100%."
            raise OptionError(message, option, "It must lie between 0% and 100%.")
        units = measure.system_of(given) or units
        limits = f"between {number(measure.convert(self.lowest, units))} and {measure.text(self.highest, units)}"
        message = f"{self.flag} is {measure.convert(value, units):g}; it must lie {limits}."
        raise OptionError(message, option, f"It must lie {limits}.")


class Options(BaseModel):
    """A set of options, whose quantities are stored in metric units.

    A quantity that is given as text may name its unit. If it names none, it is read in the system chosen by `units`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    LISTS: ClassVar[tuple[str, ...]] = ()  # the quantities that take several values

    units: Literal["metric", "us"] = "metric"

    def __init__(self, **given: Any) -> None:
        try:
            super().__init__(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            flag = self.flag(str(fault["loc"][0]))
            if fault["type"] == "extra_forbidden":
                raise SettingError(f"{fault['loc'][0]} is not an option here.") from None
            reason = fault["msg"].replace("Input should", "it must").replace("'", "")
            message = f"{flag} is {fault['input']!r}; {reason}."
            raise OptionError(message, str(fault["loc"][0]), f"{reason.capitalize()}.") from None

    @classmethod
    def quantities(cls) -> dict[str, Quantity]:
        marks = ((name, mark) for name, option in cls.model_fields.items() for mark in option.metadata)
        return {name: mark for name, mark in marks if isinstance(mark, Quantity)}

    @classmethod
    def flag(cls, name: str) -> str:
        quantity = cls.quantities().get(name)
        return quantity.flag if quantity else f"--{name.replace('_', '-')}"

    @classmethod
    def from_values(cls, given: Mapping[str, Any]) -> Self:
        """Reads option values in any form that a user may give them, which includes their JSON."""
        return cls(**given)

    def changed(self, given: Mapping[str, Any]) -> Self:
        """Returns a copy with the given options replaced. A value of None leaves its option unchanged."""
        given = {name: value for name, value in given.items() if value is not None}
        kept = dict(self)
        self.check_units(given)
        if "units" not in given and self.units != "us":
            del kept["units"]  # A value given in US units may then select that system.
        for name in self._outdated_by(given):
            del kept[name]
        return type(self)(**kept | given)

    def check_units(self, given: Mapping[str, Any]) -> None:
        """Refuses a new value that names no unit, if these options are in US units and `given` chooses no system."""
        if given.get("units") is None and self.units == "us":
            self._require_units(given, "this run was last in US units")

    def _outdated_by(self, given: Mapping[str, Any]) -> set[str]:
        """Returns the names of the options to reset, because they depend on a value that `given` replaces."""
        return set()

    @model_validator(mode="before")
    @classmethod
    def _read_units(cls, given: UncheckedOptions) -> UncheckedOptions:
        values = {name: value for name, value in given.items() if value is not None and not _is_off(value)}
        if values.get("units", "metric") not in SYSTEMS:
            raise SettingError(f"--units is {values['units']!r}; it must be metric or us.")
        if "units" not in values and any(measure.system_of(text) == "us" for _, measure, text in cls._texts(values)):
            cls._require_units(values, "other values are in US units")
            values["units"] = RATE.system_of(values.get("rate_l_ha")) or "metric"  # Output files follow the rate.
        units = values.get("units", "metric")
        for name, quantity in cls.quantities().items():
            if name in values:
                numbers = [quantity.read(one, units, name) for one in listed(values[name])]
                values[name] = numbers if name in cls.LISTS or len(numbers) != 1 else numbers[0]
        return cls._read_others(values, units)

    @classmethod
    def _read_others(cls, values: UncheckedOptions, units: str) -> UncheckedOptions:
        """Reads the options that are not plain quantities. Subclasses override it."""
        return values

    @classmethod
    def _texts(cls, given: Mapping[str, Any]) -> Iterator[tuple[str, Measure, str]]:
        """Yields the quantities that are written as text, and that the two systems measure differently."""
        for name, quantity in cls.quantities().items():
            if quantity.measure.us != quantity.measure.metric and not _is_off(given.get(name)):
                texts = (one for one in listed(given.get(name)) if isinstance(one, str))
                yield from ((quantity.flag, quantity.measure, text) for text in texts)

    @classmethod
    def _require_units(cls, given: Mapping[str, Any], reason: str) -> None:
        """Refuses any quantity that is written without a unit, and gives `reason` in the message.

        A bare number is never guessed at, since 20 L/ha is only a ninth of 20 gallons an acre.
        """
        for flag, measure, text in cls._texts(given):
            if not measure.system_of(text):
                raise SettingError(
                    f"{flag} {text} has no unit, and {reason}. Give --units us or --units metric, "
                    f"or write {text}{measure.us} or {text}{measure.metric}."
                )


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _is_off(given: object) -> bool:
    return any(isinstance(one, str) and one.lower() == OFF for one in listed(given))
