"""Reading and writing findings.npz, which holds the weed map, and plant_table.npz, which holds every plant.

They save `prescribe`, `export`, the report, the page and each correction from georeferencing every plant again.
"""

import json
import zipfile
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import shapely

from weedscout.errors import RunError
from weedscout.files import atomic_write
from weedscout.geo.grid import Grid
from weedscout.geo.plants import Plants
from weedscout.geo.projection import MapFrame
from weedscout.geo.rows.types import no_lines
from weedscout.geo.spraying.weed_map import Drawn, WeedMap, Weeds
from weedscout.models.classifier.beliefs import Beliefs
from weedscout.models.classifier.field_classifier import Verdict
from weedscout.models.format.card import ModelCard
from weedscout.survey.analysis.quality import Quality
from weedscout.survey.products.field_rows import CloseUp, FieldRows
from weedscout.survey.products.plant_table import PlantTable
from weedscout.survey.store.folder import FINDINGS, PLANT_TABLE


class Sample(TypedDict):
    """A picture of one plant, for the report."""

    group: str  # such as "typical weed" or "doubtful crop"
    jpeg_base64: str
    species: str
    score: float
    size_m: float


@dataclass(frozen=True, eq=False, kw_only=True)
class ReportData:
    """The data that only the report and the page need."""

    weeds_per_m2: np.ndarray
    track_m: np.ndarray  # the camera's position for each frame that was used
    samples: list[Sample]
    row_lines: np.ndarray  # the crop rows' centre lines, as LineStrings
    close_up: CloseUp | None


def write_findings(path: Path, weed_map: WeedMap, report_data: ReportData) -> None:
    metadata = {
        "epsg": weed_map.map_frame.epsg,
        "shapes": {name: getattr(weed_map, name).wkb_hex for name in ("field", "seen", "unexplained")},
        "drawn": {name: shape.wkb_hex for name, shape in vars(weed_map.drawn).items()},
        "plain": {name: getattr(weed_map, name) for name in ("has_boundary", "error_m", "species", "unlearnt")},
        "grid": asdict(weed_map.grid),
        "samples": report_data.samples,
        "close_up": asdict(report_data.close_up) if report_data.close_up else None,
    }
    arrays = {
        "counted_m2": weed_map.counted_m2,
        "weeds_per_m2": report_data.weeds_per_m2.astype(np.float32),
        "track_m": report_data.track_m,
    }
    _write(path, metadata, arrays, report_data.row_lines, {"weeds": weed_map.weeds})


def read_findings(path: Path) -> tuple[WeedMap, ReportData]:
    with _opened(path) as (file, metadata):
        weed_map = WeedMap(
            map_frame=MapFrame(metadata["epsg"]),
            weeds=Weeds(**_columns(file, "weeds", Weeds)),
            grid=Grid(**metadata["grid"] | {"shape": tuple(metadata["grid"]["shape"])}),
            counted_m2=file["counted_m2"],
            drawn=Drawn(**{name: shapely.from_wkb(wkb) for name, wkb in metadata["drawn"].items()}),
            **{name: shapely.from_wkb(wkb) for name, wkb in metadata["shapes"].items()},
            **metadata["plain"],
        )
        report_data = ReportData(
            weeds_per_m2=file["weeds_per_m2"],
            track_m=file["track_m"],
            samples=metadata["samples"],
            row_lines=_row_lines(file),
            close_up=CloseUp(**metadata["close_up"]) if metadata.get("close_up") else None,
        )
        return weed_map, report_data


def write_plant_table(path: Path, table: PlantTable) -> None:
    metadata = {"card": table.card.as_json(), "source": table.source, "qualities": list(map(asdict, table.qualities))}
    if rows := table.rows:
        figures = {name: getattr(rows, name) for name in ("found_share", "spacing_m", "bearing_deg")}
        metadata |= {"rows": figures, "verdict": rows.verdict.name}
    tables = {"plants": table.plants, "green": table.green, "beliefs": table.beliefs}
    _write(path, metadata, {}, rows.lines if rows else no_lines(), tables)


def read_plant_table(folder: Path) -> PlantTable:
    """An older run has the table in its findings. In run format 3, applying the answers to it again changes nothing."""
    with _opened(folder / (PLANT_TABLE if (folder / PLANT_TABLE).is_file() else FINDINGS)) as (file, metadata):
        rows = None
        if "rows" in metadata:
            rows = FieldRows(lines=_row_lines(file), verdict=Verdict[metadata["verdict"]], **metadata["rows"])
        return PlantTable(
            card=ModelCard(**metadata["card"]),
            plants=_plants(file, "plants"),
            green=_plants(file, "green"),
            beliefs=Beliefs(**_columns(file, "beliefs", Beliefs)) if "beliefs_context" in file else None,
            rows=rows,
            qualities=[Quality(**quality) for quality in metadata.get("qualities", ())],
            source=metadata.get("source", ""),
        )


def has_plant_table(folder: Path) -> bool:
    if (folder / PLANT_TABLE).is_file():
        return True
    with _opened(folder / FINDINGS) as (_, metadata):
        return "card" in metadata


def stored_source(folder: Path) -> str:
    """Returns the `source` of the table in plant_table.npz. It is empty if that file is missing or damaged."""
    with suppress(FileNotFoundError, RunError), _opened(folder / PLANT_TABLE) as (_, metadata):
        return str(metadata["source"])
    return ""


def stored_table(folder: Path) -> PlantTable | None:
    """Returns the run's table if another map could be made from it."""
    return read_plant_table(folder) if stored_source(folder) else None


def _write(
    path: Path, metadata: object, arrays: Mapping[str, np.ndarray], lines: np.ndarray, tables: Mapping[str, object]
) -> None:
    named: dict[str, Any] = {"about": np.frombuffer(json.dumps(metadata).encode(), np.uint8), **arrays}
    named["row_points_m"], named["row_of_point"] = shapely.get_coordinates(lines, return_index=True)
    for table, columns in tables.items():
        if columns is not None:
            named |= {f"{table}_{name}": column for name, column in vars(columns).items()}
    with atomic_write(path) as scratch:
        np.savez(scratch, **named)


def _row_lines(file: Mapping[str, np.ndarray]) -> np.ndarray:
    if not len(row_of_point := file.get("row_of_point", ())):
        return no_lines()
    return shapely.linestrings(file["row_points_m"], indices=row_of_point)


def _plants(file: Mapping[str, np.ndarray], table: str) -> Plants:
    """Reads a table of plants. Columns that a file from before format 4 lacks get their defaults."""
    count = len(file[f"{table}_score"])
    defaults: dict[str, np.ndarray] = {
        "certainty": np.full(count, np.nan, np.float32),
        "traits": np.empty((count, 0), np.float16),
    }
    return Plants(**defaults | _columns(file, table, Plants, optional=defaults))


def _columns(
    file: Mapping[str, np.ndarray], table: str, kind: type[Weeds | Plants | Beliefs], optional: Container[str] = ()
) -> dict[str, np.ndarray]:
    names = [column.name for column in fields(kind) if column.name not in optional or f"{table}_{column.name}" in file]
    return {name: file[f"{table}_{name}"] for name in names}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Mapping[str, np.ndarray], dict[str, Any]]]:
    try:
        with path.open("rb") as content, np.load(content) as file:
            yield file, json.loads(file["about"].tobytes())
    except (EOFError, KeyError, NotImplementedError, ValueError, zipfile.BadZipFile) as error:
        raise RunError(f"{path}: is damaged. Delete it, and it will be written again from the journal.") from error
