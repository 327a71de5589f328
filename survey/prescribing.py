"""Another prescription from a finished run, without the detector."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import shapely

from weedscout.errors import SettingError
from weedscout.files import as_paths
from weedscout.geo.boundary import areas_on_map
from weedscout.survey.areas import Areas, rules_of
from weedscout.survey.findings_file import read_findings
from weedscout.survey.folder import FINDINGS, PRESCRIPTION, REPORT, replacing
from weedscout.survey.journal import open_journal
from weedscout.survey.order import LASTING, NOTHING_TO_SET_BACK, QUANTITIES, Order
from weedscout.survey.outputs import read_summary, write_summary
from weedscout.survey.report.page import write_report
from weedscout.survey.run import Run, up_to_date
from weedscout.survey.spray_job import SprayJob
from weedscout.survey.summary import NO_PRESCRIPTION, UNDONE

_WORTH_MISSING = {
    **{name: QUANTITIES[name][0] for name in ("max_sprayed", "buffer_m", "threshold_per_m2", "cover_share")},
    **{"min_size_cm": "--min-size", "min_rate_l_ha": "--zones", "species": "--species", "dose": "--dose"},
}

Files = str | Path | Sequence[str | Path]


def prescribe(
    run: Run | str | Path,
    *,
    exclude: Files = (),
    always: Files = (),
    reset: bool = False,
    dry_run: bool = False,
    warn: Callable[[str], None] = lambda message: None,
    **options: Any,
) -> dict[str, Any]:
    """Rewrite the run's prescription, report and summary, and return the summary's `prescription`.

    `options` are the fields of `Order`. `reset` forgets what earlier calls left, and `dry_run` writes nothing.
    """
    run = up_to_date(run)
    with open_journal(run.folder, write=not dry_run) as journal:
        facts, summary = journal.facts(), read_summary(run.folder)
        last = (Order.of_map if reset else Order.of_run)(facts["settings"])
        options = {name: value for name, value in options.items() if value is not None}
        if "units" not in options and Order.of_run(facts["settings"]).units == "us":
            Order.require_units(options, "this run was last prescribed in US units")
        order = _next_order(last, options)
        areas = Areas(**{} if reset else facts.get("areas", {}))
        setback_m = _setback_m(order, areas, facts["settings"], as_paths(exclude))
        areas = areas.adding(as_paths(exclude), as_paths(always), setback_m)
        findings, evidence = read_findings(run.folder / FINDINGS)
        job = SprayJob(findings, order, rules_of(order, areas, findings.drawn, facts))
        if dry_run:
            return job.figures
        settings = facts["settings"] | {"prescribed": asdict(order)}
        warnings = [warning for warning in summary["warnings"] if not warning.startswith((UNDONE, NO_PRESCRIPTION))]
        with replacing(run.folder, (PRESCRIPTION, REPORT)) as staged:
            figures = job.write(staged / PRESCRIPTION)
            summary |= {"prescription": figures, "excluded_ha": figures["excluded_ha"], "warnings": warnings}
            write_report(staged / REPORT, summary, findings, evidence, order, job)
            write_summary(staged, summary | {"revision": summary["revision"] + 1})
            journal.revise({"areas": asdict(areas), "settings": settings, "is_undone": False})
    for name, option in _WORTH_MISSING.items():
        if getattr(last, name) not in (None, {}) and getattr(order, name) in (None, {}):
            warn(f"The last prescription was made with {option}, and this one is not.")
    for path in as_paths(exclude) if figures["excluded_ha"] else ():
        area = areas_on_map(shapely.from_wkb(areas.exclude[str(path.resolve())]), findings.map_frame, path)
        if not shapely.dwithin(area, job.prescriber.field, setback_m):
            warn(f"{path}: does not touch the field. Check that it is this field's.")
    return figures


def _next_order(last: Order, options: dict[str, Any]) -> Order:
    kept = {name: getattr(last, name) for name in LASTING}
    if "sprayer" in options or (Path(last.sprayer).is_absolute() and Path(last.sprayer).is_file()):
        del kept["sprayer_profile"]
    if "units" not in options and last.units != "us":
        del kept["units"]  # so that a value in US units can choose them
    order = Order(**kept | options)
    if order.rate_l_ha is None:
        raise SettingError("This run has no rate yet. Give the litres of mix a hectare with --rate.")
    return order


def _setback_m(order: Order, areas: Areas, settings: dict[str, Any], added: list[Path]) -> float:
    of_map_m = settings.get("setback_m") or 0
    if order.setback_m is None:
        return max(areas.setback_m, of_map_m)
    if order.setback_m and not (added or areas.exclude or settings["exclude"]):
        raise SettingError(NOTHING_TO_SET_BACK)
    if order.setback_m < of_map_m:
        raise SettingError(f"This run was mapped with a setback of {of_map_m:g} m. To narrow that, map it again.")
    if order.setback_m < areas.setback_m and {str(path.resolve()) for path in added} - set(areas.exclude):
        raise SettingError(
            f"One setback holds for all exclusions, and the earlier ones have {areas.setback_m:g} m. Leave --setback "
            "out, or draw the new places at their full size and start again with --reset."
        )
    return order.setback_m
