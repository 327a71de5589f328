"""Writes a prescription as ISOXML (ISO 11783-10) task data, with one task for each grid."""

import math
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import shapely

import weedscout
from weedscout.errors import FieldError
from weedscout.geo.spraying.lattice import DECIMALS, NANO
from weedscout.geo.spraying.prescription import Prescription
from weedscout.geo.spraying.zones import lon_lat_polygons
from weedscout.geo.units import RATE

FILE_NAME = "TASKDATA.XML"
RATE_DDI = "0001"  # volume per area, in hundredths of a cubic millimetre a square metre
PER_L_HA = 10_000
MAX_POINTS = 2000  # the standard obliges a terminal to accept only this many elements of one kind
MAX_NAME_BYTES = 32
SLACKS_M = (0, *0.01 * 2.0 ** np.arange(9))  # by how much a boundary may be simplified
_FALLBACKS = {"H": "Default", "I": "Position lost", "J": "Out of field"}  # the task's attribute for each


@dataclass(frozen=True, kw_only=True)
class Names:
    customer: str
    farm: str
    field: str
    task: str
    product: str


class TaskData:
    """One TASKDATA folder, to which `field_count` fields are added in turn. A stick can hold only one."""

    def __init__(self, folder: Path, version: int, grid_type: int, field_count: int = 1) -> None:
        self._folder, self._grid_type = folder, grid_type
        self._fields_left, self._points_left = field_count, MAX_POINTS
        self._ids: dict[tuple[str, ...], str] = {}
        self._tasks: list[str] = []
        self._root = Element(
            "ISO11783_TaskData",
            VersionMajor=str(version),
            VersionMinor="3",
            ManagementSoftwareManufacturer="weedscout",
            ManagementSoftwareVersion=weedscout.__version__,
            DataTransferOrigin="1",
        )

    def add(self, grids: list[Prescription], names: Names, units: str) -> list[str]:
        """Writes a field with a task for each of its grids, and returns the tasks' names."""
        customer = self._shared("CTR", names.customer, B=_short(names.customer))
        farm = self._shared("FRM", f"{customer} {names.farm}", B=_short(names.farm), I=customer)
        field = _add(self._root, "PFD", A=f"PFD{len(self._root.findall('PFD')) + 1}", C=_short(names.field))
        field.attrib |= {"D": str(round(grids[0].allowed.area)), "E": customer, "F": farm}
        self._add_boundary(field, grids[0])
        scale = f"{RATE.convert(1 / PER_L_HA, units):.12f}".rstrip("0")
        of_rates = {
            "C": self._shared("PDT", names.product, B=_short(names.product)),
            "E": self._shared("VPN", units, B=0, C=scale, D=1, E=RATE.unit(units).lower()),
        }
        for part, grid in enumerate(grids, 1):
            number, ending = len(self._tasks) + 1, f" {part} of {len(grids)}" if len(grids) > 1 else ""
            if (title := _short(names.task, ending)) in self._tasks:  # Cutting may have made two names alike.
                title = _short(names.task, f" #{number}{ending}")
            self._tasks.append(title)
            task = _add(self._root, "TSK", A=f"TSK{number}", B=title, C=customer, D=farm, E=field.get("A"), G=1)
            _write_grid(self._folder / f"GRD{number:05}.bin", task, grid, self._grid_type, of_rates)
        ElementTree.indent(self._root)
        declaration = '<?xml version="1.0" encoding="UTF-8"?>\n'  # some readers take only double quotes
        (self._folder / FILE_NAME).write_text(f"{declaration}{ElementTree.tostring(self._root, 'unicode')}\n", "utf-8")
        return self._tasks[-len(grids) :]

    def _shared(self, tag: str, name: str, **attributes: object) -> str:
        """Returns the id of the element with this tag and name, which is added when it is first needed."""
        if (key := (tag, name.casefold())) not in self._ids:
            self._ids[key] = f"{tag}{len(self._root.findall(tag)) + 1}"
            _add(self._root, tag, A=self._ids[key], **attributes)
        return self._ids[key]

    def _add_boundary(self, field: Element, grid: Prescription) -> None:
        polygons = _boundary(grid, self._points_left // self._fields_left)
        self._points_left -= int(shapely.get_num_coordinates(polygons).sum())
        self._fields_left -= 1
        for polygon in polygons:
            outline = _add(field, "PLN", A=1)
            for kind, ring in [(1, polygon.exterior), *((2, hole) for hole in polygon.interiors)]:
                line = _add(outline, "LSG", A=kind)
                for lon, lat in ring.coords:
                    _add(line, "PNT", A=2, C=f"{lat:.{DECIMALS}f}", D=f"{lon:.{DECIMALS}f}")


def read_rates(folder: Path, titles: list[str]) -> list[tuple[np.ndarray, float]]:
    """Returns, for each of these tasks, its cells' rates in litres a hectare and one cell's square degrees."""
    tasks = []
    for task in (task for task in ElementTree.parse(folder / FILE_NAME).iter("TSK") if task.get("B") in titles):
        grid = next(task.iter("GRD")).attrib
        values = np.fromfile(folder / f"{grid['G']}.bin", "u1" if grid["I"] == "1" else "<i4")
        if grid["I"] == "1":
            values = np.array([int(rate.attrib["B"]) for rate in task.iter("PDV")])[values]
        tasks.append((values / PER_L_HA, float(grid["C"]) * float(grid["D"])))
    return tasks


def _write_grid(path: Path, task: Element, grid: Prescription, grid_type: int, of_rates: dict[str, str]) -> None:
    values = [math.floor(rate * PER_L_HA + 1e-6) for rate in grid.rates_l_ha]  # never above the rate given
    # In type 1 a cell holds its zone's code. In type 2 it holds the value, and zone 0 says what that measures.
    zones = [(f"Rate {code}", value) for code, value in enumerate(values)] if grid_type == 1 else [("Grid", 0)]
    for code, (name, value) in enumerate([*zones, *((name, 0) for name in _FALLBACKS.values())]):
        _add(_add(task, "TZN", A=code, B=name), "PDV", A=RATE_DDI, B=value, **of_rates)
    task.attrib |= {attribute: str(code) for code, attribute in enumerate(_FALLBACKS, len(zones))}

    south_first = grid.levels[::-1]
    path.write_bytes((south_first if grid_type == 1 else np.array(values, "<i4")[south_first]).tobytes())
    west, north = grid.lattice.corner_nano
    width, height = grid.lattice.step_nano
    rows, columns = grid.levels.shape
    place = {"A": north - rows * height, "B": west, "C": height, "D": width}
    degrees = {attribute: f"{nano / NANO:.{DECIMALS}f}" for attribute, nano in place.items()}
    template = {"J": 0} if grid_type == 2 else {}
    _add(task, "GRD", **degrees, E=columns, F=rows, G=path.stem, H=path.stat().st_size, I=grid_type, **template)


def _boundary(grid: Prescription, max_points: int) -> np.ndarray:
    """Returns the boundary's polygons, with the exclusions as holes.

    A boundary with too many points is simplified and shrunk slightly, so that it stays inside the original.
    """
    for slack_m in SLACKS_M:
        inner = grid.allowed
        if slack_m:
            inner = inner.simplify(slack_m)
            if slack_m < SLACKS_M[-1] and shapely.get_num_coordinates(inner) > 2 * MAX_POINTS:
                continue  # Shrinking a ragged outline takes seconds, and would leave too many points.
            inner = inner.buffer(-1.1 * slack_m, join_style="mitre")
            if not inner.within(grid.allowed):  # Where a ring begins, GEOS may stray by up to twice the tolerance.
                inner = inner.intersection(grid.allowed)
        outlines = lon_lat_polygons(grid.lattice, inner)
        if shapely.get_num_coordinates(outlines).sum() <= max_points:
            return outlines
    raise FieldError(
        f"The boundary and exclusions need more than the {MAX_POINTS:,} points that every terminal accepts. "
        "Join small exclusions, put fewer fields on one stick, or export a shapefile."
    )


def _short(name: str, ending: str = "") -> str:
    """Cuts a name so that, with its `ending`, it fits the standard's limit in bytes."""
    return name.encode()[: MAX_NAME_BYTES - len(ending)].decode(errors="ignore").strip() + ending


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
