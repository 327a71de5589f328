"""The pilot's sheet: what a mission does, what to set before it, and what it knows nothing of."""

import textwrap
from collections.abc import Iterator, Sequence

from weedscout.geo.missions.pattern import MAX_HEIGHT_M, MAX_OUTSIDE_M, MIN_HEIGHT_M
from weedscout.geo.missions.routing import Route
from weedscout.geo.units import LENGTH, SPEED
from weedscout.survey.flying.capture import HOLE_CLEARANCE_M, Capture

WIDTH = 100
NOTABLE_M2 = 1.0


def speed_text(speed_m_s: float, units: str) -> str:
    return SPEED.text(speed_m_s * 3.6, units, 3) if units == "us" else f"{speed_m_s:g} m/s"


def cautions(route: Route, capture: Capture, units: str) -> list[str]:
    """Returns what the pilot must know before flying this route."""
    sentences = [
        "The mission knows of no obstacles but the holes in the boundary, and nothing of airspace. Check the route, "
        "and the ground beside the field, for trees, masts, wires and people, and check that you may fly there.",
        "weedscout's missions have not been flown on a real aircraft. Look this one over in the app, keep the "
        "aircraft in sight, and be ready to take over.",
    ]
    if capture.follows_ground:
        sentences.append(
            "Heights follow the terrain model from the take-off point that is listed. Take off just there."
        )
    else:
        sentences.append(
            "Heights are above the take-off point, and the flight is level. The plan holds while the ground stays "
            f"within {LENGTH.text(capture.allowed_rise_m, units, 2)} of that level. On steeper ground, "
            "the flight must follow the terrain."
        )
    if route.lines.uncovered_m2 >= NOTABLE_M2:
        sentences.append(
            f"{route.lines.uncovered_m2:,.0f} m² cannot be seen without flying too close to a hole in the field. "
            "A map counts that ground as unseen."
        )
    return sentences


def sheet(route: Route, capture: Capture, names: Sequence[str], warnings: Sequence[str], units: str) -> str:
    """Returns the sheet for the missions of a route, whose files have these `names`."""

    def length(metres: float) -> str:
        return LENGTH.text(metres, units, 3)

    limits = [
        f"It flies {length(capture.height_m)} above the {'ground' if capture.follows_ground else 'take-off point'}, "
        f"at up to {speed_text(capture.pattern.speed_m_s, units)}. No mission is planned below {length(MIN_HEIGHT_M)} "
        f"or above {length(MAX_HEIGHT_M)}.",
        f"It stays within {length(MAX_OUTSIDE_M)} of the boundary, and keeps about "
        f"{length(HOLE_CLEARANCE_M[capture.gnss])} from each hole. It flies back over the field, "
        "returns home and lands.",
        "If the link is lost or the battery runs low, the aircraft flies home in a straight line at the return "
        "height, across bays and holes. Raise the return height if anything there is taller.",
    ]
    flights = []
    for name, mission in zip(names, route.missions, strict=True):
        lon, lat = mission.take_off_lon_lat_deg
        flights.append(
            f"{name}: take off at {lat:.6f}, {lon:.6f}. It takes {mission.seconds / 60:.1f} minutes in still air, "
            f"and the return height is {length(mission.return_height_m)}."
        )
    sections = {
        "WARNINGS": warnings,
        "FLIGHTS, EACH ON A FULL BATTERY": flights,
        "BEFORE TAKE-OFF": list(_steps(capture, is_wpml=names[0].lower().endswith(".kmz"))),
        "WHAT THE MISSION DOES": limits,
    }
    lines = []
    for title, items in sections.items():
        lines += ["", title]
        lines += [
            textwrap.fill(
                item, WIDTH, initial_indent=f"{number:3}. ", subsequent_indent="     ", break_on_hyphens=False
            )
            for number, item in enumerate(items, 1)
        ]
    return "\n".join(lines) + "\n"


def _steps(capture: Capture, is_wpml: bool) -> Iterator[str]:
    if is_wpml:
        yield "Copy the file to the controller. In DJI Pilot 2, open Flight Route, and import it."
        yield (
            "In the preflight check, see that the aircraft returns home both at the end and when the signal is lost, "
            "and set the return height that is listed above. The app's own setting may overrule the file's."
        )
    else:
        yield "In QGroundControl, open the file in the Plan view, and upload it. It is for a multicopter."
        yield (
            "A plan file cannot hold the failsafes. On the Safety page, set the aircraft to return when the radio or "
            "the data link is lost, and set the return height that is listed above."
        )
    shutter = f"1/{1 / capture.shutter_s:.0f} s"
    if not capture.photos:
        yield f"Set the shutter to {shutter} or faster, the colour mode to normal, and video subtitles on."
    elif capture.photos.shutter == "mechanical":
        yield f"Set shutter priority at {shutter} with the mechanical shutter on, and JPEG photos of the full size."
    else:
        yield f"Set the shutter to {shutter} or faster, and JPEG photos of the size that was planned for."
    if capture.gnss == "rtk":
        yield "Wait for an RTK fix. The spacing of the lines, and the clearance round holes, rely on it."
