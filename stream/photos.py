"""Geotagged photos: their EXIF, joined with their makers' XMP tags."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import ExifTags, Image
from pyproj import Geod

from weedscout.errors import ImageryError
from weedscout.geo.camera import Camera
from weedscout.images import open_image, read_rgb
from weedscout.stream import maker_tags
from weedscout.stream.picture import Picture
from weedscout.stream.telemetry.track import Track
from weedscout.stream.xmp import Xmp, as_number

MAX_STEP_M = 150
SAME_POSITION_M = 0.05
WIDE_LENS_MM = 20, 30
_GDAL_ITEM = re.compile(r'<Item name="EXIF_(\w+)">([^<]*)')
_GDAL_METADATA = 42112

type Exif = dict[str, Any]  # raw values, by the tag's name


@dataclass(frozen=True)
class PhotoTags:
    path: Path
    size_px: tuple[int, int]
    taken: datetime | None
    camera: Camera | None
    exif_from_xmp_m: float  # how far its two positions lie apart, if they differ
    pose: dict[str, float]  # by Track's column names

    @property
    def has_position(self) -> bool:
        return bool(np.isfinite(self.pose["lon_deg"]))


def read_tags(path: Path) -> PhotoTags:
    with open_image(path) as image:
        size_px, exif = image.size, _exif(image)
        packet = image.info.get("xmp", b"")
    xmp = Xmp(packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet))
    (lon_deg, lat_deg), exif_from_xmp_m = _position(exif, maker_tags.lon_lat_deg(xmp))
    yaw_deg, pitch_deg, roll_deg = maker_tags.angles_deg(xmp, str(exif["Make"]).strip("\0 "))
    film_mm = as_number(exif.get("FocalLengthIn35mmFilm"))
    zoom = as_number(exif.get("DigitalZoomRatio"))
    if not zoom > 1:  # or it is NaN
        zoom = 1
    # Some cameras have put the zoom into the equivalent focal length already. Without it, their lenses are wide.
    is_zoom_included = WIDE_LENS_MM[0] <= film_mm / zoom <= WIDE_LENS_MM[1] < film_mm
    pose = {
        "lon_deg": lon_deg,
        "lat_deg": lat_deg,
        "rtk_fixed": maker_tags.rtk_fixed(xmp),
        "height_m": maker_tags.height_m(xmp),
        "altitude_m": maker_tags.altitude_m(xmp),
        "yaw_deg": yaw_deg,
        "pitch_deg": pitch_deg,
        "roll_deg": roll_deg,
        "focal_mm": film_mm if is_zoom_included else film_mm * zoom,
    }
    track = Track.of(np.zeros(1), **{name: np.array([value]) for name, value in pose.items()})
    pose = {name: float(getattr(track, name)[0]) for name in pose}
    if not track.has_fix[0]:
        pose |= {"lon_deg": np.nan, "lat_deg": np.nan}
    taken = None
    with suppress(ValueError):
        taken = datetime.strptime(str(exif.get("DateTimeOriginal")), "%Y:%m:%d %H:%M:%S")
    tagged_width_px = as_number(exif.get("ExifImageWidth", exif.get("PixelXDimension")))
    cameras = (
        maker_tags.calibrated_camera(xmp, size_px, tagged_width_px) if zoom == 1 else None,
        Camera.from_film_equivalent(size_px, pose["focal_mm"]),
        Camera(size_px=size_px, focal_px=zoom * _focal_from_sensor_px(exif, size_px), focal_sd=0.12),
    )
    camera = next((camera for camera in cameras if camera and camera.is_possible), None)
    if maker_tags.is_fisheye(xmp):  # Its focal length does not give its field of view, so the images must.
        camera = None
    return PhotoTags(path, size_px, taken, camera, exif_from_xmp_m, pose)


def _exif(image: Image.Image) -> Exif:
    exif = image.getexif()
    tags = {ExifTags.TAGS.get(key, ""): value for key, value in exif.get_ifd(ExifTags.IFD.Exif).items()}
    tags |= {ExifTags.GPSTAGS.get(key, ""): value for key, value in exif.get_ifd(ExifTags.IFD.GPSInfo).items()}
    tags["Make"] = exif.get(ExifTags.Base.Make)
    # A TIFF written by GDAL keeps its EXIF as text, with each rational in brackets.
    for name, text in _GDAL_ITEM.findall(str(exif.get(_GDAL_METADATA, ""))):
        tags.setdefault(name, re.findall(r"\(([^)]*)\)", text) if text.count("(") > 1 else text.strip("()"))
    return tags


def _position(exif: Exif, in_xmp: list[float]) -> tuple[list[float], float]:
    """Returns longitude and latitude, and how far apart the EXIF and XMP positions are.

    Where they differ, the EXIF position is used, since post-processing corrects only that one.
    """
    in_exif = [_degrees(exif, "GPSLongitude"), _degrees(exif, "GPSLatitude")]
    if not (np.isfinite(in_exif).all() and any(in_exif)):
        return in_xmp, 0
    apart_m = (
        Geod(ellps="WGS84").line_length([in_exif[0], in_xmp[0]], [in_exif[1], in_xmp[1]]) if any(in_xmp) else np.nan
    )
    if apart_m < SAME_POSITION_M:  # XMP has more decimals
        return in_xmp, 0
    return in_exif, float(np.nan_to_num(apart_m))


def _degrees(exif: Exif, tag: str) -> float:
    if not isinstance(parts := exif.get(tag), tuple | list):
        return np.nan
    sign = {"N": 1, "E": 1, "S": -1, "W": -1}.get(str(exif.get(f"{tag}Ref")).strip().upper(), np.nan)
    return sign * sum(as_number(part) / 60**place for place, part in enumerate(parts[:3]))


def _focal_from_sensor_px(exif: Exif, size_px: tuple[int, int]) -> float:
    """Returns the focal length in pixels from the sensor's resolution, for cameras that give no 35 mm equivalent."""
    unit_mm = {2.0: 25.4, 3.0: 10, 4.0: 1}.get(as_number(exif.get("FocalPlaneResolutionUnit", 2)), np.nan)
    reduced_by = size_px[0] / (as_number(exif.get("ExifImageWidth", size_px[0])) or np.nan)
    return as_number(exif.get("FocalLength")) * as_number(exif.get("FocalPlaneXResolution")) / unit_mm * reduced_by


def into_flights(photos: Sequence[PhotoTags]) -> Iterator[list[PhotoTags]]:
    """Sorts photos into the order taken, and starts a new flight wherever the next photo is from far away."""
    flight: list[PhotoTags] = []
    for photo in sorted(photos, key=lambda photo: (photo.taken or datetime.min, photo.path.name)):
        ends = [end.pose[name] for end in [*flight[-1:], photo] for name in ("lon_deg", "lat_deg")]
        if flight and not Geod(ellps="WGS84").line_length(ends[::2], ends[1::2]) < MAX_STEP_M:
            yield flight
            flight = []
        flight.append(photo)
    yield flight


def read_photo(path: Path) -> np.ndarray:
    """Returns a photo's pixels as the sensor recorded them.

    A sound JPEG is decoded straight into an array, in half Pillow's time. Pillow judges any that has a flaw.
    """
    with open_image(path) as image, suppress(ValueError):
        if image.format in ("JPEG", "MPO") and image.mode == "RGB":
            return simplejpeg.decode_jpeg(path.read_bytes(), strict=True)
    return read_rgb(path, upright=False)


class Photos:
    """One camera's photos in the order taken, read like the frames of a video."""

    def __init__(self, photos: Sequence[PhotoTags]) -> None:
        self.photos = list(photos)
        self.size_px, self.start = self.photos[0].size_px, self.photos[0].taken
        self.packets_needed = np.ones(len(photos), int)
        self.packets_decoded = 0
        seconds = [
            ((photo.taken or datetime.min) - (self.start or datetime.min)).total_seconds() for photo in self.photos
        ]
        self.time_s = np.array(seconds) + np.arange(len(photos)) * 1e-3  # tags have whole seconds, and may repeat
        columns = {name: np.array([photo.pose[name] for photo in self.photos]) for name in self.photos[0].pose}
        self.track = Track(time_s=self.time_s, **columns)

    def jobs(self, indices: Sequence[int]) -> list[list[int]]:
        return [[index] for index in indices]

    def read(self, indices: Sequence[int]) -> Iterator[Picture]:
        for index in indices:
            with suppress(ImageryError):
                self.packets_decoded += 1
                yield Picture(index, read_photo(self.photos[index].path))
