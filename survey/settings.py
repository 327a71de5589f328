"""What the user asked for."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from weedscout.errors import SettingError
from weedscout.models.devices import DEVICES
from weedscout.stream.camera_profile import CameraProfile
from weedscout.stream.recording import Hints
from weedscout.survey.order import NOTHING_TO_SET_BACK, SprayBasics

# Wide enough for any real use, and narrow enough to catch a wrong unit.
_RANGES = {
    "hfov_deg": ("--hfov", 2, 140),
    "height_m": ("--height", 1, 500),
    "weed_size_cm": ("--weed-size", 0.1, 500),
    "video_start_s": ("--video-start", -1e5, 1e7),
    "cell_m": ("--cell", 0.25, 100),
}
FILES = ("boundary", "exclude", "telemetry", "dem", "control")
NAME_OR_FILE = ("model", "camera", "sprayer")


@dataclass(frozen=True, kw_only=True)
class Settings(SprayBasics):
    boundary: Path | None = None
    field: str | None = None
    exclude: Path | None = None
    model: str | Path = "default"
    gnss: str = "standard"
    telemetry: Path | None = None
    video_start_s: float | None = None
    hfov_deg: float | None = None
    height_m: float | None = None
    camera: str | Path | None = None
    dem: Path | None = None
    control: Path | None = None
    weed_size_cm: float | None = None
    cell_m: float = 2.0
    device: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (option, lowest, highest) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not lowest <= value <= highest:
                raise SettingError(f"{option} is {value:g}; it must lie between {lowest} and {highest}.")
        for name in FILES:
            if getattr(self, name) is not None:
                object.__setattr__(self, name, path := Path(getattr(self, name)))
                if not path.is_file():
                    raise SettingError(f"{path}: the file given as --{name} does not exist.")
        if self.gnss not in ("rtk", "standard"):
            raise SettingError(f"--gnss is {self.gnss!r}; it must be rtk or standard.")
        if self.device not in DEVICES:
            raise SettingError(f"--device is {self.device!r}; it must be auto, cpu or cuda.")
        if self.hfov_deg and self.camera:
            raise SettingError("--hfov and --camera both describe the lens. Give one of them.")
        if self.video_start_s is not None and not self.telemetry:
            raise SettingError("--video-start is a time in a flight log. Give that log with --telemetry.")
        if self.setback_m and not self.exclude:
            raise SettingError(NOTHING_TO_SET_BACK)
        if self.field and not self.boundary:
            raise SettingError("--field picks a field from a boundary file. Give that file with --boundary.")

    def hints(self) -> Hints:
        return Hints(
            telemetry=self.telemetry,
            video_start_s=self.video_start_s,
            height_m=self.height_m,
            hfov_deg=self.hfov_deg,
            camera=CameraProfile.read(self.camera) if self.camera else None,
        )

    def as_json(self) -> dict[str, Any]:
        # A control point aligns the run again, and then these are read from whatever folder is current.
        files = {
            name: Path(file).resolve()
            for name in ("dem", "camera")
            if (file := getattr(self, name)) and Path(file).is_file()
        }
        return {
            name: str(value) if isinstance(value, Path) else value for name, value in (asdict(self) | files).items()
        }
