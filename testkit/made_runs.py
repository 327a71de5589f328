"""Run folders that are made without flying or detecting: over made-up fields and weeds, or by repeating another run."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from weedscout.geo.alignment.features import Features
from weedscout.geo.camera import Poses
from weedscout.geo.density import measure_density
from weedscout.geo.plants import Plants
from weedscout.geo.projection import MapFrame
from weedscout.geo.rows.types import no_lines
from weedscout.geo.scene import Scene
from weedscout.geo.shapes import as_area
from weedscout.geo.spraying.weed_map import Drawn, WeedMap, Weeds
from weedscout.geo.terrain import HeightGrid, Terrain
from weedscout.models.format.card import new_card
from weedscout.survey.products.findings_file import ReportData, write_findings, write_plant_table
from weedscout.survey.products.plant_table import PlantTable
from weedscout.survey.run import Run
from weedscout.survey.store.folder import OVERVIEW, PLANT_TABLE
from weedscout.survey.store.journal import FILE_NAME, open_journal
from weedscout.survey.store.pose_solution import PoseSolution

BAND_M = 0.5
SPECIES = ["grass", "thistle"]


def make_run(
    template: Path,
    folder: Path,
    field: shapely.Geometry,
    xy_m: np.ndarray,
    *,
    epsg: int = 32632,
    size_m: np.ndarray | float = 0.08,
    class_id: np.ndarray | int = 0,
    unseen: shapely.Geometry | None = None,
    error_m: float = 0.1,
) -> Run:
    """`template` is any finished run; its journal and summary stand in for those of this field."""
    folder.mkdir(parents=True)
    for name in (FILE_NAME, OVERVIEW):
        shutil.copy(template / name, folder)
    with open_journal(folder, write=True) as journal:
        journal.note({"epsg": epsg})
    count, zeros = len(xy_m), np.zeros(len(xy_m), np.int16)
    sides_m = np.broadcast_to(np.float32(size_m)[..., None], (count, 2))
    unknown = {"view": zeros, "xyxy_px": np.zeros((count, 4), "f4"), "is_checked": zeros > 0}
    unknown |= {"certainty": np.full(count, np.nan, "f4"), "traits": np.empty((count, 0), "f2")}
    plants = Plants(xy_m=xy_m, sides_m=sides_m, score=np.full(count, 0.8, "f4"), class_id=zeros + class_id, **unknown)
    card, no_green = new_card("made-up", SPECIES, ["none"], None), Plants.join([])
    seen = field.envelope.buffer(25).difference(unseen or shapely.Polygon())
    in_field = shapely.contains_xy(field, *xy_m.T)
    density = measure_density(
        field, as_area(field & seen), plants[in_field], no_green, SPECIES, card.class_is_weed, 2.0
    )
    findings = WeedMap(
        map_frame=MapFrame(epsg),
        field=field,
        has_boundary=True,
        seen=seen,
        unexplained=shapely.Polygon(),
        drawn=Drawn(),
        error_m=error_m,
        weeds=Weeds.of(plants, np.full(count, error_m), in_field),
        species={name: number for number, name in enumerate(SPECIES)},
        unlearnt=[],
        grid=density.grid,
        counted_m2=density.counted_m2,
    )
    evidence = ReportData(
        weeds_per_m2=density.weeds_per_m2, track_m=np.empty((0, 2)), samples=[], row_lines=no_lines(), close_up=None
    )
    write_findings(folder / "findings.npz", findings, evidence)
    write_plant_table(folder / PLANT_TABLE, PlantTable(card, plants, no_green))
    about = {"field_ha": field.area / 1e4, "weeds": int(in_field.sum()), "crs": f"EPSG:{epsg}"}
    (folder / "summary.json").write_text(json.dumps(Run(template).summary | about))
    return Run(folder)


def repeat_run(source: Path, folder: Path, east: int, north: int, share: float = 1) -> None:
    """Writes a journal in which a rectangular field, flown in one recording, is repeated side by side on level ground.

    Only `share` of the plants are kept: those in narrow bands of the ground, so that all frames keep the same ones.
    """
    folder.mkdir(parents=True)
    with open_journal(source) as old, open_journal(folder, write=True) as new:
        manifest, solution = old.manifest(), old.pose_solution()
        (recording,), scene = manifest["recordings"], solution.scene
        corner_m, far_m = np.reshape(shapely.from_wkb(manifest["field_wkb"]).bounds, (2, 2))
        shifts_m = np.indices((east, north)).reshape(2, -1).T * (far_m - corner_m)
        firsts, digest = len(scene.recording) * np.arange(len(shifts_m)), recording["digest"]
        pictures = old.pictures()
        for frame in solution.view_frames.tolist():
            result = old.frame_result(digest, frame)
            boxes_px = result.detections.xyxy_px
            north_m = scene.to_ground(np.full(len(boxes_px), frame), (boxes_px[:, :2] + boxes_px[:, 2:]) / 2)[:, 1]
            result = replace(
                result, detections=result.detections[north_m / BAND_M % 1 < share], features=Features.empty()
            )
            for first in firsts.tolist():
                new.add(
                    digest,
                    replace(result, request=replace(result.request, index=first + frame)),
                    pictures[digest, frame],
                )

        def repeated(column: np.ndarray) -> np.ndarray:
            return np.concatenate([column] * len(firsts))

        position_m = (scene.poses.position_m + np.c_[shifts_m, np.zeros(len(firsts))][:, None]).reshape(-1, 3)
        level_m = np.median(scene.terrain.height_m(scene.poses.position_m[:, :2]))
        terrain = Terrain(HeightGrid(corner_m, 1e4, np.full((2, 2), level_m)))
        poses, motion = Poses(position_m, repeated(scene.poses.rotation)), repeated(scene.motion)
        columns = {name: repeated(column) for name, column in vars(solution).items() if name != "scene"}
        columns["view_frames"] = (firsts[:, None] + solution.view_frames).ravel()
        manifest["field_wkb"] = shapely.box(*corner_m, *far_m + shifts_m[-1]).wkb_hex
        recording["files"] *= len(firsts)
        scene = Scene(scene.cameras, repeated(scene.recording), poses, terrain, motion)
        new.finish(PoseSolution(scene=scene, **columns), manifest, [digest], {})
