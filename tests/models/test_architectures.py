import numpy as np
import pytest
import torch

from testkit.labelled import CLASSES, picture
from weedscout.configs.profiles import shipped
from weedscout.errors import SettingError
from weedscout.models.architectures.build import build
from weedscout.models.architectures.export import export, load_network, round_kernels
from weedscout.models.architectures.network import as_input
from weedscout.models.evaluation.costs import gflops
from weedscout.models.format.architecture_config import read_architecture
from weedscout.models.format.card import new_card
from weedscout.models.format.model_file import ModelFile
from weedscout.models.grid import read_grids
from weedscout.models.loading import read_model
from weedscout.models.runtime.cpu import OpenVinoNetwork
from weedscout.models.training.augment import Batch
from weedscout.models.training.loop import take_step
from weedscout.models.training.optimisers import make_optimisers
from weedscout.models.training.recipe import Recipe

TABLES = shipped("papers")
ROWS = list(dict.fromkeys(row for table in TABLES.values() for row in table))
# An export takes seconds, so these stand for the rows: between them they have every block.
EXPORTED = [
    *("scout", "yolov5n", "yolov9t", "yolov10n", "yolo11n"),
    *("adl+simam", "efficientvit+dcnv3+ema", "repvit+snake+biformer"),
]


def exported(network, architecture, classes=CLASSES):
    round_kernels(network.eval())
    return ModelFile(new_card("test", classes, ["none"], None), architecture.as_dict(), *export(network))


def test_the_tables_have_every_row_of_the_papers():
    assert {name: len(set(map(repr, map(read_architecture, rows)))) for name, rows in TABLES.items()} == {
        "adl": 7,
        "yolo": 6,
        "eds": 27,
    }


@pytest.mark.parametrize("name", ROWS)
def test_every_row_builds_and_gives_boxes_at_three_scales(name):
    with torch.no_grad():
        grids = build(read_architecture(name), 2).eval()(torch.rand(1, 3, 32, 64))
    assert [grid.shape for grid in grids] == [(1, 6, 4, 8), (1, 6, 2, 4), (1, 6, 1, 2)]
    assert all(grid.isfinite().all() for grid in grids)


def test_every_block_of_the_tables_is_among_those_exported():
    def blocks(names):
        return {repr(setting) for name in names for setting in read_architecture(name).as_dict().items()}

    assert blocks(ROWS) <= blocks(EXPORTED)


@pytest.mark.parametrize("name", EXPORTED)
def test_every_block_takes_a_step_and_exports_whole_as_torch_runs_it(name):
    torch.manual_seed(0)
    architecture, rgb = read_architecture(name), picture(0).rgb
    network = build(architecture, len(CLASSES))
    before = {key: parameter.clone() for key, parameter in network.named_parameters()}
    boxes = np.array([[[10, 20, 34, 40], [2, 4, 62, 60]]] * 2, np.float32)
    crops = np.stack([rgb[90:154, 70:134], rgb[200:264, :64]])
    batch = Batch(crops, boxes, np.array([[1, 0], [1, -1]]), crops)
    optimisers = make_optimisers(network, Recipe(optimiser="sgd", weight_decay=0), torch.float32)
    take_step(network, optimisers, batch, 0.01, torch.float32)
    assert all(p.grad is not None for p in network.parameters() if p.requires_grad)
    assert not torch.equal(*(next(iter(weights)) for weights in (before.values(), network.parameters())))

    # Much starts at zero, and fresh norms shrink every signal to nothing; either would hide a fault in the export.
    with torch.no_grad():
        for layer in network.modules():
            layer.momentum = 1
        for parameter in network.parameters():
            parameter += 0.02 * torch.randn_like(parameter) * parameter.requires_grad
        network(as_input(torch.from_numpy(rgb[None, :224, :224])))
    model = exported(network, architecture)
    runtime = OpenVinoNetwork(model, exact=True)
    for tiles in (rgb[None, :32, :32].copy(), np.stack([rgb[:160, :96], rgb[64:224, 96:192], rgb[:160, 200:296]])):
        with torch.no_grad():
            expected = network(as_input(torch.from_numpy(tiles)))
        for wanted, got in zip(expected, runtime.infer(tiles), strict=True):
            np.testing.assert_allclose(got, wanted, atol=5e-3, rtol=1e-3)
    assert expected[0].std((2, 3)).min() > 0.01

    # The file gives back every weight, and holds it about once.
    torch.testing.assert_close(load_network(model, architecture).state_dict(), network.state_dict(), atol=0, rtol=0)
    assert len(model.graph_onnx + model.weights_safetensors) < 2.6 * sum(p.numel() for p in network.parameters())


@pytest.mark.parametrize(
    ("name", "parameters"), [("yolov8n", 3_012_018), ("dysample", 3_024_370), ("lska", 2_692_818), ("adl", 2_504_882)]
)
def test_sizes_with_the_papers_six_classes(name, parameters):
    assert sum(parameter.numel() for parameter in build(read_architecture(name), 6).parameters()) == parameters


@pytest.mark.parametrize(
    ("name", "about_gflops"), [("yolov8n", 8.2), ("dysample", 8.22), ("lska", 7.61), ("adl", 7.22)]
)
def test_costs_with_the_papers_six_classes(name, about_gflops):
    network = build(architecture := read_architecture(name), 6)
    assert gflops(exported(network, architecture, list("abcdef"))) == pytest.approx(about_gflops, abs=0.03)


def test_a_network_that_samples_between_pixels_computes_in_full_precision():
    assert OpenVinoNetwork(read_model("adl")).precision == "f32"


def test_the_grids_hold_the_boxes_that_ultralytics_decodes():
    network, rgb = (
        build(read_architecture("yolov8n"), 2).eval(),
        as_input(torch.from_numpy(picture(0).rgb[None, :96, :160])),
    )
    with torch.no_grad():
        for branch in network.model[-1].cv2:
            branch[-1].bias.normal_()
        found, _ = read_grids([grid.numpy() for grid in network(rgb)], 96, 1e-9)
        centre, size, scores = network.model[-1](network.features(rgb))[0][0].T.split(2, dim=1)
    np.testing.assert_allclose(found.xyxy_px, torch.cat([centre - size / 2, centre + size / 2], dim=1), atol=1e-2)
    np.testing.assert_allclose(found.score, scores.amax(1), rtol=1e-4)


@pytest.mark.parametrize("name", ["adl+snake+biformer", "efficientvit+dcnv3+ema", "repvit+simam", "scout"])
def test_no_layer_makes_its_tensors_on_the_cpu(name):
    network = build(read_architecture(name), 2).to("meta")  # as strict about mixing devices as a GPU
    assert all(grid.is_meta for grid in network(torch.zeros(2, 3, 64, 96, device="meta")))


def test_names_and_files_describe_the_same_networks(tmp_path):
    assert read_architecture("yolov8n+akconv+dysample+lska") == read_architecture("ADL")
    assert read_architecture("efficientvit+snake+simam") == read_architecture("eds")
    (file := tmp_path / "mine.toml").write_text('downsample = "akconv"\nakconv_taps = 5\nakconv_layers = [3, 16]')
    layers = build(read_architecture(file), 1).model
    assert [(number, layer.taps) for number, layer in enumerate(layers) if hasattr(layer, "taps")] == [(3, 5), (16, 5)]


@pytest.mark.parametrize(
    ("arch", "message"),
    [
        ("resnet", "unknown.*adl"),
        ("eds+dcnv3", "both snake and dcnv3"),
        ("yolov5n+simam", "only YOLOv8"),
        ("scout+ema", "only YOLOv8"),
        ("lska_kernel = 9", "one of"),
        ('attention = "cbam"', "one of none, simam"),
        ("atention = 1", "not among its settings"),
        ("snake_taps = 3.5", "must be like 3"),
        ("base = ", "cannot be read as TOML"),
    ],
)
def test_impossible_descriptions_are_refused(arch, message, tmp_path):
    (file := tmp_path / "mine.toml").write_text(arch)
    with pytest.raises(SettingError, match=message):
        read_architecture(file if "=" in arch else arch)
