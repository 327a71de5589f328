import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from helpers import cli
from PIL import Image
from scipy.spatial import KDTree

import weedscout
from weedscout.errors import ImageryError, ModelError
from weedscout.models.drawing import WEED_RGB
from weedscout.models.format.architecture_config import read_architecture
from weedscout.models.inference.detector import Detector
from weedscout.models.loading import SHIPPED, read_model
from weedscout.models.runtime.cpu import OpenVinoNetwork
from weedscout.survey.demo.synthetic_field import GSD_M, draw_field


@pytest.fixture(scope="module")
def field():
    return draw_field(4.5, 3.7, np.array([[2.2, 1.8]]), np.random.default_rng(2))


def weeds_px(found):
    return np.array([plant["xyxy"] for plant in found if plant["label"] == "weed"]).reshape(-1, 2, 2).mean(axis=1)


def test_the_command_lists_and_draws_plants(field, tmp_path):
    Image.fromarray(field.rgb).save(image := tmp_path / "field.png")
    found = json.loads(cli("detect", image, "--json", "--draw", tmp_path).stdout)
    assert set(found[0]) == {"image", "label", "species", "score", "doubtful", "xyxy"}
    assert np.mean(KDTree(weeds_px(found)).query(field.weeds_m / GSD_M)[0] < 10) > 0.85
    drawn = np.asarray(Image.open(tmp_path / "field.detected.jpg"), int)
    x0, y0, x1, _ = map(round, next(plant["xyxy"] for plant in found if plant["label"] == "weed"))
    assert np.abs(drawn[y0, (x0 + x1) // 2] - WEED_RGB).max() < 90
    assert cli("detect", image).stdout.startswith(f"{image}: {len(weeds_px(found))} weeds")


def test_a_finer_turned_image_gives_boxes_in_the_pixels_that_a_viewer_shows(field, tmp_path):
    image, exif = Image.fromarray(field.rgb), Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    image.resize((image.width * 2, image.height * 2)).rotate(90, expand=True).save(
        tmp_path / "a.jpg", exif=exif, quality=95
    )
    found = weedscout.detect(tmp_path, gsd_m=GSD_M / 2)
    assert np.mean(KDTree(weeds_px(found)).query(field.weeds_m / GSD_M * 2)[0] < 20) > 0.85


def test_tiny_grey_and_broken_images(tmp_path):
    Image.new("RGB", (3, 2), (140, 120, 90)).save(tmp_path / "tiny.png")
    assert weedscout.detect(tmp_path / "tiny.png") == []
    Image.new("I;16", (64, 64)).save(tmp_path / "band.tif")
    with pytest.raises(ImageryError, match="has no colour"):
        weedscout.detect(tmp_path / "band.tif")
    with pytest.raises(ImageryError, match="cannot be read as an image"):
        weedscout.detect(__file__)


def test_the_shipped_model_is_small_and_says_what_it_is():
    card = read_model("default").card
    assert (SHIPPED / "default.wsm").stat().st_size < 5e6
    assert (card.classes, card.gsd_m, card.max_gsd_m) == (["crop", "weed"], 0.003, 0.02)
    assert {credit.partition(":")[0] for credit in card.credits} == set(card.training["images"])
    assert set(card.scores["validation"]) == {"potato", "austria", "peanut"}
    assert card.recall_by_size["gsd_m"][-1] == 0.02 and "shared under CC BY-SA 4.0" in card.credits[-1]


@pytest.mark.parametrize("name", ["default", "scout"])
def test_the_shipped_models_find_the_same_plants_in_integers_as_in_floats(field, name):
    model = read_model(name)
    networks = OpenVinoNetwork(model), OpenVinoNetwork(model, exact=True)
    assert [network.precision for network in networks] == ["int8", "f32"]
    rounded, exact = (replace(Detector.load(model), network=network).detect(field.rgb) for network in networks)
    sure = exact[exact.score > model.card.min_score + 0.1]
    apart_px, nearest = KDTree(rounded.xyxy_px).query(sure.xyxy_px)
    assert len(sure) > 50 and np.percentile(apart_px, 95) < 3
    assert (rounded.class_id[nearest] == sure.class_id).all()
    assert 0 < np.abs(rounded.score[nearest] - sure.score).mean() < 0.02


@pytest.mark.parametrize("name", ["adl", "eds"])
def test_the_papers_models_ship_trained_and_find_the_weeds(name, field, tmp_path):
    model = read_model(name)
    assert (
        model.architecture == read_architecture(name).as_dict()
        and model.card.credits == read_model("scout").card.credits
    )
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 25e6
    Image.fromarray(field.rgb).save(image := tmp_path / "field.png", compress_level=0)
    assert np.mean(KDTree(weeds_px(weedscout.detect(image, model=name))).query(field.weeds_m / GSD_M)[0] < 10) > 0.7


def test_a_newer_model_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.wsm", "w") as archive:
        archive.writestr("card.json", '{"format_version": 3}')
    with pytest.raises(ModelError, match="newer weedscout"):
        read_model(tmp_path / "new.wsm")


def test_a_signal_is_survived_after_models_have_been_freed():
    program = """import gc, signal
from weedscout.models.inference.detector import Detector
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
detectors = [Detector.load("scout"), Detector.load("scout")]
while detectors:
    detectors.pop(0)
    gc.collect()
signal.raise_signal(signal.SIGTERM)"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "handled\n"
