"""Mapping a recorded flight, from the files on its memory card to a run folder."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import shapely

from weedscout.errors import DiskFullError, FieldError, ImageryError, RunError
from weedscout.files import as_paths
from weedscout.models.inference.detector import Detector
from weedscout.notices import Code, Notice
from weedscout.stream.card import Card, open_card
from weedscout.stream.recording import Recording
from weedscout.survey.analysis.workers import Workers
from weedscout.survey.frames.executor import FrameExecutor, Progress
from weedscout.survey.frames.flight import Flight, assemble
from weedscout.survey.frames.neighbours import Neighbours
from weedscout.survey.live.superseding import keep_if_of_another_day, not_flown_again
from weedscout.survey.options.remembering import MapJob
from weedscout.survey.products.placing import place
from weedscout.survey.store.folder import FRAMES, REPAIRED, lock_run_folder
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.recordings import earlier_recordings

if TYPE_CHECKING:
    from weedscout.survey.run import Run


class CardPart(TypedDict):
    """One field's part of a card that holds several. It is JSON, since a queue stores it."""

    recordings: list[str]  # by `recording_name`
    neighbours: list[str]  # the run folders of the other fields that these recordings show, which lie beside this one
    neighbours_wkb: str  # those fields, in longitude and latitude
    spraying: NotRequired[dict[str, Any]]  # the options of a new run's first prescription


def map_flight(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    progress: Progress = lambda finished, total: None,
    **options: Any,
) -> "Run":
    """Maps a memory card, folders or files into the run folder `out`. Repeating an interrupted call resumes it.

    `options` are the fields of `MapOptions`: boundary, rate_l_ha, gnss, model and the rest. Those that the run
    remembers need not be given again.
    """
    return survey(as_paths(inputs), Path(out), options, progress)


def survey(
    inputs: list[Path],
    out: Path,
    options: Mapping[str, Any],
    progress: Progress,
    is_synthetic: bool = False,
    workers: Workers | None = None,
    part: CardPart | None = None,
    card: Card | None = None,
) -> "Run":
    """Does the work of `map_flight`. A caller may also mark the flight as synthetic, or supply its own workers.

    A caller that maps several fields gives each its `part`, and may give the `card` that it has already opened.
    """
    workers = workers or Workers()
    with lock_run_folder(out) as journal, ThreadPoolExecutor(1) as background:
        job = MapJob.of(options, journal.manifest(), out)
        if part and "spraying" in part and "settings" not in journal.manifest():
            job = replace(job, spraying=job.spraying.changed(part["spraying"]))
            journal.note({"areas": {"setback_m": job.spraying.setback_m or 0}})
        loading = background.submit(workers.detector, job.options.model, job.options.device)
        # The later stages are imported meanwhile, so that the frames need not wait for them.
        background.submit(import_module, "weedscout.survey.products.finishing")
        card = card or open_card(inputs, job.options.input_overrides(), out / REPAIRED)
        recordings = _of_part(card, part, inputs) if part else usable_recordings(card, inputs)
        flight = assemble(recordings, job.boundary_lon_lat, job.options)
        detector = loading.result()
        flight = _join_earlier_recordings(flight, out, journal, detector, job)
        flight = flight.with_notices(keep_if_of_another_day(journal, flight))
        flight = flight.with_notices(Notice(Code.FILE_SKIPPED, line) for line in card.problem_lines())
        executor = FrameExecutor(flight, detector, journal, out / FRAMES, workers, progress)
        if part and part["neighbours"]:
            runs = [out.with_name(name) for name in part["neighbours"]]
            executor.neighbours = Neighbours.of(flight, shapely.from_wkb(part["neighbours_wkb"]), runs)
        solution, manifest = place(executor, job)
        from weedscout.survey.products.finishing import finish
        from weedscout.survey.run import Run

        finish(out, executor, solution, manifest | {"passed_over": card.passed_over, "synthetic": is_synthetic}, job)
    return Run(out)


def recording_name(recording: Recording) -> str:
    """Returns a name that tells a recording from the others on its card, and from those of the card's next filling."""
    first = recording.files[0]
    return f"{first.name} {first.stat().st_size} {recording.start}"


def _of_part(card: Card, part: CardPart, inputs: list[Path]) -> list[Recording]:
    recordings = [one for one in usable_recordings(card, inputs) if recording_name(one) in part["recordings"]]
    if set(part["recordings"]) - set(map(recording_name, recordings)):
        raise ImageryError(f"{inputs[0]}: no longer holds this field's flight. Put that card in, and try again.")
    for recording in recordings:  # Each run counts only its own decoding.
        recording.frames.packets_decoded = 0
    return recordings


def usable_recordings(card: Card, inputs: list[Path]) -> list[Recording]:
    """Returns the usable recordings. A bad file is skipped if it was found in a folder, and raises if it was named."""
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


def _join_earlier_recordings(flight: Flight, out: Path, journal: Journal, detector: Detector, job: MapJob) -> Flight:
    """Returns the flight, joined with the recordings that were mapped into this run earlier.

    Further flights of the same day and field join a run. Any other flight would replace the map, and is refused.
    """
    live = not_flown_again(journal, flight, job.options.input_overrides())
    if not (earlier := [*earlier_recordings(journal, flight.recordings), *live]):
        return flight
    names = ", ".join(recording.files[0].name for recording in earlier)
    refusal = f"{out}: holds the map of another flight ({names})"
    if detector.digest != journal.manifest()["model_sha256"]:
        raise RunError(f"{refusal}, made with another model. Name its files too, or give --out a new folder.")
    if not all(recording.start for recording in [*earlier, *flight.recordings]):
        raise RunError(f"{refusal}, which may be from another day. Name its files too, or give --out a new folder.")
    try:
        joined = assemble([*earlier, *flight.recordings], job.boundary_lon_lat, job.options)
    except (FieldError, ImageryError) as error:
        raise RunError(f"{refusal}, from another day or field. Give --out a new folder.") from error
    if len(joined.recordings) < len(earlier) + len(flight.recordings):
        raise RunError(f"{refusal}, over another field. Give --out a new folder.")
    notices = [*flight.notices, Notice(Code.JOINED, f"The map includes {names}, mapped into this run earlier.")]
    if live:
        remedy = "Map that flight's card too, to replace it."
        notices.append(Notice(Code.JOINED, f"{names}: came from a live feed.", remedy))
    return joined.with_notices(notices)
