"""The GPU runtime. Its tensor code runs on the CPU too; the `cuda` cases need a card."""

import asyncio
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from helpers import assert_mapped_well
from scipy.spatial import KDTree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from weedscout.cli.main import main
from weedscout.models.architectures.export import architecture_of, load_network
from weedscout.models.architectures.folding import folded
from weedscout.models.inference import cuda
from weedscout.models.inference.detector import Detector, resized
from weedscout.models.inference.devices import load_in_torch, load_on
from weedscout.models.loading import read_model
from weedscout.ray_app.detecting import DetectorReplica, detector_through
from weedscout.stream.decoder import Video, as_yuv, to_rgb

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_card)])
each_model = pytest.mark.parametrize("model", ["default", "adl", "eds"])


@pytest.fixture(scope="module")
def pictures(flight):
    return [next(Video(flight.card / "DJI_0001.MP4").read([index])) for index in (20, 30, 40)]


def assert_same_plants(found, expected):
    assert len(expected) > 5 and len(found) == pytest.approx(len(expected), abs=2)
    apart_px, row = KDTree(found.xyxy_px).query(expected.xyxy_px)
    assert np.mean((apart_px < 4) & (found.class_id[row] == expected.class_id)) > 0.88


@on_each_device
@each_model
def test_it_finds_what_the_cpu_does(device, model, pictures):
    ours, usual = load_in_torch(device, read_model(model)), Detector.load(model)
    assert ours.digest == usual.digest
    assert_same_plants(ours.detect(pictures[0].rgb, yuv=pictures[0].yuv), usual.detect(pictures[0].rgb))


@on_each_device
def test_other_scales_windows_and_tiny_images_from_several_threads(device, pictures):
    ours, usual = load_in_torch(device, read_model("default")), Detector.load("default")
    cases = [(one.rgb, gsd_m) for one in pictures for gsd_m in (0.0017, 0.0036, None, None, None)]
    cases += [(pictures[0].rgb, None, np.array([300, 100, 1100, 700])), (pictures[1].rgb[:500, :700], None)]
    with ThreadPoolExecutor(2) as pool:
        for case, found in zip(cases, pool.map(lambda case: ours.detect(*case), cases), strict=True):
            assert_same_plants(found, usual.detect(*case))
    assert not len(ours.detect(np.full((20, 20, 3), 120, np.uint8)))


@on_each_device
def test_half_precision_changes_little(device, pictures):
    model = read_model("default")
    layers = folded(load_network(model, architecture_of(model)), torch.device(device), torch.float16)
    rgb = pictures[0].rgb[:384, :640]
    assert_same_plants(
        cuda.torch_detector(layers, model.card, torch.float16).detect(rgb), Detector.load(model).detect(rgb)
    )


@pytest.mark.parametrize(
    ("height", "colorspace", "color_range"), [(720, 2, 1), (64, 2, 1), (64, 1, 1), (64, 6, 2), (64, 1, 2)]
)
def test_colours_are_ffmpegs(height, colorspace, color_range):
    frame = av.VideoFrame.from_ndarray(
        np.random.default_rng(0).integers(40, 200, (height * 3 // 2, 96), np.uint8), "yuv420p"
    )
    frame.colorspace, frame.color_range = colorspace, color_range
    yuv = as_yuv(frame)
    rgb = cuda._to_rgb([torch.tensor(plane) for plane in yuv.planes], yuv.to_rgb.tolist())
    assert np.abs(rgb.numpy().astype(int) - to_rgb(frame)).max() <= 3


class _OnTheCardAlone(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), operation
        return operation(*arguments, **options or {})


@each_model
def test_a_network_can_be_captured_as_a_cuda_graph(model):
    """That forbids reading a value back, and copying from the host. A meta tensor has no value to read."""
    model = read_model(model)
    layers = folded(load_network(model, architecture_of(model)), torch.device("meta"), torch.float32)
    network, tiles = (
        cuda.TensorNetwork(layers, model.card.class_is_weed, torch.float32),
        torch.empty(2, 256, 320, 3, device="meta"),
    )
    network.grids(tiles)
    with _OnTheCardAlone():
        assert network.grids(tiles)[0].shape == ((2, 23, 64, 80) if model.card.describes_plants else (2, 6, 32, 40))


@on_each_device
def test_a_replica_on_tensors_is_sent_whole_frames(device, pictures, monkeypatch):
    monkeypatch.setattr(
        "weedscout.ray_app.detecting.load_on", lambda device, model: load_in_torch(device, read_model(model))
    )
    monkeypatch.setattr(cuda, "BATCH_PX", 1)  # so that its tiles come in several batches
    replica, called = DetectorReplica(device, "default", 2, 1 << 20), []

    def call(method, *given):
        called.append(method)
        return asyncio.run(getattr(replica, method)(*pickle.loads(pickle.dumps(given))))

    found = detector_through(call, "default", False).detect(pictures[0].rgb, yuv=pictures[0].yuv)
    assert_same_plants(found, Detector.load("default").detect(pictures[0].rgb))
    assert called == ["describe", "find_in_frame"]


@pytest.mark.parametrize("scale", [0.3, 0.5, 0.55, 0.8, 1.7])
def test_frames_are_resized_as_on_the_cpu(scale, pictures):
    expected = resized(pictures[0].rgb, scale)
    assert (
        np.abs(cuda._resized(torch.tensor(pictures[0].rgb), expected.shape[1::-1]).numpy() - expected.astype(int)).max()
        <= 1
    )


@needs_card
def test_the_cards_memory_levels_off_however_many_threads_come_and_go(pictures):
    detector, reserved = load_in_torch("cuda", read_model("default")), []
    for _ in range(4):
        with ThreadPoolExecutor(40) as pool:
            assert len({len(found) for found in pool.map(detector.detect, [pictures[0].rgb] * 120)}) == 1
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[1]


def test_runtime_replica_and_benchmark_need_no_ray_video_or_gis_library():
    absent = "ray", "av", "geopandas", "pandas", "pyogrio", "pyproj", "rasterio", "shapely", "fastapi"
    script = f"import sys, runpy; sys.modules.update(dict.fromkeys({absent})); runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    benchmark = Path(__file__).parents[2] / "benchmarks/gpu.py"
    options = "--device", "cpu", "--size", "640", "384", "--frames", "2", "--models", "default"
    result = subprocess.run(
        [sys.executable, "-c", script, benchmark, *options], capture_output=True, text=True, timeout=200
    )
    assert result.stdout.count("| default") == 3, result.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA GPU")
def test_without_a_card_auto_says_why_and_cuda_is_an_error(flight, run, tmp_path, monkeypatch, capsys):
    assert main(["map", str(flight.card), "--device", "cuda", "--out", str(tmp_path / "run")]) == 2
    assert "torch finds no CUDA GPU" in capsys.readouterr().err and not (tmp_path / "run").exists()
    assert run.summary["device"].startswith("the CPU, since ")

    # A card whose results are wrong, as the CPU's tensors play it.
    monkeypatch.setattr("weedscout.models.inference.devices._obstacle", lambda model, needs_tool: "")
    monkeypatch.setattr(
        "weedscout.models.inference.devices.load_in_torch", lambda device, model: load_in_torch("cpu", model)
    )
    assert load_on("auto", "default").device == "the CPU, in torch"
    monkeypatch.setattr("weedscout.models.inference.cuda._candidates", lambda *given: torch.zeros(0, 7))
    monkeypatch.setattr("weedscout.models.inference.cuda.is_wanted", lambda cover, centre, score: cover > 1e9)
    assert all("failed its trial" in load_on("auto", model).device for model in ("scout", "default"))


def test_with_a_card_and_someone_elses_torch_auto_takes_the_cpu(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program: program)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "weedscout.models.architectures.export")
    assert load_on("auto", "default").device == "the CPU, since the gpu extra is not installed"


@needs_card
def test_a_flight_maps_on_the_card(flight, map_it):
    assert_mapped_well(run := map_it(flight, device="cuda"), flight)
    assert run.summary["device"] == torch.cuda.get_device_name()
