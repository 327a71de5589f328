"""The Serve deployments. Each wraps a stage that `weedscout map` or `weedscout live` runs in a single process."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from weedscout.errors import ModelError
from weedscout.ray_app.config import Config, Stage
from weedscout.ray_app.heartbeat import Heartbeat, Instructions, Report
from weedscout.ray_app.privacy import keep_replica_on_its_node_address
from weedscout.ray_app.remote import RemoteWorkers, call_once
from weedscout.ray_app.runner import Runner
from weedscout.stream.recording import Recording
from weedscout.survey.analysis.frame import AnalysedFrame, FrameRequest, analyse_frames
from weedscout.survey.detect import DetectedPlant, detect
from weedscout.survey.live.session import live
from weedscout.survey.mapping import survey
from weedscout.web.api.routes import build_api
from weedscout.web.jobs import POSTED, Task

EXCHANGE_DEADLINE_S = 10
LOWEST_PRIORITY = 19


class _Replica:
    """Runs work on its own threads, so that Serve's event loop stays free for health checks."""

    def __init__(self, stage: Stage, low_priority: bool = False) -> None:
        keep_replica_on_its_node_address()
        self._threads = ThreadPoolExecutor(stage.at_once, initializer=_lower_priority if low_priority else None)

    async def _on_thread(self, work: Callable[[], Any]) -> Any:
        return await asyncio.wrap_future(self._threads.submit(work))


class Decoders(_Replica):
    """Decodes a few frames of a recording, finds their features, tiles them, and merges the tiles' plants."""

    def __init__(self, config: Config, detectors: DeploymentHandle) -> None:
        super().__init__(config.decoders, low_priority=True)
        self._detector = cache(RemoteWorkers(detectors).detector)

    async def analyse_frames(
        self, recording: Recording, requests: Sequence[FrameRequest], model: str, digest: str
    ) -> tuple[list[AnalysedFrame], int]:
        """Returns the analysed frames, and the number of packets that were decoded."""

        def work() -> tuple[list[AnalysedFrame], int]:
            if (detector := self._detector(model)).digest != digest:
                raise ModelError(f"{Path(model).name}: has changed while the server was running. Restart the server.")
            before = recording.frames.packets_decoded
            return analyse_frames(recording, requests, detector), recording.frames.packets_decoded - before

        return await self._on_thread(work)

    async def detect(
        self, image: Path, model: str, min_score: float | None, gsd_m: float | None
    ) -> list[DetectedPlant]:
        def work() -> list[DetectedPlant]:
            found = detect(image, model=self._detector(model), min_score=min_score, gsd_m=gsd_m)
            return [
                DetectedPlant(
                    label=plant["label"],
                    species=plant["species"],
                    score=plant["score"],
                    doubtful=plant["doubtful"],
                    xyxy=plant["xyxy"],
                )
                for plant in found
            ]

        return await self._on_thread(work)


class Mappers(_Replica):
    """Maps a recorded flight: selects its frames, aligns and georeferences them, and writes its maps."""

    def __init__(self, config: Config, detectors: DeploymentHandle, decoders: DeploymentHandle) -> None:
        super().__init__(config.mappers, low_priority=True)
        self._workers = partial(
            RemoteWorkers, detectors, decoders, config.decoders.max_replicas * config.decoders.at_once
        )
        self._heartbeat = _heartbeat_factory()

    async def run(self, job_id: str, attempt: str, task: Task, out: Path) -> None:
        def work() -> None:
            with self._heartbeat(job_id, attempt) as heartbeat:
                inputs = list(map(Path, task.inputs))
                survey(inputs, out, task.options, heartbeat.progress, workers=self._workers(), part=task.part)

        await self._on_thread(work)


class Feeds(_Replica):
    """Maps a live feed within one long request, so that the feed has one owner and counts for autoscaling."""

    def __init__(self, config: Config, detectors: DeploymentHandle) -> None:
        super().__init__(config.feeds)
        self._workers = partial(RemoteWorkers, detectors, is_live=True)
        self._heartbeat = _heartbeat_factory()

    async def run(self, job_id: str, attempt: str, task: Task, out: Path) -> None:
        def work() -> None:
            with self._heartbeat(job_id, attempt) as heartbeat:
                live(
                    task.url,
                    out,
                    telemetry=heartbeat.fixes if task.telemetry == POSTED else task.telemetry,
                    listen=task.listen,
                    idle_s=task.idle_s,
                    stop=heartbeat.stop,
                    on_update=heartbeat.update,
                    workers=self._workers(),
                    **task.options,
                )

        await self._on_thread(work)


@serve.ingress()
class Api:
    """Serves the HTTP routes and holds the job runner."""

    def __init__(self, config: Config, **handles: DeploymentHandle) -> None:
        keep_replica_on_its_node_address()
        self._config, self._runner = config, Runner(config, handles)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(self._runner, self._config)

    async def exchange(self, job_id: str, attempt: str, report: Report) -> Instructions:
        return self._runner.exchange(job_id, attempt, report)


def _heartbeat_factory() -> Callable[[str, str], Heartbeat]:
    # The API is built from these deployments, so they can look it up only after it has started.
    api = cache(partial(serve.get_deployment_handle, "Api", serve.get_replica_context().app_name))
    return lambda job_id, attempt: Heartbeat(
        partial(call_once, api().exchange, job_id, attempt, deadline_s=EXCHANGE_DEADLINE_S)
    )


def _lower_priority() -> None:
    """Lowers this thread's priority, so that live feeds on the same machine go first."""
    if hasattr(os, "setpriority"):
        os.setpriority(os.PRIO_PROCESS, 0, LOWEST_PRIORITY)
