"""Models that ultralytics itself saved and exported."""

import copy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import weedscout
import weedscout.models.architectures.upstream  # takes ultralytics offline, so it comes first
from testkit.labelled import picture, pictures, save_yolo
from weedscout.cli.main import main
from weedscout.errors import ModelError, SettingError
from weedscout.models.architectures.network import as_input
from weedscout.models.boxes import iou
from weedscout.models.evaluation import costs
from weedscout.models.inference.detector import Detector
from weedscout.models.loading import read_model

# isort: split
from ultralytics import YOLO
from ultralytics.utils.ops import xywh2xyxy
from ultralytics_files import RGB, save

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


def assert_finds_what_ultralytics_finds(model, pt):
    theirs = YOLO(pt).model.eval()
    with torch.no_grad():
        theirs.model[-1].export = True
        is_final = theirs.end2end
        output = theirs(as_input(torch.from_numpy(RGB[None])))
    rows = (output[0] if isinstance(output, tuple) else output)[0].numpy()
    xyxy, score = (rows[:, :4], rows[:, 4]) if is_final else (xywh2xyxy(rows[:4].T), rows[4:6].max(axis=0))
    ours = Detector.load(model).detect(RGB)
    overlap = iou(ours.xyxy_px[:, None], xyxy.clip(0, len(RGB)))
    assert len(ours) > 5 and overlap.max(axis=1).min() > 0.99
    np.testing.assert_allclose(ours.score, score[overlap.argmax(axis=1)], atol=0.005)
    assert ours.score.max() == pytest.approx(score.max(), abs=0.005)


@pytest.fixture(scope="module")
def pt(tmp_path_factory):
    return save(tmp_path_factory.mktemp("yolo") / "best.pt")


@pytest.fixture(scope="module")
def onnx(pt, tmp_path_factory):
    return YOLO(shutil.copy(pt, tmp_path_factory.mktemp("onnx"))).export(format="onnx", imgsz=256, simplify=False)


@pytest.mark.parametrize(
    ("layout", "change"),
    [
        ("yolov8n", lambda model: model.fuse(verbose=False)),
        ("yolo11n-seg", copy.copy),
        ("yolo26n", lambda model: setattr(model, "end2end", True) or model),
    ],
)
def test_a_pt_finds_what_ultralytics_finds(layout, change, tmp_path):
    pt = save(tmp_path / "best.pt", layout, change=change)
    assert_finds_what_ultralytics_finds(pt, pt)


@pytest.mark.filterwarnings("ignore:a tile holds more plants")
@pytest.mark.parametrize("options", [{"batch": 2}, {"dynamic": True}, {"nms": True, "iou": 0.9}])
def test_an_onnx_finds_what_ultralytics_finds_in_tiles_of_any_size(options, pt):
    onnx = YOLO(pt).export(format="onnx", imgsz=256, simplify=False, **options)
    assert_finds_what_ultralytics_finds(onnx, pt)
    network = Detector.load(onnx).network
    found, tile = network(np.stack([picture(seed).rgb[:288, :448] for seed in range(3)]), 0.25)
    assert set(tile) == {0, 1, 2} and found.xyxy_px[:, 2].max() > 400
    model = read_model(onnx)
    assert (costs.parameters(model), costs.gflops(model)) == pytest.approx((3.006e6, 8.09), rel=0.002)
    assert len(network(RGB[None, :96, :160].copy(), 0.1)[0])


def test_an_onnx_can_be_scored(onnx, tmp_path):
    scores = weedscout.evaluate(onnx, save_yolo(tmp_path, pictures(1)), crop=["potato"], split="all")
    assert (scores["parameters"], scores["gflops"]) == pytest.approx((3.006e6, 8.09), rel=0.002)


def test_a_converted_model_and_an_onnx_need_no_torch(pt, onnx, tmp_path):
    weedscout.convert(pt, tmp_path / "best.wsm")
    picture(0).save(tmp_path)
    program = """import sys
sys.modules.update(torch=None, ultralytics=None, onnx=None, safetensors=None, yaml=None, matplotlib=None)
from weedscout.cli.main import main
print([main(["detect", sys.argv[1], "--model", model]) for model in sys.argv[2:]])"""
    models = [onnx, tmp_path / "best.wsm", "adl", "eds", pt]
    done = subprocess.run([sys.executable, "-c", program, tmp_path, *models], capture_output=True, text=True)
    assert done.stdout.endswith("[0, 0, 0, 0, 2]\n") and "`train` extra" in done.stderr


def test_which_classes_are_crop_is_asked_once(tmp_path, capsys):
    pt = save(tmp_path / "beet.pt", names=("beet", "dock"))
    with pytest.raises(SettingError, match=r"weedscout convert .*beet\.pt --crop CLASS"):
        read_model(pt)
    data = save_yolo(tmp_path / "data", pictures(2))
    (data / "data.yaml").write_text("train: images/train\nnames: [crop, weed]")
    with pytest.raises(SettingError, match=r"weedscout convert .*beet\.pt --crop CLASS"):
        weedscout.evaluate(pt, data)
    assert (
        main(
            ["convert", str(pt), "--crop", "beet", "--gsd", "0.001", "--scale", "0.5", "--out", str(tmp_path / "a.wsm")]
        )
        == 0
    )
    card = read_model(tmp_path / "a.wsm").card
    assert (card.crop_classes, card.gsd_m) == (["beet"], 0.002) and "Weeds: dock" in capsys.readouterr().out
    with pytest.raises(ModelError, match="not replaced"):
        weedscout.convert(pt, pt, crop=["beet"])


def test_a_pt_can_be_fine_tuned_scored_and_explained(pt, tmp_path):
    data = save_yolo(tmp_path / "data", pictures(2))
    (recipe := tmp_path / "tiny.toml").write_text("epochs = 1\ncrop_px = 160\nlast_crop_px = 160")
    card = weedscout.train(data, tmp_path / "a.wsm", start_from=pt, arch="yolov8n", crop=["potato"], recipe=recipe)
    assert card.training["from"]["share_copied"] > 0.99
    assert weedscout.evaluate(pt, data, crop=["potato"])["parameters"] == pytest.approx(
        card.training["parameters"], rel=0.01
    )
    assert weedscout.explain(pt, data / "images/train/plot 0.png")[0].max() == pytest.approx(1, abs=0.05)


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return exec, (f"open({str(self.marker)!r}, 'w').close()",)


class OwnLayer(torch.nn.Identity):
    pass


def test_no_code_in_a_pt_is_run(tmp_path):
    trap = Trap(tmp_path / "ran")
    assert read_model(save(tmp_path / "beside.pt", date=trap)).card.classes == ["crop", "dock"]
    torch.save({"model": trap}, tmp_path / "instead.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "beside.pt").read_bytes()[:100_000])
    (tmp_path / "text.onnx").write_text("not a graph")
    save(tmp_path / "own.pt", change=lambda model: setattr(model.model[0], "act", OwnLayer()) or model)
    causes = {
        "instead.pt": "without running code",
        "cut.pt": "without running code",
        "own.pt": "OwnLayer",
        "text.onnx": "ONNX",
    }
    for name, cause in causes.items():
        with pytest.raises(ModelError, match=cause):
            read_model(tmp_path / name)
    assert not trap.marker.exists()
    torch.load(tmp_path / "instead.pt", weights_only=False)  # the trap does work
    assert trap.marker.exists()
