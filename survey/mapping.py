"""From a memory card to a run folder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import shapely

from weedscout.errors import DiskFullError, FieldError, ImageryError, RunError
from weedscout.files import as_paths
from weedscout.models.detector import Detector
from weedscout.stream.card import Card, open_card
from weedscout.stream.recording import Recording
from weedscout.survey.earlier import KEEPING_SPRAY_OFF, dropped_options, earlier_recordings
from weedscout.survey.finishing import finish, place
from weedscout.survey.flight import Flight, assemble, read_areas
from weedscout.survey.folder import FRAMES, REPAIRED, claimed
from weedscout.survey.journal import Journal
from weedscout.survey.live.superseding import keep_if_of_another_day, not_flown_again
from weedscout.survey.run import Run
from weedscout.survey.scanning import Progress, Scanner
from weedscout.survey.settings import Settings
from weedscout.survey.workers import Workers


def map_flight(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    progress: Progress = lambda finished, total: None,
    **options: Any,
) -> Run:
    """Map a card, folders or files into the run folder `out`. Repeating an interrupted call resumes it.

    `options` are the fields of `Settings`: boundary, rate_l_ha, gnss, model and the rest.
    """
    return survey(as_paths(inputs), Path(out), Settings(**options), progress)


def survey(
    inputs: list[Path],
    out: Path,
    settings: Settings,
    progress: Progress,
    is_synthetic: bool = False,
    workers: Workers | None = None,
) -> Run:
    workers = workers or Workers()
    boundary, excluded = read_areas(settings)
    with claimed(out) as journal, ThreadPoolExecutor(1) as aside:
        loading = aside.submit(workers.detector, settings.model, settings.device)
        card = open_card(inputs, settings.hints(), out / REPAIRED)
        flight = assemble(_usable(card, inputs), boundary, settings)
        detector = loading.result()
        flight = _with_earlier(flight, out, journal, detector, boundary, settings)
        flight.warnings.extend(keep_if_of_another_day(journal, flight))
        scanner = Scanner(flight, detector, journal, out / FRAMES, workers, progress)
        placement, facts = place(scanner, settings, excluded)
        facts |= {"skipped": card.problem_lines(), "passed_over": card.passed_over, "synthetic": is_synthetic}
        finish(out, scanner, placement, facts)
    return Run(out)


def _usable(card: Card, inputs: list[Path]) -> list[Recording]:
    """A file that was asked for by name must be usable; one found in a folder may be skipped."""
    for path, problem in card.problems.items():
        if path in inputs or isinstance(problem, DiskFullError):
            raise problem
    if card.problems and not card.recordings:
        raise type(next(iter(card.problems.values())))("\n".join(card.problem_lines()))
    if not card.recordings:
        named, verb = ", ".join(map(str, inputs)), "holds no" if inputs[0].is_dir() else "is not a"
        raise ImageryError(
            f"{named}: {verb} video (MP4, MOV), photo (JPEG, TIFF) or orthomosaic. Give the card's folder."
        )
    return card.recordings


def _with_earlier(
    flight: Flight,
    out: Path,
    journal: Journal,
    detector: Detector,
    boundary: shapely.Geometry | None,
    settings: Settings,
) -> Flight:
    """More batteries of the same day and field join a run. Anything else would replace it, and is refused."""
    facts = journal.facts()
    dropped = dropped_options(facts, settings)
    live = not_flown_again(journal, flight, settings.hints())
    if not (earlier := [*earlier_recordings(journal, flight.recordings), *live]):
        if limits := dropped_options(facts, settings, KEEPING_SPRAY_OFF):
            raise RunError(
                f"{out}: was mapped with {limits}, and without that would spray more ground. Give that again, or "
                "give --out a new folder."
            )
        flight.warnings.extend([f"This run was last mapped with {dropped}, and now is not."] * bool(dropped))
        return flight
    names = ", ".join(recording.files[0].name for recording in earlier)
    refusal = f"{out}: holds the map of another flight ({names})"
    if detector.digest != facts["model_sha256"]:
        raise RunError(f"{refusal}, made with another model. Name its files too, or give --out a new folder.")
    if not all(recording.start for recording in [*earlier, *flight.recordings]):
        raise RunError(f"{refusal}, which may be from another day. Name its files too, or give --out a new folder.")
    try:
        joined = assemble([*earlier, *flight.recordings], boundary, settings)
    except (FieldError, ImageryError) as error:
        raise RunError(f"{refusal}, from another day or field. Give --out a new folder.") from error
    if len(joined.recordings) < len(earlier) + len(flight.recordings):
        raise RunError(f"{refusal}, over another field. Give --out a new folder.")
    if dropped:
        raise RunError(f"{out}: was mapped with {dropped}. To add to it, give the same options again.")
    joined.warnings.extend([*flight.warnings, f"The map includes {names}, mapped into this run earlier."])
    if live:
        joined.warnings.append(f"{names}: came from a live feed. Map that flight's card too, to replace it.")
    return joined
