"""What the operator reads about an export."""

import textwrap
from collections.abc import Iterator
from typing import Any

from weedscout.geo.exports.display import Display
from weedscout.geo.exports.vectors import rate_column
from weedscout.geo.units import LENGTH, RATE, SIZE
from weedscout.survey.spray_job import BROADCAST_SHARE
from weedscout.survey.spray_text import aligned, basis_rows, export_rows, position_row

COSTLY_GROWTH = 1.25  # of the litres, from the prescription to its export
WIDTH = 100
_WATER_TEST = [
    "Fill with WATER ONLY. Set out a marker at each place in the markers file, with the sprayer's own receiver.",
    "Spray the map along its length at working speed, once in each direction, and look at the wet ground.",
    "Expect four square patches of 1, 2, 4 and 8 m, dry ground between them, and a dry hole in the largest.",
    "The 4 m strip after the largest patch is not on the map. If it is wet, the display holds its last rate: set "
    "its rate outside the map to zero.",
    "An offset that reverses with the direction is timing: correct the display's look-ahead, and put what remains "
    "in the sprayer's profile as timing_error_s. One that stays the same is position.",
    "If the small patches stay dry, raise section_m or valve_s in the sprayer's profile, and prescribe again.",
]


def warnings(result: dict[str, Any], display: Display, summary: dict[str, Any]) -> list[str]:
    found, figures, units = [], summary["prescription"], result["options"]["units"]
    if summary["synthetic"]:
        found.append("This map is of a synthetic flight. Do not spray from it.")
    if summary["live"] and summary["live"]["provisional"]:
        found.append("This live map is provisional, since the video's delay is unknown. Map the card before spraying.")
    if summary["partial"]:
        found.append("Part of the flight was lost. The report says which.")
    if (edge := result["edge"]) and edge["weeds"]:
        found.append(
            f"A cell that crosses the boundary or an exclusion is off, which leaves {edge['weeds']:,} weeds along the "
            f"edge unsprayed. Spray {edge['file']} too, on a lap of the field, or export a shapefile instead."
        )
    elif edge and (figures["always_ha"] or (figures["unseen_ha"] and not result["options"]["skip_unseen"])):
        found.append(
            "A cell that crosses the boundary or an exclusion is off, even over unseen or always-sprayed ground. "
            f"Spray {edge['file']} too, on a lap of the field, or export a shapefile instead."
        )
    found += summary["cautions"]
    if not summary["has_boundary"]:
        found.append("No boundary was given, so the map ends where the flight did, and gaps in it are not sprayed.")
    if display.format == "agras" and result["options"]["sprayer"] == "default":
        found.append("The patches and the tank loads are a boom's. For a spray drone, prescribe with --sprayer drone.")
    if len(result["choices"]) > 1:
        found.append(
            f"The field is split into {len(result['choices'])} maps, and each must be sprayed. If the display takes "
            f"more than is usual, raise {'--max-cells' if result['cell_m'] else '--max-polygons'}."
        )
    if result["litres"] > COSTLY_GROWTH * figures["litres"]:
        if result["cell_m"]:
            cause, remedy = f"A cell of {LENGTH.text(result['cell_m'], units)}", "A smaller --cell, or a shapefile,"
        else:
            cause, remedy = "Merging patches", "--split, which writes several files,"
        found.append(
            f"{cause} takes {result['litres'] / figures['litres'] - 1:.0%} more mix than the prescription. "
            f"{remedy} takes less."
        )
    if result["sprayed_ha"] > BROADCAST_SHARE * result["broadcast_ha"] >= figures["sprayed_ha"]:
        found.append(f"As exported, {result['sprayed_share']:.0%} is sprayed, and broadcasting is simpler.")
    if not result["litres"] and not edge:
        found.append("Nothing in this field is to be sprayed.")
    return [*found, *figures["advice"]]


def instructions(result: dict[str, Any], display: Display, field_name: str, summary: dict[str, Any]) -> str:
    return "\n".join(_lines(result, display, field_name, summary)) + "\n"


def _lines(result: dict[str, Any], display: Display, field_name: str, summary: dict[str, Any]) -> Iterator[str]:
    units, choices = result["options"]["units"], result["choices"]
    yield f"{field_name}: {'test map' if result['water_test'] else 'spray map'} for {result['display']}"
    yield from _section("WARNINGS", result["warnings"])
    blanks = {
        "{file}": choices[0] if len(choices) == 1 else f"{choices[0]} (then the next, up to {choices[-1]})",
        "{column}": rate_column(display.format, units),
        "{unit}": RATE.unit(units),
    }
    steps = [*display.steps, *display.hints]
    for blank, value in reversed(blanks.items()):  # the name last, so that nothing in it is taken for a blank
        steps = [step.replace(blank, value) for step in steps]
    if summary["prescription"]["excluded_ha"] and not result["water_test"]:
        section = LENGTH.text(result["options"]["sprayer_profile"]["section_m"], units)
        steps.append(
            f"A section that spans the edge of an exclusion can reach {section} into it. Unless the setback allows "
            "for that, have the display close a section as soon as any part of it crosses."
        )
    rate = RATE.text(result["rate_l_ha"], "metric" if display.format == "agras" else units)
    steps.append(f"Check that the highest rate shown is {rate} of tank mix, and that the map lies on the field.")
    yield from _section("ON THE DISPLAY" if display.format not in ("kml", "gpkg") else "IN THE GIS", steps)
    yield from _section("THE TEST", _WATER_TEST * result["water_test"])
    yield "\nTO MIX, MEASURED FROM THESE FILES"
    yield from aligned(export_rows(result))
    if not result["water_test"]:
        smallest = summary["smallest_weed_m"] * 100
        yield "\nTHE MAP" + ", WITH ITS EDGE FILE" * bool(result["edge"])
        yield from aligned(basis_rows(summary["prescription"]))
        yield position_row(summary, units)
        yield f"  Detail    most weeds under {SIZE.text(smallest, units, 2)} would be missed"
    yield "\nweedscout's files have not been tried on a real display. Spray its water test before any product."


def _section(title: str, items: list[str]) -> Iterator[str]:
    yield from [f"\n{title}"] * bool(items)
    for number, item in enumerate(items, 1):
        yield textwrap.fill(
            item, WIDTH, initial_indent=f"  {number}. ", subsequent_indent="     ", break_on_hyphens=False
        )
