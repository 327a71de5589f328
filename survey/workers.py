"""Where frames are looked at."""

from collections.abc import Sequence
from pathlib import Path

from weedscout.cores import usable_cores
from weedscout.models.detector import Detector
from weedscout.models.devices import load_on
from weedscout.stream.recording import Recording
from weedscout.survey.looking import Answer, Request, look_at


class Workers:
    """This machine's cores. A server puts its replicas in their place."""

    def __init__(self, at_once: int | None = None) -> None:
        self.at_once = at_once or usable_cores()  # decoding jobs

    def detector(self, model: str | Path, device: str = "auto") -> Detector:
        return load_on(device, model)

    def look_at(self, recording: Recording, requests: Sequence[Request], detector: Detector) -> list[Answer]:
        return look_at(recording, requests, detector)
