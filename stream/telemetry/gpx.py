"""GPX tracks. They hold no height above take-off, and no camera angles."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from weedscout.errors import TelemetryError
from weedscout.stream.telemetry.log import Log, utc_clock
from weedscout.stream.telemetry.track import Track
from weedscout.unpacking import read_xml


def read_gpx(path: Path) -> Log:
    try:
        points = [point for point in read_xml(path.read_bytes()).iterfind(".//{*}trkpt") if point.findtext("{*}time")]
        clocks = [datetime.fromisoformat(point.findtext("{*}time", "").strip()) for point in points]
        numbers = [(point.attrib["lon"], point.attrib["lat"], point.findtext("{*}ele") or "nan") for point in points]
        lon_deg, lat_deg, altitude_m = np.array(numbers, float).reshape(-1, 3).T
    except (LookupError, ValueError) as error:
        raise TelemetryError(f"{path}: cannot be read as GPX ({error}).") from error
    if not points:
        raise TelemetryError(f"{path}: has no track points with times. A planned route cannot place frames.")
    unix_s = np.array([clock.replace(tzinfo=clock.tzinfo or UTC).timestamp() for clock in clocks])
    track = Track.of(unix_s - unix_s.min(), lon_deg=lon_deg, lat_deg=lat_deg, altitude_m=altitude_m)
    start = utc_clock(unix_s.min())
    return Log(path=path, kind="GPX", track=track[np.argsort(unix_s, kind="stable")], start=start)
