"""Runs and models that a released weedscout wrote must stay whole.

The scripts in tests/data made them, and the flights' cards are gone. test_server.py opens a released server's storage.
"""

import json
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image
from released import DATA, MILLIMETRE_DEG, assert_holds

import weedscout
from weedscout.models.loading import model_path, read_model
from weedscout.survey.demo.synthetic_field import draw_field

LAYERS = {"plants": "plants.gpkg", "density": "density.geojson", "prescription": "prescription.geojson"}


@pytest.fixture(params=[3], ids="format {}".format)
def folder(request, tmp_path):
    with zipfile.ZipFile(DATA / f"run-format-{request.param}.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "run"


@pytest.fixture
def released(folder):
    """What the files held before today's code opened them."""
    return SimpleNamespace(
        summary=json.loads((folder / "summary.json").read_bytes()),
        corrections=json.loads((folder.parent / "corrections.json").read_bytes()),
        **{name: gpd.read_file(folder / file) for name, file in LAYERS.items()},
    )


def assert_same_layer(now, then):
    """Later code may add columns, but may not drop or change one."""
    columns = then.columns.drop("geometry")
    assert_frame_equal(now[columns], then[columns])
    assert now.crs == then.crs
    assert now.normalize().geom_equals_exact(then.normalize(), MILLIMETRE_DEG).all()


def assert_unchanged(run, released):
    for name in LAYERS:
        assert_same_layer(getattr(run, name), getattr(released, name))
    assert_holds(weedscout.Review(run).corrections(), released.corrections, "corrections")
    # These say which code wrote the files, and when. The prescription's digest is of its bytes, not of its zones.
    lasting = without(released.summary, "format_version", "weedscout_version", "revision")
    assert_holds(run.summary, lasting | {"prescription": without(lasting["prescription"], "sha256")})


def without(values, *keys):
    return {key: value for key, value in values.items() if key not in keys}


def test_it_opens_with_its_plants_answers_and_prescription(folder, released):
    assert_unchanged(run := weedscout.Run(folder), released)
    plants, corrections = run.plants, weedscout.Review(run).corrections()
    assert len(plants) > 100 and set(run.prescription.rate_l_ha) == {0, 200}
    assert [one.get("label", one["kind"]) for one in corrections] == [
        *["weed", "crop", "none", "weed", "crop", "weed"],
        "no_spray",
    ]
    assert sorted(plants[plants.checked].label) == ["crop", "crop", "weed", "weed", "weed"]
    assert list(plants[plants.species == "thistle"].label) == ["weed"]
    assert all((folder / "frames" / Path(frame).name).is_file() for frame in plants.frame)


def test_its_journal_alone_gives_the_same_files(folder, released):
    for path in list(folder.iterdir()):
        if path.name not in ("journal.sqlite", "frames"):
            path.unlink()
    weedscout.Run(folder).rebuild()
    assert_unchanged(weedscout.Run(folder), released)


def test_a_new_area_does_what_it_did_then_and_can_be_undone(folder, released):
    review = weedscout.Review(folder)
    added = review.draw("always_spray", json.loads((folder.parent / "new-area.json").read_bytes()))

    run = review.apply()
    assert run.summary["revision"] > released.summary["revision"]
    assert_same_layer(run.plants, released.plants)
    assert_same_layer(run.density, released.density)
    assert_holds(weedscout.Review(folder).corrections(), [*released.corrections, added], "corrections")
    assert_same_layer(run.prescription, gpd.read_file(folder.parent / "prescription-with-new-area.geojson"))
    assert run.summary["prescription"]["sprayed_ha"] > released.summary["prescription"]["sprayed_ha"]

    review.undo()
    assert_unchanged(review.apply(), released)


def test_it_takes_another_rate_and_is_exported(folder, released, tmp_path):
    weedscout.prescribe(folder, rate_l_ha=100)
    run = weedscout.Run(folder)
    assert_same_layer(run.plants, released.plants)
    assert_same_layer(run.prescription, released.prescription.assign(rate_l_ha=lambda zones: zones.rate_l_ha / 2))
    (stick := tmp_path / "stick").mkdir()
    weedscout.export(folder, "isoxml", stick)
    assert list(stick.rglob("TASKDATA.XML"))


def test_a_model_of_format_1_keeps_its_identity_and_finds_plants(tmp_path):
    """A run knows its model by this digest."""
    with zipfile.ZipFile(path := model_path("adl")) as archive:
        stored = json.loads(archive.read("card.json"))
    assert stored.pop("format_version") == 1
    model = read_model(shutil.copy(path, tmp_path / "mine.wsm"))
    assert model.digest == "93af4c9e0b556e87dfaa668b9e6ec7106be66eaeef183e12b75fc5ae862a8bd3"
    assert_holds(json.loads(json.dumps(model.card.as_json())), stored, "card")
    Image.fromarray(draw_field(2, 2, np.ones((1, 2)), np.random.default_rng(0)).rgb).save(tmp_path / "field.png")
    found = weedscout.detect(tmp_path / "field.png", model=tmp_path / "mine.wsm")
    assert {plant["label"] for plant in found} == {"crop", "weed"}
