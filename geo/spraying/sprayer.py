"""The machine that will follow the map."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from weedscout.configs.profiles import read_profile
from weedscout.errors import SettingError
from weedscout.geo.units import LENGTH, SPEED, VOLUME, Measure

if TYPE_CHECKING:  # The command line imports this module, and must set NumPy's threads before NumPy is loaded.
    import numpy as np

_TIME = Measure("s", "sec", 1, {"ms": 1e-3})
# The measure of each figure, and its lowest and highest value.
LIMITS = {
    "section_m": (LENGTH, 0.05, 60),
    "speed_km_h": (SPEED, 1, 60),
    "valve_s": (_TIME, 0, 5),
    "timing_error_s": (_TIME, 0, 3),
    "guidance_error_m": (LENGTH, 0, 10),
    "tank_l": (VOLUME, 1, 30_000),
    "residue_l": (VOLUME, 0, 1000),
}


@dataclass(frozen=True, kw_only=True)
class Sprayer:
    """Holds one profile from configs/sprayers.toml, which says what each figure means."""

    description: str
    section_m: float
    speed_km_h: float
    valve_s: float
    timing_error_s: float
    guidance_error_m: float
    tank_l: float
    residue_l: float

    def __post_init__(self) -> None:
        for key, (measure, lowest, highest) in LIMITS.items():
            object.__setattr__(self, key, value := measure.read(getattr(self, key), key))
            if not lowest <= value <= highest:
                raise SettingError(f"{key} is {value:g}; it must lie between {lowest} and {highest}.")

    @classmethod
    def read(cls, name_or_path: str | Path = "default") -> Self:
        profile = read_profile("sprayers", name_or_path, "--sprayer", ["description", *LIMITS])
        if missing := [key for key in LIMITS if key not in profile]:
            raise SettingError(
                f'{name_or_path}: lacks {", ".join(missing)}. Give each, or add like = "default" to use its values.'
            )
        profile["description"] = str(profile.get("description", Path(name_or_path).stem))
        try:
            return cls(**profile)
        except SettingError as error:
            raise SettingError(f"{name_or_path}: {error}") from error

    @property
    def valve_m(self) -> float:
        """The length of the shortest patch, and of the shortest gap, that the valves can follow."""
        return self.speed_km_h / 3.6 * self.valve_s

    @property
    def timing_error_m(self) -> float:
        return self.speed_km_h / 3.6 * self.timing_error_s

    def side_buffer_m(self, position_error_m: "np.ndarray | float") -> "np.ndarray | float":
        """Returns how far beside a weed the spray must reach, taking the map's and sprayer's errors as independent."""
        return (position_error_m**2 + self.guidance_error_m**2) ** 0.5

    def buffer_m(self, position_error_m: float) -> float:
        """Returns how far before and after a weed the spray must reach.

        A valve that is late is late every time, so the timing error adds in full.
        """
        return float(self.side_buffer_m(position_error_m)) + self.timing_error_m
