"""The keys of the JSON that the page's routes return."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from weedscout.geo import units
from weedscout.notices import NoticeJson, Warnings
from weedscout.survey.live.updates import Cell, LiveStatus
from weedscout.survey.options.wording import plainly
from weedscout.survey.products.report.maps import Legend
from weedscout.survey.review.session import Plant
from weedscout.survey.spray.mixing import TankRow
from weedscout.survey.store.settings import SpraySettings

# The measures that the page shows and reads, by the names that it uses.
MEASURES = {
    "angle": units.ANGLE,
    "area": units.AREA,
    "density": units.DENSITY,
    "length": units.LENGTH,
    "rate": units.RATE,
    "seconds": units.SECONDS,
    "size": units.SIZE,
    "speed": units.SPEED,
    "volume": units.VOLUME,
    "liquid_dose": units.LIQUID_DOSE,
    "dry_dose": units.DRY_DOSE,
    "liquid_price": units.LIQUID_PRICE,
    "dry_price": units.DRY_PRICE,
}


class DensityScale(TypedDict):
    limits: Sequence[float]  # in the system's own unit
    legend: Legend


class PageSetup(TypedDict):
    only_run: str | None  # None if the page shows a workspace
    measures: dict[str, dict[str, list[tuple[str, float]]]]  # for each system, the units and their metric worth
    density: dict[str, DensityScale]  # for each system


class Geometry(TypedDict):
    """A GeoJSON geometry, in longitude and latitude."""

    type: str
    coordinates: Sequence[object]


class ShownMix(TypedDict):
    title: str
    fields: list[str]
    tanks: list[TankRow]
    residue: str | None  # the part of it that stays in the lines and the sump


class ShownPrescription(TypedDict):
    """The saved prescription in words."""

    area: str
    volume: str
    money_saved: str | None
    mix: ShownMix | None  # None if nothing is to be sprayed
    rows: list[tuple[str, str]]  # what it rests on, each with a label
    legend: Legend


class RunState(TypedDict):
    stamp: str  # changes whenever the run's files do
    name: str
    folder: str  # its name alone
    summary: dict[str, object]  # summary.json without `inputs` and `settings`
    units: dict[str, list[str | float]]  # for each measure, its unit and the factor that converts from metric
    options: SpraySettings  # with the setback that is in force
    prescription: ShownPrescription | None
    field: Geometry | None
    excluded: Geometry | None
    always: Geometry | None
    track: list[list[float]]  # longitudes and latitudes
    densest_per_m2: float
    weed_species: list[str]
    takes_control: bool  # Control points may be marked.


class LiveUpdate(TypedDict):
    status: LiveStatus | None
    update: int  # the number to ask with next time
    cells: list[Cell] | None  # None says to fetch density.geojson whole
    field: Geometry | None  # only in the first update
    units: str | None


class ListedArea(TypedDict):
    kind: str
    lon_lat: list[list[float]]  # its corners or its place; for a file, two corners of its bounds
    id: NotRequired[int]  # of the correction that drew or marked it
    file: NotRequired[str]
    area_m2: NotRequired[float]
    surveyed: NotRequired[list[float]]  # a control point's longitude and latitude
    shift_m: NotRequired[list[float]]  # east and north, from where the map showed it when it was marked


class StickField(TypedDict):
    name: str
    sprayer: str
    area: str
    volume: str
    saving_share: float | None  # None for a water test
    money_saved: str | None
    choices: list[str]  # the files or tasks to load
    steps: list[str]
    notices: list[NoticeJson]


class StickPreview(TypedDict):
    stamp: str  # changes with anything that the stick would hold
    fields: list[StickField]
    mixes: list[ShownMix]
    test_steps: list[str]


class DensityCell(TypedDict):
    lon: float  # of the cell's centre
    lat: float
    side_m: float
    weeds_per_m2: float | None  # None if it was not seen
    unexplained: bool  # The place has green that no plant explains.


class Place(TypedDict):
    plant: Plant | None
    cell: DensityCell | None


class PlanFigures(TypedDict):
    mix_litres: float
    sprayed_share: float
    saving_share: float
    buffer_m: float


class SprayPlan(TypedDict):
    """A prescription that has been worked out, and not saved."""

    id: str  # identifies the plan in requests for tiles
    figures: PlanFigures
    rows: list[tuple[str, str]]  # its figures in words, each with a label
    advice: list[str]  # the notices as plain text
    notices: list[NoticeJson]
    legend: Legend


class ExportNotes(Warnings):
    rows: list[tuple[str, str]]  # the export's amounts in words, each with a label


class TeachingStatus(TypedDict):
    state: Literal["idle", "running", "done", "failed"]
    stage: NotRequired[str]  # while it is running
    done: NotRequired[float]  # the share of that stage that is done
    error: NotRequired[str]


def plain_notices(notices: list[NoticeJson]) -> list[NoticeJson]:
    """Returns the notices without the folders of the files that they name."""
    return [
        one | {"sentence": plainly(one["sentence"]), "remedy": one["remedy"] and plainly(one["remedy"])}
        for one in notices
    ]
