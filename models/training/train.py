"""Training a model file from labelled images."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from weedscout.errors import ModelError, SettingError
from weedscout.files import as_paths
from weedscout.models.card import ModelCard, check_gsd, new_card
from weedscout.models.description import Architecture, read_architecture
from weedscout.models.extra import train_extra
from weedscout.models.modelfile import ModelFile, model_path, prepare_destination, read_model
from weedscout.models.training.recipe import read_recipe

with train_extra("Training"):
    from weedscout.models.datasets.labels import Findings
    from weedscout.models.datasets.reading import joined_classes, read_labels, report
    from weedscout.models.training.calibration import calibrate
    from weedscout.models.training.export import architecture_of
    from weedscout.models.training.fitting import choose_device
    from weedscout.models.training.preparing import prepare
    from weedscout.models.training.rounding import in_integers
    from weedscout.models.training.run import TrainingRun, making

FEW_WEEDS = 20


def train(
    data: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    arch: str | Path | None = None,
    recipe: str | Path | None = None,
    start_from: str | Path | None = None,
    teachers: Sequence[str | Path] = (),
    extra_data: str | Path | Sequence[str | Path] = (),
    crop: Sequence[str] = (),
    gsd_m: float | None = None,
    scale: float | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    device: str = "auto",
    skip_bad: bool = False,
    credits: Sequence[str] = (),
    seen: Sequence[str] = (),
    not_seen: Sequence[str] = (),
    progress: Callable[[float], None] = lambda done: None,
    warn: Callable[[str], None] = warnings.warn,
) -> ModelCard:
    """Train on one or more folders of labelled images, write the model file `out`, and return its card.

    `arch` is by default that of `start_from`, the model to fine-tune, or else scout. `crop` names the classes that
    are crop; by default, the one called "crop". `gsd_m` is the ground size of the images' pixels, and `scale` what to
    resize them by; by default they are reduced only if their plants would not fit in the recipe's crops.
    `teachers` are models to distil. No image of `extra_data` is held out for validation. `seen` and `not_seen` are
    words for the card. An interrupted call resumes when it is repeated.
    """
    out = Path(out)
    check_settings(epochs=epochs, minutes=minutes, scale=scale, seed=seed, device=device)
    check_gsd(gsd_m)
    start = read_model(start_from, needs_crop=False) if start_from else None
    architecture = _architecture(arch, start)
    how = read_recipe(recipe or ("drone" if architecture.family == "scout" else "quick"))
    if start_from and out.exists() and out.samefile(model_path(start_from)):
        raise SettingError(f"{out}: is the model to start from, and is not replaced. Choose another --out.")
    prepare_destination(out)

    findings = Findings()
    labelsets = [read_labels(path, findings) for path in as_paths(data)]
    labelsets += [read_labels(path, findings).without_validation() for path in as_paths(extra_data)]
    classes = joined_classes([name for labelset in labelsets for name in labelset.classes])
    if not classes:
        report(findings, False, warn)
        raise ModelError(f"{labelsets[0].path}: no plant is labelled, so there is nothing to learn.")
    if start and not crop and {name.casefold() for name in classes} <= {n.casefold() for n in start.card.classes}:
        known = {name.casefold() for name in start.card.crop_classes}
        crop = [name for name in classes if name.casefold() in known]
    credits = list(dict.fromkeys([*(start.card.credits if start else ()), *credits]))
    seen = list(dict.fromkeys([*(start.card.seen if start else ()), *seen]))
    card = new_card(out.stem, classes, crop, gsd_m, credits=credits, seen=seen, not_seen=list(not_seen))
    if scale is None and start and start.card.gsd_m and gsd_m and gsd_m < 0.9 * start.card.gsd_m:
        scale = max(0.01, gsd_m / start.card.gsd_m)  # plants keep the size at which it learnt them
    prepared = prepare(
        labelsets, classes, scale=scale, crop_px=how.crop_px, findings=findings, skip_bad=skip_bad, warn=warn
    )
    datasets, scale = prepared.datasets, prepared.scale
    if not any(card.class_is_weed[image.class_id].any() for dataset in datasets for image in dataset.train):
        raise ModelError(f"{labelsets[0].path}: no training image has a weed labelled, so there is nothing to learn.")

    run = TrainingRun(
        card=replace(card, scale=scale, gsd_m=gsd_m and round(gsd_m / scale, 7)),
        architecture=architecture,
        datasets=datasets,
        recipe=how,
        epochs=epochs or (None if minutes else how.epochs),
        minutes=minutes,
        seed=seed,
        start=start,
        teachers=[read_model(teacher) for teacher in teachers],
    )
    with making(out):
        model = run.train(out, device, progress)
        model = in_integers(model, [image.rgb for dataset in datasets for image in dataset.train])
        model = replace(model, card=calibrate(model, datasets))
        model.write(out)
        run.checkpoint(out).unlink(missing_ok=True)
    weeds = sum(card.class_is_weed[image.class_id].sum() for dataset in datasets for image in dataset.validation)
    if weeds < FEW_WEEDS:
        warn(f"Only {weeds} weeds are in the validation images, so the threshold and scores may be far off.")
    return model.card


def check_settings(
    *, epochs: int | None, minutes: float | None = None, scale: float | None = None, seed: int = 0, device: str
) -> None:
    for option, value in {"--epochs": epochs, "--minutes": minutes}.items():
        if value is not None and not 0 < value < math.inf:
            raise SettingError(f"{option} is {value}; it must be above zero.")
    if scale is not None and not 0.01 <= scale <= 8:
        raise SettingError(f"--scale is {scale}; it must lie between 0.01 and 8.")
    if not 0 <= seed < 1 << 32:
        raise SettingError(f"--seed is {seed}; it must be from 0 to {(1 << 32) - 1}.")
    choose_device(device)


def _architecture(arch: str | Path | None, start: ModelFile | None) -> Architecture:
    if arch or not start:
        return read_architecture(arch or "scout")
    if own := architecture_of(start):
        return own
    raise SettingError(
        f"--from {start.card.name} came from ultralytics. Say what to build with --arch, such as yolov8n."
    )
