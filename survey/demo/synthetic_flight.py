"""A simulated drone over a drawn field, and the memory card that it would bring home."""

import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

import av
import cv2
import numpy as np
import pyproj
from av.video.reformatter import VideoReformatter

from weedscout.geo.camera import Camera, camera_rotation
from weedscout.survey.demo.synthetic_field import GSD_M, SyntheticField, draw_field

FOCAL_MM = 24
START = datetime(2026, 5, 20, 10, 30)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The camera and route of a simulated flight. Its lines run east and west, each south of the one before."""

    size_px: tuple[int, int] = (1920, 1080)
    lines: int = 3
    length_m: float = 14
    speed_m_s: float = 2
    sidelap: float = 0.25
    gsd_m: float = GSD_M
    pitch_deg: float = -90
    crab_deg: float = 0
    lon_lat_deg: tuple[float, float] = (5.6, 52.5)
    frames_per_s: int = 10
    codec: str = "libx264"
    pixel_format: str = "yuv420p"
    encoder: dict[str, str] = field(default_factory=lambda: {"g": "10", "bf": "0"})
    logs_gimbal: bool = True
    lag_s: float = 0.1
    readout_s: float = 0  # of a rolling shutter
    seed: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class SyntheticFlight:
    card: Path
    boundary: Path
    weeds_lon_lat_deg: np.ndarray  # inside the boundary


def fly(folder: Path, plan: Plan) -> SyntheticFlight:
    """Simulates a flight, and writes its video, its subtitle telemetry and the field's boundary into `folder`."""
    rng = np.random.default_rng(plan.seed)
    camera = Camera.from_film_equivalent(plan.size_px, FOCAL_MM)
    swath_m = plan.size_px[0] * plan.gsd_m
    spacing_m, inset_m = swath_m * (1 - plan.sidelap), swath_m
    field_m = np.array([[0, -0.5], [plan.length_m, plan.lines - 0.5]]) * [1, spacing_m] + inset_m
    patches_m = rng.uniform(field_m[0], field_m[1], (2 + int(np.ptp(field_m, axis=0).prod() // 100), 2))
    ground = draw_field(field_m[1, 0] + inset_m, field_m[1, 1] + inset_m / 2, patches_m, rng)

    time_s, east_south_m, course_deg = _path(plan, spacing_m)
    east_south_m += inset_m + 0.05 * np.sin(time_s[:, None] * [0.9, 1.3])
    yaw_deg = course_deg + plan.crab_deg + 0.5 * np.sin(time_s)
    height_m = camera.focal_px * plan.gsd_m
    projection = pyproj.Proj(proj="tmerc", lon_0=plan.lon_lat_deg[0], lat_0=plan.lon_lat_deg[1], ellps="WGS84")

    def lon_lat(xy_m: np.ndarray) -> np.ndarray:
        return np.column_stack(projection(xy_m[:, 0], -xy_m[:, 1], inverse=True))

    (card := folder / "card").mkdir(parents=True, exist_ok=True)
    _film(card / "DJI_0001.MP4", ground, camera, east_south_m, height_m, yaw_deg, plan)
    late_m = np.column_stack([np.interp(time_s - plan.lag_s, time_s, axis) for axis in east_south_m.T])
    _write_srt(card / "DJI_0001.SRT", time_s, lon_lat(late_m), height_m, yaw_deg, plan)

    (west, north), (east, south) = field_m
    ring = lon_lat(np.array([[west, south], [east, south], [east, north], [west, north], [west, south]]))
    boundary = {"type": "Feature", "properties": {"name": "Synthetic field"}}
    (folder / "boundary.geojson").write_text(
        json.dumps(boundary | {"geometry": {"type": "Polygon", "coordinates": [ring.tolist()]}})
    )
    inside = ((ground.weeds_m > field_m[0]) & (ground.weeds_m < field_m[1])).all(axis=1)
    return SyntheticFlight(
        card=card, boundary=folder / "boundary.geojson", weeds_lon_lat_deg=lon_lat(ground.weeds_m[inside])
    )


def _path(plan: Plan, spacing_m: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each frame's time, position and course, along straight lines joined by half circles."""
    arc = np.linspace(0, np.pi, 25)
    turn_m = spacing_m / 2 * np.c_[np.sin(arc), 1 - np.cos(arc)]
    points, courses = [np.zeros((1, 2))], [np.array([90.0])]
    for line in range(plan.lines):
        way, count = (-1) ** line, len(arc) if line < plan.lines - 1 else 1
        line_end_m = plan.length_m if way > 0 else 0
        points.append(([line_end_m, line * spacing_m] + turn_m * [way, 1])[:count])
        courses.append((180 - way * (90 - np.degrees(arc)))[:count])
    corners_m = np.vstack(points)
    corner_s = np.r_[0, np.cumsum(np.linalg.norm(np.diff(corners_m, axis=0), axis=1))] / plan.speed_m_s
    time_s = np.arange(0, corner_s[-1], 1 / plan.frames_per_s)
    xy_m = np.column_stack([np.interp(time_s, corner_s, axis) for axis in corners_m.T])
    return time_s, xy_m, np.interp(time_s, corner_s, np.concatenate(courses))


def _film(
    path: Path,
    ground: SyntheticField,
    camera: Camera,
    east_south_m: np.ndarray,
    height_m: float,
    yaw_deg: np.ndarray,
    plan: Plan,
) -> None:
    corners_px = camera.whole_xyxy_px[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
    rays = camera_rotation(yaw_deg, np.array(plan.pitch_deg), np.array(0)) @ camera.rays(corners_px).T
    corners_m = east_south_m[:, None] + (height_m * rays[:, :2] / -rays[:, 2:]).transpose(0, 2, 1) * [1, -1]
    if plan.readout_s:  # The top row is read first, and the bottom row last.
        velocity_m_s = np.gradient(corners_m, axis=0) * plan.frames_per_s
        corners_m += velocity_m_s * plan.readout_s * (corners_px[:, 1:] / plan.size_px[1] - 0.5)
    with av.open(f"file:{path.resolve()}", "w", format="mp4") as container:
        quiet = {"x265-params": "log-level=error"} if plan.codec == "libx265" else {}
        options = {"preset": "ultrafast", "crf": "20"} | quiet | plan.encoder
        stream = container.add_stream(plan.codec, rate=plan.frames_per_s, options=options)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = plan.size_px, plan.pixel_format
        codec.colorspace = 1  # BT.709
        converter = VideoReformatter()  # Each frame would otherwise set up its own.
        for seen_m in corners_m:
            on_ground_px, in_picture_px = (np.array(xy - 0.5, np.float32) for xy in (seen_m / GSD_M, corners_px))
            rgb = cv2.warpPerspective(
                ground.rgb, cv2.getPerspectiveTransform(on_ground_px, in_picture_px), plan.size_px
            )
            frame = av.VideoFrame.from_ndarray(np.asarray(rgb, np.uint8), "rgb24")
            container.mux(stream.encode(converter.reformat(frame, format=plan.pixel_format, dst_colorspace="ITU709")))
        container.mux(stream.encode())


def _write_srt(
    path: Path, time_s: np.ndarray, lon_lat_deg: np.ndarray, height_m: float, yaw_deg: np.ndarray, plan: Plan
) -> None:
    cues = []
    for number, (second, (lon, lat), yaw) in enumerate(zip(time_s, lon_lat_deg, yaw_deg, strict=True), 1):
        begins, ends = (
            f"{datetime.min + timedelta(seconds=s):%H:%M:%S,%f}"[:-3] for s in (second, second + 1 / plan.frames_per_s)
        )
        gimbal = ""
        if plan.logs_gimbal:
            gimbal = f" [gb_yaw: {(yaw + 180) % 360 - 180:.1f} gb_pitch: {plan.pitch_deg:.1f} gb_roll: 0.0]"
        cues.append(
            f"{number}\n{begins} --> {ends}\n{START + timedelta(seconds=second):%Y-%m-%d %H:%M:%S}\n"
            f"[focal_len: {FOCAL_MM:.2f}] [latitude: {lat:.7f}] [longitude: {lon:.7f}] "
            f"[rel_alt: {height_m:.3f}]{gimbal}\n"
        )
    path.write_text("\n".join(cues))
