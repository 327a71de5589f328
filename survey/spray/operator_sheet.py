"""The instructions and warnings that go on the USB stick with an export, for the sprayer's operator."""

import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from weedscout.geo.exports.display import Display
from weedscout.geo.exports.vectors import rate_column
from weedscout.geo.units import LENGTH, RATE, SIZE, counted
from weedscout.notices import Code, Notice, Severity, read_notices
from weedscout.survey.spray.export_result import ExportResult
from weedscout.survey.spray.figure_text import aligned, basis_rows, export_rows, position_row
from weedscout.survey.spray.job import BROADCAST_SHARE
from weedscout.survey.store.figures import Figures
from weedscout.survey.store.settings import sprayer_of
from weedscout.survey.store.summary_keys import Summary

COSTLY_GROWTH = 1.25  # An export gets a notice if it takes over this many times the prescription's litres.
LARGEST_DRONE_TANK_L = 200
WIDTH = 100
STOP_AT_BOUNDARY = (
    "Load the field boundary that comes with the map, and have the machine stop spraying at it. The map's cells "
    "reach a little beyond it."
)
WATER_TEST_STEPS = [
    "Fill with WATER ONLY. Set out a marker at each place in the markers file, with the sprayer's own receiver.",
    "Spray the map along its length at working speed, once in each direction, and look at the wet ground.",
    "Expect four square patches of 1, 2, 4 and 8 m, dry ground between them, and a dry hole in the largest.",
    "The 4 m strip after the largest patch lies outside the boundary, and must stay dry. If only its first half is "
    "wet, the machine does not stop at the boundary: turn that on before spraying any product. If all of it is wet, "
    "the display holds its last rate: set its rate outside the map to zero.",
    "An offset that reverses with the driving direction is a timing error: correct the display's look-ahead, and give "
    "what remains as the sprayer's timing error. An offset that stays the same is a position error.",
    "If the small patches stay dry, raise the sprayer's section width or valve time, and make the prescription again.",
]


def notices(result: ExportResult, display: Display, summary: Summary, figures: Figures) -> Iterator[Notice]:
    """Yields the map's notices that bear on spraying, then the export's own, and then the prescription's."""
    options = result["options"]
    yield from (notice for notice in read_notices(summary) if notice.severity is not Severity.NOTE)
    if edge := result["edge"]:
        left = counted(edge["weeds"], "weed") if edge["weeds"] else "some ground"
        yield Notice(
            Code.EDGE_FILE,
            f"Grid cells that cross an exclusion are off, which leaves {left} beside the exclusions unsprayed.",
            f"Spray {edge['file']} too, or export a shapefile instead.",
        )
    if display.format == "agras" and sprayer_of(options).tank_l > LARGEST_DRONE_TANK_L:
        sentence = "The patches and the tank loads were worked out for a boom sprayer."
        yield Notice(Code.WRONG_SPRAYER, sentence, "For a spray drone, make the prescription for the drone.")
    if len(result["choices"]) > 1:
        sentence = f"The field is split into {len(result['choices'])} maps, and each must be sprayed."
        yield Notice(Code.SEVERAL_MAPS, sentence, "If the display takes larger maps than is usual, raise its limit.")
    if result["litres"] > COSTLY_GROWTH * figures["litres"]:
        if result["cell_m"]:
            cause, remedy = (
                f"A cell of {LENGTH.text(result['cell_m'], options['units'])}",
                "Smaller cells, or a shapefile, take less.",
            )
        else:
            cause, remedy = "Merging patches", "Splitting the map into several files takes less."
        more = result["litres"] / figures["litres"] - 1
        yield Notice(Code.COARSE_EXPORT, f"{cause} takes {more:.0%} more mix than the prescription.", remedy)
    if result["sprayed_ha"] > BROADCAST_SHARE * result["broadcast_ha"] >= figures["sprayed_ha"]:
        yield Notice(
            Code.BROADCAST, f"As exported, {result['sprayed_share']:.0%} is sprayed, and broadcasting is simpler."
        )
    if not result["litres"] and not edge:
        yield Notice(Code.NOTHING_TO_SPRAY, "Nothing in this field is to be sprayed.")
    yield from read_notices(figures)


def write_sheet(path: Path, lines: Iterable[str]) -> None:
    """Writes a sheet so that Windows' Notepad shows it properly."""
    path.write_text("\n".join(lines) + "\n", "utf-8-sig", newline="\r\n")


def instructions(
    result: ExportResult, display: Display, field_name: str, summary: Summary, figures: Figures
) -> Iterator[str]:
    units = result["options"]["units"]
    yield f"{field_name}: {'test map' if result['water_test'] else 'spray map'} for {result['display']}"
    yield from section("WARNINGS", result["warnings"])
    steps = display_steps(result, display, figures)
    yield from section("ON THE DISPLAY" if display.format not in ("kml", "gpkg") else "IN THE GIS", steps)
    if result["water_test"]:
        yield from section("THE TEST", WATER_TEST_STEPS)
    yield "\nTO MIX, MEASURED FROM THESE FILES"
    yield from aligned(export_rows(result))
    if not result["water_test"]:
        smallest_cm = summary["smallest_weed_m"] * 100
        yield "\nTHE MAP, WITH ITS EDGE FILE" if result["edge"] else "\nTHE MAP"
        yield from aligned(basis_rows(figures))
        yield position_row(summary, units)
        yield f"  Detail    most weeds under {SIZE.text(smallest_cm, units, 2)} would be missed"
    yield "\nweedscout's files have not been tried on a real display. Spray its water test before any product."


def display_steps(result: ExportResult, display: Display, figures: Figures) -> list[str]:
    """Returns what the operator must do on the display."""
    units, choices = result["options"]["units"], result["choices"]
    placeholders = {
        "{file}": choices[0] if len(choices) == 1 else f"{choices[0]} (then the next, up to {choices[-1]})",
        "{column}": rate_column(display.format, units),
        "{unit}": RATE.unit(units),
    }
    steps = [*display.steps, *display.hints]
    # The file name goes in last, so that nothing in it is taken for a placeholder.
    for placeholder, value in reversed(placeholders.items()):
        steps = [step.replace(placeholder, value) for step in steps]
    if display.is_grid:
        steps.append(STOP_AT_BOUNDARY)
    if figures["excluded_ha"] and not result["water_test"]:
        width = LENGTH.text(sprayer_of(result["options"]).section_m, units)
        steps.append(
            f"A section that spans the edge of an exclusion can reach {width} into it. Unless the setback allows "
            "for that, have the display close a section as soon as any part of it crosses."
        )
    rate = RATE.text(result["rate_l_ha"], "metric" if display.format == "agras" else units)
    return [*steps, f"Check that the highest rate shown is {rate} of tank mix, and that the map lies on the field."]


def section(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"\n{title}"
    for number, item in enumerate(items, 1):
        yield textwrap.fill(
            item, WIDTH, initial_indent=f"  {number}. ", subsequent_indent="     ", break_on_hyphens=False
        )
