"""What to mix, tank by tank, for one field or for all the fields on a stick."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from weedscout.geo.boundary import FieldName
from weedscout.geo.units import RATE, VOLUME, counted
from weedscout.survey.spray.export_result import ExportResult, Mix
from weedscout.survey.spray.figure_text import area_text, product_texts
from weedscout.survey.spray.operator_sheet import section
from weedscout.survey.store.figures import Amounts
from weedscout.survey.store.settings import SpraySettings, sprayer_of


class TankRow(NamedTuple):
    """One tank load, or several that are alike, in words."""

    tanks: str
    mix: str
    product: str  # empty without a dose


def name_of(options: SpraySettings) -> FieldName:
    return FieldName(options["customer"], options["farm"], options["field_name"] or "Field")


def mixes_of(fields: Sequence[tuple[Amounts, SpraySettings]]) -> list[Mix]:
    """Joins the fields that can be sprayed from one tank. A field with nothing to spray is in no mix."""
    groups: dict[object, list[tuple[Amounts, SpraySettings]]] = {}
    for amounts, options in fields:
        if amounts["litres"]:
            liquid = options["product"].casefold(), options["dose"], options["rate_l_ha"]
            groups.setdefault((*liquid, sprayer_of(options)), []).append((amounts, options))
    mixes = []
    for group in groups.values():
        first, options = group[0]
        sprayer, product = sprayer_of(options), first["product"]
        litres = round(sum(amounts["litres"] for amounts, _ in group) + sprayer.residue_l, 3)
        if product:
            product = product | {"amount": round(litres * product["per_ha"] / first["rate_l_ha"], 6)}
        names = [str(name_of(its_options)) for _, its_options in group]
        loads = math.ceil(litres / sprayer.tank_l)
        mixes.append(Mix(fields=names, litres=litres, tank_loads=loads, product=product, options=options))
    return mixes


def mix_title(mix: Mix) -> str:
    """Returns what a mix is, such as "Roundup at 1.5 L/ha, in 200 L/ha of mix"."""
    options, product = mix["options"], mix["product"]
    assert options["rate_l_ha"] is not None
    dose = f" at {product_texts(product, options['units'])[1]}" if product else ""
    return f"{options['product'] or 'Product'}{dose}, in {RATE.text(options['rate_l_ha'], options['units'])} of mix"


def tank_rows(mix: Mix) -> list[TankRow]:
    """Returns the full tanks, the last tank, and with more than one tank, the total."""
    units, tank_l, loads = mix["options"]["units"], sprayer_of(mix["options"]).tank_l, mix["tank_loads"]

    def row(tanks: str, litres: float) -> TankRow:
        product = product_texts(mix["product"], units, litres / mix["litres"])[0] if mix["product"] else ""
        return TankRow(tanks, VOLUME.text(litres, units), product)

    last = row(f"Tank {loads}", mix["litres"] - (loads - 1) * tank_l)
    if loads == 1:
        return [last]
    return [
        row("Tank 1" if loads == 2 else f"Tanks 1 to {loads - 1}, each", tank_l),
        last,
        row("In all", mix["litres"]),
    ]


def tank_lines(mix: Mix) -> Iterator[str]:
    for tanks, litres, product in tank_rows(mix):
        yield f"  {tanks:<21} {litres}" + (f" with {product} of product" if product else "")


def mix_sheet(results: Sequence[ExportResult], mixes: Sequence[Mix], sheets: Sequence[str]) -> Iterator[str]:
    """Yields the lines of the sheet that goes on a stick with several fields. `sheets` names each field's own."""
    yield f"What to mix for {counted(len(results), 'field')}, for {results[0]['display']}"
    warnings = [f"{name_of(one['options'])}: {warning}" for one in results for warning in one["warnings"]]
    yield from section("WARNINGS", warnings)
    for number, mix in enumerate(mixes, 1):
        units, residue_l = mix["options"]["units"], sprayer_of(mix["options"]).residue_l
        yield f"\nMIX {number}: {mix_title(mix)}"
        yield from (f"  For {name}" for name in mix["fields"])
        yield from tank_lines(mix)
        if residue_l:
            yield f"  This includes {VOLUME.text(residue_l, units)} for the lines and sump."
    yield "\nTHE FIELDS"
    for result, sheet in zip(results, sheets, strict=True):
        units = result["options"]["units"]
        yield f"  {name_of(result['options'])}"
        yield f"    Spray   {area_text(result['sprayed_ha'], units)}, with {VOLUME.text(result['litres'], units)}"
        yield f"    Load    {', '.join(result['choices'])}"
        yield f"    Read    {sheet}"
