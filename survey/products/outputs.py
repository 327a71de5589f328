"""Writing every output file of a run, from its journal alone."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from weedscout.cores import usable_cores
from weedscout.errors import FieldError, RunError, SettingError
from weedscout.files import atomic_write
from weedscout.geo import layers
from weedscout.geo.density import Density, measure_density
from weedscout.geo.rows.types import no_lines
from weedscout.geo.spraying.weed_map import WeedMap
from weedscout.geo.spraying.zones import Zones
from weedscout.notices import Code, Notice, notices_json, read_notices
from weedscout.parallel import threads
from weedscout.survey.patches.chance_file import write_chances
from weedscout.survey.products.field_map import FieldMap
from weedscout.survey.products.field_rows import CloseUp
from weedscout.survey.products.findings_file import ReportData, stored_source, write_findings, write_plant_table
from weedscout.survey.products.overview import write_overview
from weedscout.survey.products.plants_layer import write_plants
from weedscout.survey.products.report.page import write_report
from weedscout.survey.products.report.samples import choose_samples
from weedscout.survey.products.summary import as_summary, summarise
from weedscout.survey.spray.job import SprayJob
from weedscout.survey.store.folder import (
    DENSITY_CELLS,
    DENSITY_RASTER,
    FINDINGS,
    OUTPUTS,
    OVERVIEW,
    PATCHES,
    PLANT_TABLE,
    PLANTS,
    PRESCRIPTION,
    REPORT,
    SUMMARY,
    replacing,
)
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.pose_solution import PoseSolution
from weedscout.survey.store.summary_keys import Summary


def finished_pose_solution(folder: Path, journal: Journal) -> PoseSolution:
    """Returns the run's pose solution, or raises RunError if the run was not finished."""
    if (solution := journal.pose_solution()) is None:
        raise RunError(f"{folder}: this run was not finished. Repeat its `weedscout map` command to resume it.")
    return solution


def write_outputs(journal: Journal, mapped: FieldMap, revision: int, *, is_correction: bool = False) -> None:
    """Replaces the run's files. The overview is kept, and so is the plant table if a correction has not changed it.

    If the caller keeps no hold on `mapped`, its table's memory is freed before the layers are made.
    """
    folder, source = journal.folder, mapped.taught.table.source
    kept = {OVERVIEW} if (folder / OVERVIEW).exists() else set()
    if is_correction and source and source == stored_source(folder):
        kept.add(PLANT_TABLE)
    with replacing(folder, [name for name in OUTPUTS if name not in kept]) as staged:
        if PLANT_TABLE not in kept:
            write_plant_table(staged / PLANT_TABLE, mapped.taught.table)
        summary, mapped = summarise(mapped, revision), replace(mapped, taught=mapped.taught.without_detections())
        write_into(staged, journal, mapped, summary, with_overview=OVERVIEW not in kept)


def write_into(folder: Path, journal: Journal, mapped: FieldMap, summary: Summary, *, with_overview: bool) -> None:
    """Writes the layers and the report side by side, and then the summary, with the prescription's figures added."""
    map_frame, card, cell_m = mapped.viewpoints.map_frame, mapped.card, mapped.manifest["settings"]["cell_m"]
    with threads(usable_cores()) as pool:
        writing = [pool.submit(write_plants, folder / PLANTS, mapped)]
        if with_overview:
            writing.append(pool.submit(write_overview, folder / OVERVIEW, mapped.viewpoints, journal))
        if marked := mapped.marked:
            write_chances(folder / PATCHES, marked, map_frame)
        ground, classes = (mapped.field, mapped.seen), (card.classes, card.class_is_weed)
        density = measure_density(*ground, mapped.plants, mapped.green, *classes, cell_m, mapped.in_field)
        weed_map = mapped.weed_map(density)
        reporting = pool.submit(_write_findings, folder / FINDINGS, journal, mapped, weed_map, density)
        writing.append(pool.submit(layers.write_density_cells, folder / DENSITY_CELLS, density, map_frame))
        writing.append(pool.submit(layers.write_density_raster, folder / DENSITY_RASTER, density, map_frame))
        try:
            job = SprayJob(weed_map, mapped.options, mapped.rules) if mapped.options.rate_l_ha else None
            summary["prescription"] = job.write(folder / PRESCRIPTION) if job else None
        except (FieldError, SettingError) as refusal:  # A correction may break a limit in the spray options.
            job, refused = None, Notice(Code.NO_PRESCRIPTION, f"There is no prescription. {refusal}")
            summary |= as_summary([refused, *read_notices(summary)])
            if isinstance(refusal, FieldError):  # The exclusions cover the whole field, so its only rate is zero.
                _write_unsprayed(folder / PRESCRIPTION, mapped)
        write_report(folder / REPORT, summary, weed_map, reporting.result(), mapped.options, job)
        for file in writing:
            file.result()
    write_summary(folder, summary)


def _write_unsprayed(path: Path, mapped: FieldMap) -> None:
    parts = shapely.get_parts(mapped.field)
    lon_lat = shapely.get_parts(mapped.viewpoints.map_frame.shape_to_lon_lat(mapped.field))
    layers.write_prescription(path, Zones(shapely.orient_polygons(lon_lat), np.zeros(len(parts))), shapely.area(parts))


def _write_findings(path: Path, journal: Journal, mapped: FieldMap, weed_map: WeedMap, density: Density) -> ReportData:
    viewpoints, rows = mapped.viewpoints, mapped.rows
    report_data = ReportData(
        weeds_per_m2=density.weeds_per_m2,
        track_m=viewpoints.scene.poses.position_m[viewpoints.views.frames, :2],
        samples=choose_samples(mapped, journal),
        row_lines=rows.lines if rows else no_lines(),
        close_up=CloseUp.of(rows, mapped.plants, mapped.is_weed) if rows else None,
    )
    write_findings(path, weed_map, report_data)
    return report_data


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
