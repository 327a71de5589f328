"""Real servers on loopback, for the benchmarks and the tests."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import geopandas as gpd
import httpx
import numpy as np
import psutil
import shapely
from playwright.sync_api import Browser, sync_playwright
from scipy.spatial import KDTree

import weedscout
from weedscout.stream.recording import Recording
from weedscout.stream.telemetry.track import Track

TOOLS = Path(__file__).resolve().parents[1] / ".tools" / "bin"  # where .ci/run puts them
os.environ["PATH"] += os.pathsep + str(TOOLS)
WEEDSCOUT = [sys.executable, "-m", "weedscout"]
# Chromium heeds only the last such list, so this one takes the place of Playwright's.
UNWANTED_FEATURES = [
    *("AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"),  # they call hosts
    *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PreconnectToSearch"),
    *(
        "AvoidUnnecessaryBeforeUnloadCheckSync",
        "DestroyProfileOnBrowserClose",
        "PaintHolding",
    ),  # they hinder Playwright
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),  # a second for each window
]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition: Callable[[], Any], seconds: float = 60) -> Any:
    deadline_s = time.monotonic() + seconds
    while time.monotonic() < deadline_s:
        with suppress(OSError, httpx.TransportError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise TimeoutError(f"{condition} did not come true in {seconds} s")


class MediaServer:
    """MediaMTX. Readers of paths that begin with `private` need a password."""

    def __init__(self, folder: Path) -> None:
        self.ports = {scheme: free_port() for scheme in ("rtsp", "rtmp", "srt")}
        addresses = "\n".join(f"{scheme}Address: 127.0.0.1:{port}" for scheme, port in self.ports.items())
        self._settings = folder / "mediamtx.yml"
        self._settings.write_text(f"""{addresses}
logLevel: error
rtspTransports: [tcp]
hls: no
webrtc: no
writeQueueSize: 8192
authInternalUsers:
  - {{user: any, permissions: [{{action: publish}}, {{action: read, path: "~^live/"}}]}}
  - {{user: pilot, pass: hunter2hunter2, permissions: [{{action: read}}]}}
paths:
  all_others:
""")
        self.start()

    def url(self, scheme: str, name: str, action: str = "read") -> str:
        path = f"?streamid={action}:live/{name}" if scheme == "srt" else f"/live/{name}"
        return f"{scheme}://127.0.0.1:{self.ports[scheme]}{path}"

    def start(self) -> None:
        self._process = subprocess.Popen(["mediamtx", self._settings], stdout=subprocess.DEVNULL)
        wait_for(lambda: socket.create_connection(("127.0.0.1", self.ports["rtmp"])).close() is None)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


@contextmanager
def chromium() -> Iterator[Browser]:
    """One that calls nobody by itself."""
    quiet = "gpu", "quic", "background-networking", "component-update", "sync"
    with sync_playwright() as playwright:
        options = ["--no-first-run", *(f"--disable-{feature}" for feature in quiet)]
        options.append(f"--disable-features={','.join(UNWANTED_FEATURES)}")
        with playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options) as browser:
            yield browser


class Server:
    """`weedscout serve`."""

    def __init__(self, storage: Path, *options: object, token: str = "") -> None:
        self.storage, self.token, self._port = storage, token, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._command = list(map(str, [*WEEDSCOUT, "serve", "--port", self._port, "--storage", storage, *options]))
        self.start()

    def start(self) -> None:
        environment = os.environ | {"WEEDSCOUT_TOKEN": self.token}
        self.process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True, env=environment)
        assert self.process.stdout.readline().startswith("Serving at")
        self.client = weedscout.Client(self.url, self.token)

    def family(self) -> list[psutil.Process]:
        return [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]

    def replicas(self, deployment: str) -> list[psutil.Process]:
        return replicas(self.family(), deployment)

    def kill(self) -> None:
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.communicate()

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate(timeout=60)


def replicas(processes: list[psutil.Process], deployment: str) -> list[psutil.Process]:
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (f"ServeReplica:weedscout:{deployment}" in " ".join(process.cmdline()))
    return found


def share_in_place(run: Path, other: Path) -> float:
    """Of the larger run's plants, those that the other has within 2 cm."""
    layers = [gpd.read_file(folder / "plants.gpkg") for folder in (run, other)]
    few, many = sorted(
        (shapely.get_coordinates(g.to_crs(layers[0].estimate_utm_crs()).geometry) for g in layers), key=len
    )
    return float(np.mean(KDTree(few).query(many)[0] < 0.02))


def poster(client: weedscout.Client, job_id: str) -> Callable[[Track, Recording], None]:
    """What a bridge from DJI's Cloud API does with each fix. That API gives no field of view."""

    def post(fix: Track, recording: Recording) -> None:
        names = {"lat": "lat_deg", "lon": "lon_deg"} | {n: n for n in ("time_s", "height_m", "yaw_deg", "pitch_deg")}
        values = {name: float(getattr(fix, column)[0]) for name, column in names.items()}
        client.post_fixes(job_id, [{name: value for name, value in values.items() if value == value}])

    return post
