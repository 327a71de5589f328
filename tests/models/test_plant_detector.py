"""The plant detector's own parts: its targets and their decoding, its classifier, and training one."""

import numpy as np
import pytest
from helpers import cli
from PIL import Image
from scipy.special import logit
from sown import CHICKWEED, MAIZE, in_rows, paint, scattered

import weedscout
from weedscout.cli.main import main
from weedscout.errors import SettingError
from weedscout.models import plant_channels as channels
from weedscout.models.boxes import iou
from weedscout.models.classifier.field_classifier import Verdict, classify
from weedscout.models.classifier.field_plants import FieldPlants
from weedscout.models.runtime.instances import LeafCells, find_plants
from weedscout.models.training.scenes.scene import Scene
from weedscout.models.training.scenes.targets import make_targets
from weedscout.models.traits import CROP, WEED, Traits
from weedscout.survey.demo.synthetic_field import GSD_M


@pytest.mark.parametrize("seed", range(8))
def test_a_perfect_grid_gives_each_of_two_touching_plants_its_own_box_and_traits(seed):
    rng, plant = np.random.default_rng(seed), np.zeros((128, 128), np.int16)
    y, x = np.indices(plant.shape)
    crop_px, crop_radius_px, weed_radius_px = rng.uniform(55, 73, 2), rng.uniform(18, 30), rng.uniform(7, 12)
    weed_px = crop_px + crop_radius_px * np.array([np.cos(seed), np.sin(seed)])
    plant[np.hypot(x - crop_px[0], y - crop_px[1]) < crop_radius_px] = 1
    plant[np.hypot(x - weed_px[0], y - weed_px[1]) < weed_radius_px] = 2
    cover, is_sown = 255 * (plant > 0).astype(np.uint8), np.array([True, False])
    wanted = make_targets(
        Scene(rgb=cover, plant=plant, cover=cover, doubt=0 * cover, is_sown=is_sown, is_crop_species=1.0 * is_sown)
    )
    grid = np.zeros((channels.CHANNELS, 32 * 32), np.float32)
    grid[channels.COVER], grid[channels.CENTRE] = (logit(p.clip(0.001, 0.999)) for p in (wanted.cover, wanted.centre))
    grid[channels.OFFSET.start : channels.LOG_SIZE.stop, wanted.cell] = wanted.cell_box.T
    grid[[[channels.CROP_SPECIES], [channels.LIKE_SOWN]], wanted.cell] = np.where(wanted.cell_plant, -4, 4)

    found = find_plants(LeafCells.of([grid.reshape(-1, 32, 32)], 0.3), 0.3)
    found = found[np.argsort(found.class_id)]
    true_xyxy = np.array(
        [[x[plant == n].min(), y[plant == n].min(), x[plant == n].max() + 1, y[plant == n].max() + 1] for n in (1, 2)]
    )
    assert found.class_id.tolist() == [CROP, WEED] and (iou(found.xyxy_px, true_xyxy) > 0.95).all()
    leaf_px2 = Traits(found.traits).leaf_share * (found.xyxy_px[:, 2:] - found.xyxy_px[:, :2]).prod(axis=1)
    assert leaf_px2 == pytest.approx(np.bincount(plant.ravel())[1:], rel=0.2)


def made_field(rng, crop_plants, weeds, apart):
    """The network has no opinion. Weeds differ from the crop only in their embedding, by `apart`."""
    is_weed, spacing_m = np.arange(crop_plants + weeds) >= crop_plants, 0.5
    grid = np.zeros((len(is_weed), channels.CHANNELS))
    grid[:, channels.EMBEDDING] = rng.normal(0, 0.4, (len(is_weed), 12))
    grid[:, channels.EMBEDDING.start] += apart * is_weed
    plants = FieldPlants(
        stand=np.zeros(len(is_weed), int),
        xy_m=rng.uniform(0, 20, (len(is_weed), 2)),
        sides_m=rng.uniform(0.08, 0.12, (len(is_weed), 2)),
        gsd_m=np.full(len(is_weed), GSD_M),
        score=np.full(len(is_weed), 0.7),
        class_id=np.ones(len(is_weed), np.int16),
        traits=Traits.of(np.full(len(is_weed), 0.4), grid).values,
        is_in_closed_canopy=np.zeros(len(is_weed), bool),
        row_offset_m=np.abs(
            np.where(is_weed, rng.uniform(0, spacing_m / 2, len(is_weed)), rng.normal(0, 0.02, len(is_weed)))
        ),
        row_spacing_m=np.full(len(is_weed), spacing_m),
    )
    return plants, is_weed


@pytest.mark.parametrize(("crop_plants", "weeds"), [(3000, 100), (1000, 1000), (600, 3000)])
def test_the_weeds_between_the_rows_teach_it_those_inside_them(crop_plants, weeds):
    plants, is_weed = made_field(np.random.default_rng(weeds), crop_plants, weeds, apart=3.5)
    is_called = classify(weedscout.read_card("default"), plants).class_id == WEED
    assert is_called[is_weed & (plants.row_offset_m < 0.04)].mean() > 0.9 and is_called[~is_weed].mean() < 0.03


def test_a_clean_field_is_spared_and_one_of_lookalikes_is_not():
    rng, card = np.random.default_rng(0), weedscout.read_card("default")
    assert (classify(card, made_field(rng, 2000, 0, apart=0)[0]).class_id == CROP).mean() > 0.995
    labels = classify(card, made_field(rng, 1000, 1000, apart=0)[0])
    assert labels.verdict is Verdict.ALIKE and (labels.class_id == WEED).all()


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    root, rng, side_m = tmp_path_factory.mktemp("labelled"), np.random.default_rng(0), 1.5
    for number in range(10):
        split = "val" if number < 3 else "train"
        crop_m = in_rows(side_m, 0.6, 0.35, 20 * number, rng)
        plantings = (MAIZE, crop_m), (CHICKWEED, scattered(side_m, 8, rng, crop_m))
        for folder in ("images", "labels"):
            (root / folder / split).mkdir(parents=True, exist_ok=True)
        Image.fromarray(paint(side_m, rng, *plantings)).save(root / f"images/{split}/{number}.png")
        rows = [
            [n, *xy_m / side_m, *[kind.size_m / side_m] * 2]
            for n, (kind, at_m) in enumerate(plantings)
            for xy_m in at_m
        ]
        np.savetxt(root / f"labels/{split}/{number}.txt", rows, "%d %.4f %.4f %.4f %.4f")
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [maize, chickweed]\n")
    return root


def test_train_makes_a_plant_detector_that_finds_plants(labelled, tmp_path, monkeypatch):
    monkeypatch.setattr("weedscout.models.training.scenes.batches.INVENTED_SPECIES", 10)
    monkeypatch.setattr("weedscout.models.training.scenes.batches.STRAW_LAYERS", 2)
    (recipe := tmp_path / "small.toml").write_text(
        "crop_px = 96\nlast_crop_px = 96\nbatch = 8\nlearning_rate = 0.006\n"
    )
    options = {"arch": "plants", "crop": ["maize"], "recipe": recipe, "epochs": 12, "device": "cpu", "warn": print}
    with pytest.raises(SettingError, match="needs the ground size"):
        weedscout.train(labelled, tmp_path / "mine.wsm", **options)
    card = weedscout.train(labelled, tmp_path / "mine.wsm", gsd_m=GSD_M, **options)
    assert card.describes_plants and card.classes == ["crop", "weed"] and card.max_gsd_m == 0.02
    assert "imagery's own resolution, up to 20 mm" in cli("card", tmp_path / "mine.wsm").stdout

    found = weedscout.detect(labelled / "images/val/0.png", model=tmp_path / "mine.wsm")
    xyxy, true_px = (
        np.array([plant["xyxy"] for plant in found]),
        500 * np.loadtxt(labelled / "labels/val/0.txt")[:, 1:3],
    )
    is_inside = ((xyxy[:, None, :2] < true_px) & (true_px < xyxy[:, None, 2:])).all(axis=2)
    assert is_inside.any(axis=0).mean() > 0.7 and is_inside.any(axis=1).mean() > 0.5


def test_only_a_plant_detector_takes_several_resolutions(labelled, tmp_path, capsys):
    options = "--gsd", 0.002, "--gsd", 0.003, "--crop", "maize", "--out", tmp_path / "a.wsm"
    assert main(list(map(str, ["train", labelled, labelled, *options]))) == 2
    assert "Only --arch plants" in capsys.readouterr().err
