import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from label_sets import prepared

import weedscout
from testkit.labelled import pictures, save_coco, save_labelme, save_yolo
from weedscout.cli.main import main
from weedscout.configs.profiles import shipped
from weedscout.errors import BusyError, DiskFullError, ModelError, RunError, SettingError
from weedscout.models.architectures.build import build
from weedscout.models.architectures.export import read_weights
from weedscout.models.format.architecture_config import read_architecture
from weedscout.models.loading import read_model
from weedscout.models.training import loop
from weedscout.models.training.augment import Crops
from weedscout.models.training.recipe import read_recipe


@pytest.fixture
def data(tmp_path):
    root = save_yolo(tmp_path / "data", pictures(2))
    (root / "images/test").mkdir()
    (root / "images/test/unread.png").write_text("training must never open this")
    (root / "data.yaml").write_text("train: images/train\ntest: images/test\nnames: {0: potato, 1: thistle}")
    return root


@pytest.fixture
def tiny_recipe(tmp_path):
    (file := tmp_path / "tiny.toml").write_text("epochs = 1\ncrop_px = 96\nlast_crop_px = 128\nbatch = 4")
    return file


def test_a_trained_model_finds_plants_by_species_through_to_the_map(flight, map_it, tmp_path, capsys):
    data, model = save_labelme(tmp_path / "data", pictures(10)), tmp_path / "mine.wsm"
    (recipe := tmp_path / "small.toml").write_text("crop_px = 96\nlast_crop_px = 192\nbatch = 6")
    options = "--recipe", recipe, "--crop", "Potato", "--gsd", 0.003, "--epochs", 8
    assert main(list(map(str, ["train", data, "--out", model, *options]))) == 0
    assert "Crop: potato. Weeds: thistle." in capsys.readouterr().out
    assert read_model(model).card.training["images"] == {"data": {"train": 7, "validation": 2}}
    result = weedscout.evaluate(model, data)
    assert (result["split"], result["images"]) == ("test", 1) and result["classes"]["thistle"]["map50"] > 0.7
    plants = map_it(flight, model=model).plants
    assert set(zip(plants.label, plants.species, strict=True)) == {("crop", "potato"), ("weed", "thistle")}
    with zipfile.ZipFile(model) as archive:
        assert archive.namelist() == ["card.json", "architecture.json", "weights.safetensors", "graph.onnx"]
        assert b"scout.py" not in archive.read("graph.onnx")


def test_one_seed_gives_one_model_even_if_training_is_interrupted(data, tiny_recipe, tmp_path, monkeypatch):
    def train(name, seed=5, progress=lambda done: None):
        weedscout.train(data, tmp_path / name, recipe=tiny_recipe, crop=["potato"], seed=seed, progress=progress)
        return read_model(tmp_path / name).graph_onnx

    def interrupt(done):
        if done > 0.4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
        train("broken.wsm", progress=interrupt)
    shares = []
    assert train("broken.wsm", progress=shares.append) == train("whole.wsm") != train("other.wsm", seed=6)
    assert shares[0] > 0.4 and not list(tmp_path.glob("*.checkpoint"))


def test_deformable_blocks_too_learn_the_same_from_the_same_seed(data, tiny_recipe):
    def weights():
        torch.manual_seed(0)
        network, recipe = build(read_architecture("adl"), 2), read_recipe(tiny_recipe)
        limits = {"epochs": 0.3, "seconds": np.inf, "device": torch.device("cpu"), "progress": lambda done: None}
        return loop.fit(network, prepared(data).datasets, recipe, seed=0, **limits)[0].state_dict()

    torch.testing.assert_close(weights(), weights(), atol=0, rtol=0)


def test_a_second_training_of_one_file_is_refused_and_a_full_disk_is_named(data, tiny_recipe, tmp_path):
    def train(**options):
        weedscout.train(data, tmp_path / "out/a.wsm", recipe=tiny_recipe, crop=["potato"], **options)

    with pytest.raises(BusyError, match=r"a\.wsm: another weedscout"):
        train(progress=lambda done: train(seed=1))
    with (
        pytest.importorskip("testkit.faults").size_limit(3_000_000),
        pytest.raises(DiskFullError, match="out: the disk is full"),
    ):
        train()
    assert not list((tmp_path / "out").iterdir())


def test_fine_tuning_keeps_the_layers_and_each_known_class_by_its_name(tmp_path):
    data = save_yolo(tmp_path / "data", pictures(3))
    (data / "data.yaml").write_text("train: images/train\nnames: [Weed, sedge, crop]")
    (recipe := tmp_path / "still.toml").write_text("learning_rate = 1e-9")
    warnings = []
    card = weedscout.train(
        data, tmp_path / "a.wsm", start_from="default", recipe=recipe, epochs=1, warn=warnings.append
    )
    assert card.credits == read_model("scout").card.credits and card.training["from"]["share_copied"] > 0.99
    assert 'show "crop" only 0 times' in warnings[0]
    old, new = (read_weights(read_model(model)) for model in ("scout", tmp_path / "a.wsm"))
    torch.testing.assert_close(new["neck.0.weight"].float(), old["neck.0.weight"], atol=1e-3, rtol=0)
    torch.testing.assert_close(new["head.bias"][[0, 1, 2, 3, 6, 4]], old["head.bias"])
    with pytest.raises(SettingError, match="fits only 0%"):
        weedscout.train(data, tmp_path / "b.wsm", start_from="default", arch="yolov8n", warn=print)


def test_a_pupil_learns_from_its_teacher_and_extra_data_is_all_trained_on(tiny_recipe, tmp_path):
    data, extra = save_yolo(tmp_path / "data", pictures(2)), save_yolo(tmp_path / "extra", pictures(4)[2:])
    for root in (data, extra):
        (root / "data.yaml").write_text("train: images/train\nnames: [crop, weed]")

    def train(name, gsd_m=0.003, **options):
        options |= {"start_from": "default", "extra_data": extra, "recipe": tiny_recipe, "warn": print}
        card = weedscout.train(data, tmp_path / name, gsd_m=gsd_m, **options)
        return card.training, read_weights(read_model(tmp_path / name))["head.weight"]

    (facts, taught), (_, alone) = train("taught.wsm", teachers=["default"]), train("alone.wsm")
    assert facts["images"] == {"data": {"train": 1, "validation": 1}, "extra": {"train": 2, "validation": 0}}
    assert facts["teachers"] == ["scout"] and not torch.equal(taught, alone)
    with pytest.raises(SettingError, match="must be scouts"):
        train("other.wsm", teachers=["adl"])
    with pytest.raises(SettingError, match="classes or resolution"):
        train("other.wsm", 0.004, teachers=["default"])


def test_minutes_bound_the_training_and_the_scale_reaches_detection(data, tmp_path):
    options = {"start_from": "default", "crop": ["potato"], "recipe": "quick", "gsd_m": 0.0015, "minutes": 0.02}
    card = weedscout.train(data, tmp_path / "a.wsm", **options)
    assert (card.scale, card.gsd_m) == (0.5, 0.003) and card.training["epochs"] > 0
    image = data / "images/train/plot 0.png"
    assumed, stated, other = (
        weedscout.detect(image, model=tmp_path / "a.wsm", min_score=0.005, gsd_m=g) for g in (None, 0.0015, 0.003)
    )
    assert assumed == stated != other


@pytest.mark.parametrize("name", shipped("recipes"))
def test_each_recipe_draws_its_batches(name, data):
    recipe = read_recipe(name)
    for done in (0, 0.99):
        count, side_px = recipe.crops(done)
        batch = Crops(prepared(data).datasets, recipe).batch(count, side_px, np.random.default_rng(0))
        assert batch.rgb.shape == (count, side_px, side_px, 3) and (batch.class_id == 1).any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"crop": []}, SettingError, r"--crop.*potato, thistle"),
        ({"crop": ["maize"]}, SettingError, r"--crop.*potato, thistle"),
        ({"crop": ["potato", "thistle"]}, ModelError, "no training image has a weed"),
        ({"recipe": "slow"}, SettingError, "--recipe slow is unknown"),
        ({"epochs": 0}, SettingError, "above zero"),
        ({"gsd_m": 3}, SettingError, "metres per pixel"),
        ({"start_from": "nothing.wsm"}, ModelError, "no such model"),
    ],
)
def test_impossible_settings_are_refused(options, error, message, data, tmp_path):
    with pytest.raises(error, match=message):
        weedscout.train(data, tmp_path / "a.wsm", **{"crop": ["potato"]} | options)


def test_only_a_model_is_replaced(data):
    with pytest.raises(ModelError, match="is not a weedscout model"):
        weedscout.train(data, data / "data.yaml", crop=["potato"])


def test_cuda_trains_or_says_why_not(data, tiny_recipe, tmp_path):
    options = {"arch": "adl+snake+biformer", "recipe": tiny_recipe, "crop": ["potato"], "device": "cuda"}
    if torch.cuda.is_available():
        assert weedscout.train(data, tmp_path / "a.wsm", **options).training["epochs"] >= 1
    else:
        with pytest.raises(SettingError, match="no CUDA GPU"):
            weedscout.train(data, tmp_path / "a.wsm", **options)


def test_without_torch_the_command_says_what_to_install(data):
    program = (
        "import sys; sys.modules['torch'] = None; from weedscout.cli.main import main; sys.exit(main(sys.argv[1:]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "train", data, "--out", "a.wsm"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "`train` extra" in done.stderr


def test_a_comparison_goes_on_from_its_results_and_tabulates_them(tiny_recipe, tmp_path, capsys):
    data, out = save_coco(tmp_path / "data", pictures(6)), tmp_path / "results"
    options, trained = {"recipe": tiny_recipe, "crop": ["potato"]}, set()
    weedscout.compare(data, out, archs=["scout", "scout-wide"], seeds=1, **options)
    for model in out.glob("*.wsm"):
        model.unlink()
    result = weedscout.compare(data, out, archs=["scout"], seeds=2, progress=lambda run, _: trained.add(run), **options)
    assert trained == {"scout.seed1"} and {name: len(runs) for name, runs in result.runs.items()} == {
        "scout": 2,
        "scout-wide": 1,
    }
    assert weedscout.evaluate(out / "scout.seed1.wsm", data)["map50"] == result.runs["scout"][1]["test"]["map50"]

    for name, source, map50 in (("yolov8n.seed0", 0, 0.5), ("adl.seed0", 0, 0.4), ("adl.seed1", 1, 0.5)):
        run = result.runs["scout"][source]
        (out / f"{name}.json").write_text(json.dumps(run | {"test": run["test"] | {"map50": map50}}))
    arguments = [data, "--out", out, "--recipe", tiny_recipe, "--crop", "potato", "--arch", "scout", "--seeds", 2]
    assert main(["compare", *map(str, arguments)]) == 0
    table = capsys.readouterr().out
    assert "45.0 ± 7.1" in table and "| adl | 92.1 | 88.6 | 94.7 | 74.4 | +3.1 | -5.0 |" in table
    with pytest.raises(RunError, match=r"other settings \(recipe\)"):
        weedscout.compare(data, out, archs=["scout"], epochs=2, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"weights_safetensors": b"garbage" * 9}, "are damaged"), ({"architecture": {"family": "yolo"}}, "not those of")],
)
def test_a_model_whose_weights_are_wrong_is_named(change, cause, data, tmp_path):
    replace(read_model("default"), **change).write(model := tmp_path / "wrong.wsm")
    with pytest.raises(ModelError, match=cause):
        weedscout.explain(model, next(data.glob("images/train/*")), tmp_path / "heat.png")
