"""The application on a Ray cluster of two nodes, deployed from its configuration; and the parts of its replicas."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import yaml

import weedscout
from testkit.servers import free_port, replicas, share_in_place, wait_for
from weedscout.models.runtime.green import find_green
from weedscout.ray_app.batching import Batcher
from weedscout.ray_app.config import Config

CONFIGS = files("weedscout.configs") / "serve"
TWO_NODES = """
import sys, time
from pathlib import Path
from weedscout.ray_app.privacy import private_home, stay_on_loopback
stay_on_loopback()
from ray.cluster_utils import Cluster
with private_home(Path(sys.argv[1])):
    cluster = Cluster()
    cluster.add_node(num_cpus=1, include_dashboard=True, dashboard_port=int(sys.argv[2]), object_store_memory=300 << 20)
    worker = cluster.add_node(num_cpus=1, object_store_memory=300 << 20)
print("raylet", worker.all_processes["raylet"][0].process.pid, flush=True)
time.sleep(600)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, dashboard, port = tmp_path_factory.mktemp("cluster"), free_port(), free_port()
    environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "between-the-nodes", "WEEDSCOUT_TOKEN": ""}
    environment |= {"RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [sys.executable, "-c", TWO_NODES, folder / "home", str(dashboard)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as nodes:
        try:
            raylet = next(int(line.split()[1]) for line in nodes.stdout if line.startswith("raylet"))
            config = yaml.safe_load((CONFIGS / "laptop.yaml").read_text())
            config["http_options"]["port"], config["applications"][0]["args"]["storage"] = port, str(folder / "jobs")
            config["applications"][0]["args"]["feeds"]["min_replicas"] = 1  # No feed comes here.
            (folder / "serve.yaml").write_text(json.dumps(config))
            deploy = ["deploy", folder / "serve.yaml", "--address", f"http://127.0.0.1:{dashboard}"]
            subprocess.run([Path(sys.executable).with_name("serve"), *deploy], env=environment, check=True)
            wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/healthz", timeout=10).is_success, 240)
            yield f"http://127.0.0.1:{port}", psutil.Process(raylet), folder / "jobs"
        finally:
            kill_with_children(psutil.Process(nodes.pid))


def kill_with_children(parent):
    for process in [*parent.children(recursive=True), parent][::-1]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)


def test_without_a_token_only_programs_on_this_machine_are_answered(cluster):
    url, *_ = cluster
    assert httpx.get(f"{url}/v1/jobs").is_success
    for headers in ({"Host": "rebound.example"}, {"Origin": "http://page.example"}, {"X-Forwarded-For": "10.1.1.1"}):
        assert httpx.get(f"{url}/v1/jobs", headers=headers).status_code == 403


def test_losing_a_node_changes_nothing(cluster, flight, run, tmp_path):
    url, worker, storage = cluster
    client = weedscout.Client(url)
    wait_for(lambda: replicas(worker.children(recursive=True), "Decoders"))
    job_id = client.submit(flight.card, tmp_path / "served", boundary=flight.boundary, gnss="rtk")
    wait_for(lambda: list(storage.glob(f"runs/{job_id}/frames/[!.]*")))  # The job's own count would come too late.
    kill_with_children(worker)
    assert client.job(job_id)["state"] == "running"
    assert share_in_place(client.fetch(job_id, tmp_path / "served"), run.folder) == 1


@pytest.mark.parametrize("name", ["laptop", "gpu-server", "kuberay"])
def test_each_configuration_is_valid(name):
    from ray.serve.schema import ServeDeploySchema

    *_, config = yaml.safe_load_all((CONFIGS / f"{name}.yaml").read_text())
    deployed = ServeDeploySchema(**yaml.safe_load(config["spec"]["serveConfigV2"]) if "spec" in config else config)
    settings = Config(**deployed.applications[0].args)
    assert settings.token_file or deployed.http_options.host == "127.0.0.1"
    assert (name == "laptop") == (settings.detectors.num_gpus == 0)


def test_waiting_tiles_are_batched_across_streams_and_live_ones_go_first():
    batches, is_busy, may_go_on = [], threading.Event(), threading.Event()

    def network(tiles, min_score):
        is_busy.set()
        may_go_on.wait()
        batches.append(tiles[:, 0, 0, 0].tolist())
        return find_green(tiles, min_score)

    def tile(number):
        rgb = np.full((1, 64, 64, 3), number, np.uint8)
        rgb[0, 10:20, 5 * number : 5 * number + 8] = 40, 160, 40
        return rgb

    batcher = Batcher(threads=1, batch_px=3 * 64 * 64)
    answers = [batcher.submit(network, tile(1), 0.5, is_live=False)]
    is_busy.wait()
    answers += [batcher.submit(network, tile(number), 0.5, is_live=number > 4) for number in range(2, 7)]
    may_go_on.set()
    for number, answer in enumerate(answers, 1):
        found, of_tile = answer.result(10)
        assert of_tile.tolist() == [0]
        assert (found.xyxy_px == find_green(tile(number), 0.5)[0].xyxy_px).all()
    assert batches == [[1], [5, 6, 2], [3, 4]]
