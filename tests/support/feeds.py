"""Mapping live feeds, each in a process of its own, so that several can fly at once."""

import json
import os
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from commands import cli

import weedscout
from testkit.servers import free_port, wait_for
from weedscout.stream.live import connection
from weedscout.survey.analysis.workers import Workers
from weedscout.survey.live import pacing, session

PATIENCE_S = 300


@dataclass
class Flown:
    out: Path
    statuses: list = field(default_factory=list)
    cells: list = field(default_factory=list)  # at each update: how many density.geojson holds
    run: object = None
    printed: str = ""
    crashed_s: float = 0


class SlowWorkers(Workers):
    def detector(self, model, device):
        real = super().detector(model, device)
        return replace(real, network=lambda tiles, min_score: (time.sleep(2.5), real.network(tiles, min_score))[1])


def fly_live(flight, out, url, to, *, cards=None, mavlink=True, replay=(), during=None, may_lag=False, **options):
    """Replays a flight to `to`, and maps it from `url`. `during` is called beside the replay.

    A feed that is about something else than keeping up `may_lag`: on a busy machine it is then late, and drops nothing.
    """
    port, landed = free_port(), out.with_name(f"{out.name}.landed")
    options = {"boundary": flight.boundary, "gnss": "rtk", "rate_l_ha": 200} | options
    options["telemetry"] = f"udp://127.0.0.1:{port}" if mavlink else None
    with ProcessPoolExecutor(1) as process, ThreadPoolExecutor(1) as thread:
        live = process.submit(_map_until, landed, url, out, may_lag, options)
        try:
            wait_for(lambda: (out / "live.json").exists() or live.done(), 120)
            meddling = thread.submit(during or (lambda: None))
            replayed = cli("replay", *cards or [flight.card], "--to", to, "--mavlink", f"127.0.0.1:{port}", *replay)
            assert replayed.returncode == 0, replayed.stderr
            meddling.result()
            time.sleep(1)
        finally:
            landed.touch()
        return live.result()


def frames_looked_at(out):
    return json.loads((out / "live.json").read_text())["frames"]["looked_at"]


def _map_until(landed, url, out, may_lag, options):
    warnings.simplefilter("error", RuntimeWarning)  # as in pytest's own process
    if may_lag:
        pacing.MAX_BEHIND_S = pacing.MAX_UNSAVED_S = connection.MAX_BUFFER_S = session.MAX_DRAIN_S = PATIENCE_S
        if hasattr(os, "nice"):
            os.nice(3)  # The feeds that must keep up go first.
    flown, stop = Flown(out), threading.Event()

    def on_update(status, cells):
        flown.statuses.append(status)
        if cells:
            flown.cells.append(len(json.loads((out / "density.geojson").read_text())["features"]))
        if landed.exists():
            stop.set()

    flown.run = weedscout.live(url, out, stop=stop, on_update=on_update, **options)
    return flown
