"""The detector replica. It imports neither Ray nor the video and GIS libraries, so it runs on a bare GPU machine."""

import asyncio
from dataclasses import fields
from typing import Any

import numpy as np

from weedscout.models.detections import Detections
from weedscout.models.detector import Detector
from weedscout.models.devices import load_on
from weedscout.models.searching import batched
from weedscout.ray_app.batching import Batcher


class DetectorReplica:
    def __init__(self, device: str, model: str, threads: int, batch_px: float) -> None:
        """`model` is loaded now, and any other when it is first asked for."""
        self._device, self._batcher = device, Batcher(threads, batch_px)
        self._loaded = {model: load_on(device, model)}

    async def describe(self, model: str) -> dict[str, Any]:
        """All of a Detector but its network."""
        detector = await self._detector(model)
        return {part.name: getattr(detector, part.name) for part in fields(detector) if part.name != "network"}

    async def find(
        self, model: str, is_live: bool, tiles: np.ndarray, min_score: float
    ) -> tuple[Detections, np.ndarray]:
        network = (await self._detector(model)).network
        if self._device == "cuda":  # a card takes a frame's tiles at once
            return await asyncio.wrap_future(self._batcher.submit(network, tiles, min_score, is_live))
        # Tile by tile, so that they fill every thread, and live ones can come between them.
        waiting = [self._batcher.submit(network, tile[None], min_score, is_live) for tile in tiles]
        return batched([found for found, _ in await asyncio.gather(*map(asyncio.wrap_future, waiting))])

    async def _detector(self, model: str) -> Detector:
        if model not in self._loaded:
            self._loaded.setdefault(model, await asyncio.to_thread(load_on, self._device, model))
        return self._loaded[model]
