"""The detector replica. It imports neither Ray nor the video and GIS libraries, so it runs on a bare GPU machine."""

import asyncio
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from weedscout.models.detections import Detections
from weedscout.models.inference.detector import Detector
from weedscout.models.inference.devices import load_on
from weedscout.models.runtime.sliced_inference import FrameNetwork, batched
from weedscout.ray_app.batching import Batcher
from weedscout.ray_app.privacy import keep_replica_on_its_node_address

CALL_PX = 10 << 20  # A call costs several milliseconds, so one call carries all of a 4K frame's tiles.


def detector_through(call: Callable[..., Any], model: str, is_live: bool) -> Detector:
    """Returns a detector whose network runs in a replica.

    `call` takes the name of one of the replica's methods, followed by its arguments.
    """
    metadata, network = call("describe", model), partial(call, "find", model, is_live)
    if metadata.pop("takes_frames"):
        vars(network)["in_frame"] = partial(call, "find_in_frame", model)
    return Detector(network=network, **metadata | {"batch_px": CALL_PX})


class DetectorReplica:
    def __init__(self, device: str, model: str, threads: int, batch_px: float) -> None:
        """Loads `model` now. Any other model is loaded when it is first asked for."""
        self._device, self._batcher = device, Batcher(threads, batch_px)
        self._loaded = {model: load_on(device, model)}

    async def describe(self, model: str) -> dict[str, object]:
        """Returns the detector's fields except its network, and whether the network takes whole frames."""
        detector = await self._detector(model)
        metadata = {part.name: getattr(detector, part.name) for part in fields(detector) if part.name != "network"}
        return metadata | {"takes_frames": isinstance(detector.network, FrameNetwork)}

    async def find(
        self, model: str, is_live: bool, tiles: np.ndarray, min_score: float
    ) -> tuple[Detections, np.ndarray]:
        network = (await self._detector(model)).network
        # Tiles are submitted one by one, so that they use every thread and live tiles can overtake them.
        waiting = [self._batcher.submit(network, tile[None], min_score, is_live) for tile in tiles]
        return batched([found for found, _ in await asyncio.gather(*map(asyncio.wrap_future, waiting))])

    async def find_in_frame(self, model: str, *frame_and_tiles: Any) -> tuple[Detections, np.ndarray]:
        """Runs the network on a whole frame, bypassing the queue.

        One frame fills a GPU by itself, and is finished so quickly that live feeds need no priority.
        """
        network = (await self._detector(model)).network
        assert isinstance(network, FrameNetwork)
        return await asyncio.to_thread(network.in_frame, *frame_and_tiles)

    async def _detector(self, model: str) -> Detector:
        if model not in self._loaded:
            self._loaded.setdefault(model, await asyncio.to_thread(load_on, self._device, model))
        return self._loaded[model]


class Detectors(DetectorReplica):
    """The deployment. It takes plain values, since the application's `Config` would import every other stage."""

    def __init__(self, device: str, model: str, threads: int, batch_px: float) -> None:
        keep_replica_on_its_node_address()
        super().__init__(device, model, threads, batch_px)
