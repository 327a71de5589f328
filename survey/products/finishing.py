"""The last step of a recorded or live flight: storing its poses, and writing the run's files."""

from collections.abc import Iterable
from pathlib import Path

from weedscout.files import remove
from weedscout.geo.density import check_cell_count
from weedscout.geo.spraying.prescription import sprayable_ground
from weedscout.notices import Cause, Code, Notice, notices_json
from weedscout.survey.frames.executor import FrameExecutor, drop_unlisted_pictures
from weedscout.survey.options.remembering import MapJob, without_overrides
from weedscout.survey.patches.describing import describe_ground
from weedscout.survey.patches.marked_field import keep_marks
from weedscout.survey.products.field_map import FieldMap, read_field_map
from weedscout.survey.products.outputs import write_outputs
from weedscout.survey.products.summary import taught_from
from weedscout.survey.store.folder import FRAMES, LIVE_FILES, OUTPUTS
from weedscout.survey.store.journal import PoseSolution
from weedscout.survey.store.manifest import Manifest, MarksSource
from weedscout.survey.store.recordings import to_store
from weedscout.survey.store.state import JournalState
from weedscout.survey.store.viewpoints import Viewpoints


def finish(
    out: Path,
    executor: FrameExecutor,
    solution: PoseSolution,
    manifest: Manifest,
    job: MapJob,
    more_notices: Iterable[Notice] = (),
) -> None:
    """Stores the pose solution and the manifest in the journal, and writes the run's files.

    Every check that can refuse the new map is made before the old map is touched.
    """
    journal, notices = executor.journal, list(executor.flight.notices)
    if damaged := manifest["rejected_frames"].get(Cause.DAMAGED):
        notices.append(Notice(Code.PART_LOST, f"{damaged} of the frames needed are damaged.", "Copy the card again."))
    notices += more_notices
    previous, previous_solution = journal.manifest(), journal.pose_solution()
    manifest = manifest | {"is_undone": False, "taught": previous.get("taught", {}), "areas": previous.get("areas", {})}
    if job.options.reset:
        manifest |= {"areas": {}, "until_prescribed": {}}
    elif previous_solution and not (
        solution.is_like(previous_solution) and manifest["model_sha256"] == previous["model_sha256"]
    ):
        manifest |= without_overrides(manifest["settings"])
    is_teachable = executor.detector.card.describes_plants  # Then the answers go on teaching it.
    if manifest["taught"] and taught_from(previous) and not (taught_from(manifest) or is_teachable):
        sentence = "This run was taught, but is now mapped with a model that lacks that teaching."
        notices.append(Notice(Code.TEACHING_DROPPED, sentence, f"Map it with the model {previous['model_source']}."))
    manifest = previous | manifest | {"notices": notices_json(notices)}
    if executor.detector.card.describes_cells:
        manifest["saved_marks"] = _saved_marks(executor, {} if job.options.reset else previous)
        describe_ground(executor, Viewpoints.of(journal, solution, manifest), executor.flight.field)
    # The revision is read after the map has been stored.
    write_outputs(journal, _accepted_map(out, executor, solution, manifest), journal.revision)


def _accepted_map(out: Path, executor: FrameExecutor, solution: PoseSolution, manifest: Manifest) -> FieldMap:
    """Makes the new map. Unless it is refused, the old files are removed and the journal is finished."""
    journal = executor.journal
    mapped = read_field_map(journal, JournalState.of(journal, solution, manifest))
    check_cell_count(mapped.field, manifest["settings"]["cell_m"])
    if mapped.options.rate_l_ha and mapped.has_boundary:
        sprayable_ground(mapped.field, mapped.rules)
    # The old files go first, so that a crash cannot leave an old prescription beside a new map.
    for name in OUTPUTS:
        remove(out / name)
    if not manifest["live"]:  # A live run that this map replaces must not leave its last picture behind.
        for name in LIVE_FILES:
            remove(out / name)
    recordings = dict(zip(executor.digests, executor.flight.recordings, strict=True))
    journal.finish(solution, manifest, executor.digests, to_store(recordings, journal))
    drop_unlisted_pictures(journal, out / FRAMES)
    return mapped


def _saved_marks(executor: FrameExecutor, previous: Manifest) -> MarksSource | None:
    """Returns the marks that the model brings. Those that were added in the page stay, unless the model is changed."""
    card, tensors = executor.detector.card, executor.detector.saved_marks
    if tensors:
        return keep_marks(executor.journal, card, tensors)
    return previous.get("saved_marks") if previous.get("model", {}).get("name") == card.name else None
