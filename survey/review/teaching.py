"""Saving what a run's answers have taught as a model, and forgetting it again."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from weedscout.cores import usable_cores
from weedscout.errors import ImageryError, ModelError, RunError, SettingError
from weedscout.models.classifier.saved_examples import as_card_rows
from weedscout.models.detections import NO_PLANT
from weedscout.models.format.card import ModelCard
from weedscout.models.format.model_file import ModelFile, prepare_destination
from weedscout.models.inference.detector import Detector
from weedscout.models.inference.devices import load_on
from weedscout.models.loading import model_path, read_model
from weedscout.models.runtime import green
from weedscout.stream.picture import Picture
from weedscout.survey.analysis.frame import FrameResult, searched
from weedscout.survey.products.field_map import FieldMap, read_field_map
from weedscout.survey.products.findings_file import stored_table
from weedscout.survey.products.outputs import read_summary
from weedscout.survey.products.summary import taught_from
from weedscout.survey.review.lessons import check_answers
from weedscout.survey.review.marking import save_marks
from weedscout.survey.review.open_run import OpenRun
from weedscout.survey.review.yolo_export import write_dataset
from weedscout.survey.run import Run, rebuild, up_to_date
from weedscout.survey.store.folder import TAUGHT
from weedscout.survey.store.journal import Journal, files_of, for_model, open_journal
from weedscout.survey.store.manifest import Manifest, ModelIdentity
from weedscout.survey.store.state import JournalState
from weedscout.survey.store.viewpoints import Viewpoints

# Runs of format 3 know the scout model by this digest, and by the name "default".
SCOUT_AS_DEFAULT_SHA256 = "fae5fe02ad57b68571caf2f6d3940d53fcc1e913d828d0b2e9970af5edd317bf"

MAX_EXAMPLES = 5000  # Only the latest are kept, since more would not fit in a model card.

# It is called with the name of a stage, and the share of that stage that is done.
Progress = Callable[[str, float], None]


def teach(
    run: Run | str | Path,
    out: str | Path | None = None,
    *,
    start_from: str | Path | None = None,
    device: str = "auto",
    progress: Progress = lambda stage, done: None,
) -> Run:
    """Writes what the run's answers teach as a model file, and brings the run's files up to date.

    By default the model is written in the run folder. Teaching starts from the model that first mapped the run, so an
    answer that was undone leaves no trace. If that model does not describe its plants, they are first detected again
    with the default model. A run of the `patches` model has its marks written, and is not changed.
    """
    run = up_to_date(run)
    out = Path(out or run.folder / TAUGHT).resolve()
    if run.summary.get("patches"):
        if start_from is not None:
            raise SettingError("--from is for plants. To start from saved marks, give them as the model when mapping.")
        save_marks(OpenRun(run).snapshot, out)
        return run
    with open_journal(run.folder, write=True) as journal:
        mapped, first = _read_map(journal), _first_model(journal.manifest())
        source, start = _starting_model(mapped, first, start_from)
        if any(out.exists() and out.samefile(model_path(name)) for name in (source, start_from or source)):
            raise SettingError(f"{out}: is the model to start from, and is not replaced. Choose another --out.")
        _check_fits(start, mapped)
        prepare_destination(out)
        if _network_digest(mapped.card, mapped.manifest["model_sha256"]) != _network_digest(start.card, start.digest):
            _check_teaches(mapped)
            _detect_again(journal, mapped.viewpoints, load_on(device, source), str(source), first, progress)
            mapped = _read_map(journal)
        _check_teaches(mapped)
        (taught := _with_examples(start, mapped, out.stem)).write(out)
        progress("Mapping", 0)
        _change_model(journal, {}, taught.card, taught.digest, str(out), first, {"forgotten_up_to": 0})
    return run


def forget(run: Run | str | Path, *, progress: Progress = lambda stage, done: None) -> Run:
    """Maps a run as its first model did, before any teaching. Each answer so far then holds only for its own plant."""
    run = _with_plants(run)
    with open_journal(run.folder, write=True) as journal:
        manifest, first = journal.manifest(), _first_model(journal.manifest())
        forgetting: Manifest = {"forgotten_up_to": max((number for number, _ in journal.corrections()), default=0)}
        if not taught_from(manifest):
            if not read_summary(run.folder).get("answers", {"taught": 0})["taught"]:
                raise RunError(f"{run.folder}: has not been taught.")
            journal.revise(forgetting)
            rebuild(journal)
            return run
        detector, present = Detector.load(first["model"]), ModelCard(**manifest["model"])
        if _network_digest(present, manifest["model_sha256"]) == _network_digest(detector.card, detector.digest):
            _change_model(journal, {}, detector.card, detector.digest, first["model"], None, forgetting)
        else:
            viewpoints = JournalState.read(journal).viewpoints
            _detect_again(journal, viewpoints, detector, first["model"], None, progress, forgetting)
    return run


def export_labels(run: Run | str | Path, to: str | Path) -> int:
    """Writes the run's answers as a YOLO data set, and returns the number of its images."""
    with open_journal(_with_plants(run).folder) as journal:
        mapped, manifest = _read_map(journal), journal.manifest()
    return write_dataset(mapped, Detector.load(_first_model(manifest)["model"]), Path(to))


def _with_plants(run: Run | str | Path) -> Run:
    if (run := up_to_date(run)).summary.get("patches"):
        raise RunError(f"{run.folder}: was mapped by marking, so it has no answers about plants. Marks can be undone.")
    return run


def _starting_model(
    mapped: FieldMap, first: ModelIdentity, start_from: str | Path | None
) -> tuple[str | Path, ModelFile]:
    """Returns the name or path of the plant detector that teaching starts from, and that detector."""
    if start_from is not None:
        source = start_from
    elif taught_from(mapped.manifest) or mapped.card.describes_plants:
        source = first["model"]
    else:
        source = "default"
    if source == green.CARD.name or not (start := read_model(source, needs_crop=False)).card.describes_plants:
        return "default", read_model("default")
    if start_from is None and source == first["model"] and start.digest != first["sha256"]:
        raise ModelError(f"{source}: has changed since it mapped this run. Name the model to start from with --from.")
    return source, start


def _network_digest(card: ModelCard, model_digest: str) -> str:
    """Returns the digest of a model's network. Models that share it find the same plants, with the same descriptors."""
    return card.training.get("network_sha256", model_digest)


def _check_teaches(mapped: FieldMap) -> None:
    check_answers(mapped)
    if (mapped.taught.answers.plants.class_id == NO_PLANT).all():
        raise ModelError('Every answer is "not a plant". Answer for some crop plants and weeds too.')


def _with_examples(start: ModelFile, mapped: FieldMap, name: str) -> ModelFile:
    """Returns `start` with the answered plants added as examples. Its network must be the one that made `mapped`."""
    table, answers = mapped.taught.table, mapped.taught.answers
    if table.described is None or not (examples := answers.as_examples(table.described)):
        raise ModelError("No answer teaches it anything. Answer for some crop plants and weeds that it has found.")
    card, class_id = start.card.with_classes_of(mapped.card, examples.class_id)
    rows = as_card_rows(replace(examples, class_id=class_id))[:MAX_EXAMPLES]
    training = card.training | {"network_sha256": _network_digest(start.card, start.digest), "own_examples": len(rows)}
    training["from"] = {"model": start.card.name, "sha256": start.digest}
    return replace(
        start, card=replace(card, name=name, examples=[*rows, *card.examples][:MAX_EXAMPLES], training=training)
    )


def _read_map(journal: Journal) -> FieldMap:
    return read_field_map(journal, JournalState.read(journal), stored_table(journal.folder))


def _first_model(manifest: Manifest) -> ModelIdentity:
    """Returns the model that mapped the run before any teaching."""
    first = taught_from(manifest) or ModelIdentity(model=manifest["model_source"], sha256=manifest["model_sha256"])
    if first["sha256"] == SCOUT_AS_DEFAULT_SHA256:
        return {"model": "scout", "sha256": read_model("scout").digest}
    return first


def _check_fits(start: ModelFile, mapped: FieldMap) -> None:
    if (gsd_m := mapped.gsd_m.max()) > (start.card.max_gsd_m or np.inf) * 1.001:
        raise ImageryError(
            f"{mapped.viewpoints.folder}: a pixel covers up to {gsd_m * 1000:.1f} mm, too much for the "
            f"{start.card.name} model to tell crop from weed. Fly lower, or give --from another model."
        )


def _detect_again(
    journal: Journal,
    viewpoints: Viewpoints,
    detector: Detector,
    source: str,
    first: ModelIdentity | None,
    progress: Progress,
    other_changes: Manifest | None = None,
) -> None:
    """Runs another detector on the run's frames, keeping their poses. The journal changes only when all are done."""
    manifest, scene = journal.manifest(), viewpoints.scene
    requests = {
        int(scene.first_frame(number)) + index: result.request
        for number, recording in enumerate(manifest["recordings"])
        for digest, index in viewpoints.pictures
        if digest == recording["digest"] and (result := journal.frame_result(digest, index)) and not result.fault
    }

    def detect_in(frame: int) -> FrameResult:
        kind = manifest["recordings"][scene.recording[frame]]["kind"]
        return searched(
            FrameResult(requests[frame], None), Picture(frame, viewpoints.full_picture(frame)), kind, detector
        )

    found = {}
    with ThreadPoolExecutor(usable_cores()) as pool:
        for frame, new in zip(requests, pool.map(detect_in, requests), strict=True):
            found[viewpoints.source(frame)] = new
            progress("Mapping", len(found) / len(requests))
    changes = (other_changes or Manifest()) | {"device": detector.device}
    _change_model(journal, found, detector.card, detector.digest, source, first, changes)


def _change_model(
    journal: Journal,
    found: dict[tuple[str, int], FrameResult],
    card: ModelCard,
    model_digest: str,
    source: str,
    first: ModelIdentity | None,
    other_changes: Manifest | None = None,
) -> None:
    """Records the new model in the journal, and rebuilds the run. Frames that are not in `found` keep their plants."""
    manifest = journal.manifest()
    # A stream segment's digest is random and does not depend on the model, so it stays as it is.
    old = [recording["digest"] for recording in manifest["recordings"]]
    digests = {digest: digest if digest == files_of(digest) else for_model(digest, model_digest) for digest in old}
    changed: Manifest = {
        "recordings": [recording | {"digest": digests[recording["digest"]]} for recording in manifest["recordings"]],
        "settings": manifest["settings"] | {"model": source},
        "model": card.as_json(),
        "model_source": source,
        "model_sha256": model_digest,
        "is_labelled_by_rows": manifest.get("is_labelled_by_rows", False) or card.describes_plants,
        "taught": manifest["taught"] | ({model_digest: first} if first else {}),
    }
    journal.change_model(found, digests, changed | (other_changes or {}))
    rebuild(journal)
