"""A prescription's figures in words. The screen, the operator's sheet and the report all use the same wording."""

from collections.abc import Iterator

from weedscout.geo import units as measures
from weedscout.geo.units import AREA, DENSITY, LENGTH, RATE, SIZE, SPEED, VOLUME, counted
from weedscout.survey.spray.export_result import ExportResult
from weedscout.survey.store.figures import Amounts, Figures, Product
from weedscout.survey.store.settings import SpraySettings, sprayer_of
from weedscout.survey.store.summary_keys import Summary

SMALL_AREA_HA = 0.1  # A smaller area to spray is given in square metres or square feet.

Rows = Iterator[tuple[str, str]]


def amount_rows(amounts: Amounts, options: SpraySettings) -> Rows:
    """Yields a label and a text for each amount: the area to spray, the mix, the product, the loads and the saving."""
    units, sprayer = options["units"], sprayer_of(options)

    def volume(litres: float) -> str:
        return VOLUME.text(litres, units)

    rate = ("up to " if options["zones"] > 1 else "") + RATE.text(amounts["rate_l_ha"], units)
    yield "Spray", f"{amounts['sprayed_share']:.0%} of the field: {area_text(amounts['sprayed_ha'], units)} at {rate}"
    if not (loads := amounts["tank_loads"]):
        yield "Mix", "none: nothing is to be sprayed"
        return
    residue = f": {volume(amounts['litres'])} for the field and {volume(sprayer.residue_l)} for the lines and sump"
    yield "Mix", volume(amounts["mix_litres"]) + (residue if sprayer.residue_l else "")
    last_l = amounts["mix_litres"] - (loads - 1) * sprayer.tank_l
    if product := amounts["product"]:
        total, dose = product_texts(product, units)
        on_field = product_texts(product, units, amounts["litres"] / amounts["mix_litres"])[0]
        part = f"; {on_field} of it reaches the field" if sprayer.residue_l else ""
        yield "Product", f"{total} of {options['product'] or 'product'}, at {dose}{part}"
    else:
        yield "Product", "not worked out; the label's dose has not been given"

    def load(litres: float) -> str:
        share = litres / amounts["mix_litres"]
        return volume(litres) + (f" with {product_texts(product, units, share)[0]} of product" if product else "")

    if loads == 1:
        yield "Tank", f"1 load, in a tank of {volume(sprayer.tank_l)}"
    else:
        yield "Tank", f"{loads:,} loads: {loads - 1:,} of {load(sprayer.tank_l)}, and 1 of {load(last_l)}"
    saved_l, whole_l = amounts["broadcast_litres"] - amounts["litres"], amounts["broadcast_litres"]
    saving = f"{amounts['saving_share']:.0%} against spraying everything: {volume(saved_l)} of {volume(whole_l)}"
    yield "Saving", saving + (f", worth {worth}" if (worth := money_saved(amounts, options)) else "")


def money_saved(amounts: Amounts, options: SpraySettings) -> str | None:
    return measures.money(amounts["money_saved"], options.get("currency", "")) if "money_saved" in amounts else None


def export_rows(result: ExportResult) -> Rows:
    """Yields a label and a text for what an export holds, and for the amounts that it takes."""
    units, count = result["options"]["units"], len(result["choices"])
    if result["cell_m"]:
        yield "Map", f"cells of {LENGTH.text(result['cell_m'], units)}" + (f", in {count} grids" if count > 1 else "")
    else:
        merged = f", merged from {result['merged_from']:,}" if result["merged_from"] else ""
        yield "Map", counted(result["polygons"] or 0, "polygon") + merged + (f", in {count} files" if count > 1 else "")
    if result["water_test"]:
        yield "Water", f"{VOLUME.text(result['litres'], units)} each way, at {RATE.text(result['rate_l_ha'], units)}"
        return
    yield from amount_rows(result, result["options"])
    if edge := result["edge"]:
        more = f"{AREA.text(edge['sprayed_ha'], units)} and {VOLUME.text(edge['litres'], units)} more"
        yield "Edge", f"{more} in {edge['file']}, where cells cross an exclusion"


def basis_rows(figures: Figures) -> Rows:
    """Yields a label and a text for each setting behind the prescription, such as its targets, buffer and sprayer."""
    options = figures["options"]
    units, sprayer = options["units"], sprayer_of(options)

    def length(metres: float) -> str:
        return LENGTH.text(metres, units)

    where = " outside the exclusions" if figures["excluded_ha"] else ""
    hit = f"the spray reaches {figures['weeds_hit']:,} of {counted(figures['weeds'], 'mapped weed')}{where}"
    yield "Targets", f"{targets_text(options)}; {hit}"
    if options["zones"] > 1:
        starts = ["", *(f" from {DENSITY.text(limit, units)}" for limit in figures["zone_limits_per_m2"])]
        zones = zip(figures["rates_l_ha"], starts, strict=True)
        yield "Rates", ", ".join(RATE.text(rate, units) + start for rate, start in zones)
    if options["buffer_m"] is None:
        direction = (
            "all round" if options["heading_deg"] is None else f"along tramlines at {options['heading_deg']:g} degrees"
        )
        yield "Buffer", f"{length(figures['buffer_m'])} {direction}, and more where weeds stand close"
    else:
        yield "Buffer", f"{length(figures['buffer_m'])}, as given"
    yield (
        "Sprayer",
        f"{length(sprayer.section_m)} sections at {SPEED.text(sprayer.speed_km_h, units)} ({sprayer.description})",
    )
    if any(options["shift_m"]):
        east_m, north_m = options["shift_m"]
        yield "Shift", f"{length(east_m)} east and {length(north_m)} north"
    if figures["unseen_ha"]:
        treatment = "NOT sprayed" if options["skip_unseen"] else "sprayed"
        yield "Unseen", f"{AREA.text(figures['unseen_ha'], units)}, which is {treatment}"
    if figures["always_ha"]:
        yield "Always", f"{AREA.text(figures['always_ha'], units)} is sprayed whatever grows there"
    if figures["excluded_ha"]:
        setback = f", with a setback of {length(figures['setback_m'])}" if figures["setback_m"] else ""
        if datum_error_m := figures.get("datum_error_m"):
            setback += f", widened by {length(datum_error_m)} for the datum of its file"
        yield "Excluded", AREA.text(figures["excluded_ha"], units) + setback
    if options["max_sprayed"] is not None:
        yield "Limit", f"at most {options['max_sprayed']:.0%} of the field may be sprayed"


def position_row(summary: Summary, units: str) -> str:
    """Returns the line that states the map's position error.

    Telemetry cannot show that the sprayer shares the drone's RTK source, so the line names that as a condition.
    """
    assumes_shared_rtk = summary["position_error"]["gnss"] == "rtk" and not summary["position_error"]["control"]
    proviso = ", if drone and sprayer share one RTK source" if assumes_shared_rtk else ""
    return f"  Position  within {LENGTH.text(summary['position_error']['absolute_95_m'], units, 2)} (95%){proviso}"


def area_text(area_ha: float, units: str) -> str:
    """Formats an area in hectares or acres, or in square metres or square feet if it is small."""
    if not 0 < area_ha < SMALL_AREA_HA:
        return AREA.text(area_ha, units)
    in_square_units = area_ha * 1e4 * LENGTH.convert(1, units) ** 2
    return f"{measures.number(in_square_units, 2)} {LENGTH.unit(units)}²"


def product_texts(product: Product, units: str, share: float = 1) -> tuple[str, str]:
    """Returns two texts: the given share of the total amount of product, and the dose."""
    amount = product["amount"] * share
    if product["unit"] == "g":
        return measures.DRY_PRODUCT.text(amount, units), measures.DRY_DOSE.text(product["per_ha"], units)
    measure = VOLUME if amount >= VOLUME.us_in_metric else measures.LIQUID_PRODUCT
    return measure.text(amount, units), measures.LIQUID_DOSE.text(product["per_ha"], units)


def aligned(rows: Rows) -> Iterator[str]:
    return (f"  {label:<9} {text}" for label, text in rows)


def targets_text(options: SpraySettings) -> str:
    units, species = options["units"], options["species"]
    kinds = [name + (f" from {DENSITY.text(limit, units)}" if limit else "") for name, limit in species.items()]
    limits = []
    if options["threshold_per_m2"] is not None:
        limits.append(DENSITY.text(options["threshold_per_m2"], units))
    if options["cover_share"] is not None:
        limits.append(f"{options['cover_share'] * 100:g}% cover")
    size = f" of {SIZE.text(options['min_size_cm'], units)} or more" if options["min_size_cm"] else ""
    return (", ".join(kinds) or "every weed") + size + (f" where they reach {' or '.join(limits)}" if limits else "")
