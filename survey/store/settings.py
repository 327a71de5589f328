"""The user's options as a run stores them in JSON. `survey.options` reads them, and holds their units and limits."""

from typing import Any, Literal, NotRequired, TypedDict

from weedscout.geo.spraying.sprayer import Sprayer

SprayerProfile = dict[str, Any]  # the fields of `Sprayer`, which `sprayer_of` gives their types


class SpraySettings(TypedDict):
    """The fields of `SprayOptions`."""

    units: Literal["metric", "us"]
    rate_l_ha: float | None
    setback_m: float | None
    heading_deg: float | None
    sprayer: str
    sprayer_profile: SprayerProfile
    threshold_per_m2: float | None
    cover_share: float | None
    min_size_cm: float | None
    species: dict[str, float | None]  # each with its own threshold, if it has one
    zones: int
    min_rate_l_ha: float | None
    zone_limits_per_m2: list[float] | None
    buffer_m: float | None
    skip_unseen: bool
    shift_m: list[float]  # east and north
    max_sprayed: float | None
    dose: str | None
    customer: str
    farm: str
    field_name: str
    crop: str
    operator: str
    product: str
    product_number: str

    # A run of format 3 lacks these.
    contractor: NotRequired[str]
    price: NotRequired[str | None]
    currency: NotRequired[str]


class MapSettings(TypedDict, total=False):
    """The fields of `MapOptions`, with absolute paths. An empty dictionary stands for a run that remembers none."""

    units: Literal["metric", "us"]
    rate_l_ha: float | None
    setback_m: float | None
    heading_deg: float | None
    sprayer: str
    sprayer_profile: SprayerProfile
    boundary: str | None
    field: str | None
    exclude: str | None
    model: str
    gnss: Literal["rtk", "ppk", "standard"]
    telemetry: str | None
    video_start_s: float | None
    hfov_deg: float | None
    height_m: float | None
    camera: str | None
    dem: str | None
    control: str | None
    weed_size_cm: float | None
    cell_m: float
    device: Literal["auto", "cpu", "cuda"]

    # Only the manifest's settings have these.
    boundary_name: list[str]  # the customer, farm and field that the boundary's file gives; since run format 4
    prescribed: SpraySettings  # the options of the last prescription
    lasting: dict[str, object]  # what run format 3 kept of those options instead


def sprayer_of(settings: SpraySettings) -> Sprayer:
    return Sprayer(**settings["sprayer_profile"])
