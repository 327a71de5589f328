"""Writing every output file of a run, from its journal alone."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import shapely

from weedscout.errors import FieldError, RunError, SettingError
from weedscout.files import atomic_write
from weedscout.geo import layers
from weedscout.geo.density import measure_density
from weedscout.geo.rows.types import no_lines
from weedscout.geo.spraying.zones import Zones
from weedscout.notices import Code, Notice, notices_json, read_notices
from weedscout.survey.products.field_map import FieldMap
from weedscout.survey.products.field_rows import CloseUp
from weedscout.survey.products.findings_file import ReportData, write_findings
from weedscout.survey.products.overview import write_overview
from weedscout.survey.products.plants_layer import write_plants
from weedscout.survey.products.report.page import write_report
from weedscout.survey.products.report.samples import choose_samples
from weedscout.survey.products.summary import as_summary, summarise
from weedscout.survey.spray.job import SprayJob
from weedscout.survey.store.folder import FINDINGS, OUTPUTS, OVERVIEW, PATCHES, PRESCRIPTION, REPORT, SUMMARY, replacing
from weedscout.survey.store.journal import Journal, PoseSolution
from weedscout.survey.store.summary_keys import Summary

BOX_ERROR_SHARE = 0.25  # how far a box's centre may lie from its plant's centre, as a share of the plant's size


def finished_pose_solution(folder: Path, journal: Journal) -> PoseSolution:
    """Returns the run's pose solution, or raises RunError if the run was not finished."""
    if (solution := journal.pose_solution()) is None:
        raise RunError(f"{folder}: this run was not finished. Repeat its `weedscout map` command to resume it.")
    return solution


def write_outputs(journal: Journal, mapped: FieldMap) -> None:
    with replacing(journal.folder, [name for name in OUTPUTS if name != OVERVIEW]) as staged:
        _write_into(staged, journal, mapped)


def _write_into(folder: Path, journal: Journal, mapped: FieldMap) -> None:
    card, viewpoints = mapped.card, mapped.viewpoints
    map_frame, cell_m = viewpoints.map_frame, mapped.manifest["settings"]["cell_m"]
    summary = summarise(mapped, journal.revision)
    with ThreadPoolExecutor(1) as pool:
        painting = None
        if not (journal.folder / OVERVIEW).exists():
            painting = pool.submit(write_overview, folder / OVERVIEW, viewpoints, journal)
        inside = mapped.plants[mapped.in_field]
        density = measure_density(
            mapped.field, mapped.seen, inside, mapped.green, card.classes, card.class_is_weed, cell_m
        )
        layers.write_density_cells(folder / "density.geojson", density, map_frame)
        layers.write_density_raster(folder / "density.tif", density, map_frame)
        if marked := mapped.marked:
            layers.write_raster(folder / PATCHES, {"weed_chance": marked.chance}, marked.cells.grid, map_frame)
        write_plants(folder / "plants.gpkg", mapped)
        weed_map, job = mapped.weed_map(density), None
        try:
            job = SprayJob(weed_map, mapped.options, mapped.rules) if mapped.options.rate_l_ha else None
            summary["prescription"] = job.write(folder / PRESCRIPTION) if job else None
        except (FieldError, SettingError) as refusal:  # A correction may break a limit in the spray options.
            job = None
            if isinstance(refusal, FieldError):  # The exclusions cover the whole field, so its only rate is zero.
                _write_unsprayed(folder / PRESCRIPTION, mapped)
            refused = Notice(Code.NO_PRESCRIPTION, f"There is no prescription. {refusal}")
            summary |= as_summary([refused, *read_notices(summary)])
        track_m = viewpoints.scene.poses.position_m[viewpoints.views.frames, :2]
        report_data = ReportData(
            weeds_per_m2=density.weeds_per_m2,
            track_m=track_m,
            samples=choose_samples(mapped, journal),
            row_lines=mapped.rows.rows.lines if mapped.rows else no_lines(),
            close_up=CloseUp.of(mapped.rows.rows, mapped.plants, mapped.is_weed) if mapped.rows else None,
        )
        write_findings(folder / FINDINGS, weed_map, report_data, mapped.taught.table)
        write_report(folder / REPORT, summary, weed_map, report_data, mapped.options, job)
        if painting is not None:
            painting.result()
    write_summary(folder, summary)


def read_summary(folder: Path) -> Summary:
    summary: Summary = json.loads((folder / SUMMARY).read_bytes())
    if "notices" in summary:
        return summary
    # Run format 3 stored its notices only as sentences, without codes.
    summary["position_error"]["gnss"] = summary["settings"]["gnss"]
    if figures := summary["prescription"]:
        figures["notices"] = notices_json(read_notices(figures, advice=Code.FROM_EARLIER_RELEASE))
    summary["notices"] = notices_json(read_notices(summary, warnings=Code.FROM_EARLIER_RELEASE))
    return summary


def needs_its_files(folder: Path) -> bool:
    """Returns whether teaching, or adding a control point, would read any file that the run was mapped from."""
    if not (folder / SUMMARY).exists():
        return False
    summary = read_summary(folder)
    has_previews = any(recording["kind"] != "video" for recording in summary["inputs"])
    return bool(has_previews or summary["settings"]["dem"] or (summary["live"] and summary["settings"]["camera"]))


def write_summary(folder: Path, summary: Summary) -> None:
    with atomic_write(folder / SUMMARY) as scratch:
        scratch.write_text(json.dumps(summary, indent=2) + "\n", "utf-8")


def _write_unsprayed(path: Path, mapped: FieldMap) -> None:
    parts = shapely.get_parts(mapped.field)
    lon_lat = shapely.get_parts(mapped.viewpoints.map_frame.shape_to_lon_lat(mapped.field))
    layers.write_prescription(path, Zones(lon_lat, np.zeros(len(parts))), shapely.area(parts))
