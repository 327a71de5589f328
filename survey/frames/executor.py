"""Analysing frames on every core, and writing each result into the journal as soon as it is finished."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from weedscout.files import atomic_write, file_digest
from weedscout.geo.alignment.features import Features
from weedscout.models.inference.detector import Detector
from weedscout.notices import Cause
from weedscout.stream.recording import Recording
from weedscout.survey.analysis.frame import AnalysedFrame, EncodedFrame, FrameRequest, FrameResult
from weedscout.survey.analysis.workers import Workers
from weedscout.survey.frames.flight import Flight
from weedscout.survey.frames.neighbours import Neighbours
from weedscout.survey.store.journal import Journal, for_model

SAME_SCALE = 1.25  # Detections are kept if the scale that they assumed is within this factor of the true one.
DIGEST_BYTES = 1 << 16
SHARE_SLACK = 0.01  # of a share's side, and well inside its margin

# Takes the number of frames finished, and the number asked for so far.
Progress = Callable[[int, int], None]


def digest(recording: Recording, detector: Detector) -> str:
    """Returns a recording's name in the journal, which changes when its files or the model do.

    Only samples of a video or photo are hashed, since reading whole videos would take longer than mapping them.
    """
    if recording.stored_as:
        return recording.stored_as
    digest = hashlib.sha256()
    for path in recording.files:
        if recording.kind == "mosaic":  # It is hashed in full, since an edit may change only a few of its tiles.
            digest.update(bytes.fromhex(file_digest(path)))
        with path.open("rb") as file:
            size = path.stat().st_size
            for offset in (0, size // 2, max(0, size - DIGEST_BYTES)):
                file.seek(offset)
                digest.update(f"{path.name} {size}".encode(errors="replace") + file.read(DIGEST_BYTES))
    return for_model(digest.hexdigest(), detector.digest)


def is_same_scale(gsd_m: np.ndarray | float, other_gsd_m: np.ndarray | float) -> np.ndarray:
    return np.abs(np.log(np.divide(gsd_m, other_gsd_m))) < np.log(SAME_SCALE)


@dataclass(eq=False)
class FrameExecutor:
    flight: Flight
    detector: Detector
    journal: Journal
    frames_folder: Path
    workers: Workers
    progress: Progress
    neighbours: Neighbours | None = None  # the other fields that are mapped from the same card
    digests: list[str] = field(init=False)
    asked: int = 0
    finished: int = 0

    def __post_init__(self) -> None:
        self.digests = [digest(recording, self.detector) for recording in self.flight.recordings]

    def recall(self) -> Iterator[tuple[int, FrameResult]]:
        """Yields each stored frame, with its result, of the recordings that were restored from the journal."""
        first = {
            recording.stored_as: int(self.flight.scene.first_frame(number))
            for number, recording in enumerate(self.flight.recordings)
        }
        for digest, index in sorted(self.journal.pictures()):
            if digest in first and (result := self.journal.frame_result(digest, index)):
                yield first[digest] + index, result

    def features(self, frame: int) -> Features:
        """Returns the features of a frame that has been analysed."""
        return stored_features(
            self.journal, self.digests[self.flight.scene.recording[frame]], int(self.flight.index[frame])
        )

    def analyse(self, frames: np.ndarray, search_xyxy_px: np.ndarray) -> Iterator[tuple[int, FrameResult]]:
        """Analyses the sorted `frames`, and yields each with its result. Results in the journal are reused."""
        if self.neighbours and len(frames):
            search_xyxy_px = self.neighbours.widened(self.flight, frames, search_xyxy_px)
        self.asked += len(frames)
        self.progress(self.finished, self.asked)
        for frame, result in self._results(frames, search_xyxy_px):
            self.finished += 1
            self.progress(self.finished, self.asked)
            yield frame, result

    def _results(self, frames: np.ndarray, search_xyxy_px: np.ndarray) -> Iterator[tuple[int, FrameResult]]:
        flight, workers, gsd_m = self.flight, self.workers, self.flight.scene.gsd_m(frames)
        running: deque[tuple[int, Future]] = deque()
        pool = ThreadPoolExecutor(workers.at_once)
        try:
            for number, recording in enumerate(flight.recordings):
                requests = {}
                for row in np.flatnonzero(flight.telemetry.recording[frames] == number):
                    request = FrameRequest(int(flight.index[frames[row]]), search_xyxy_px[row], float(gsd_m[row]))
                    if recording.readable[request.index]:
                        earlier = self.journal.reuse(self.digests[number], request.index, partial(_satisfies, request))
                    else:
                        earlier = self.journal.frame_result(self.digests[number], request.index)
                    if earlier:
                        yield int(frames[row]), earlier
                    else:
                        requests[request.index] = request
                for analysed in self._from_neighbours(number, list(requests.values())):
                    del requests[analysed[0].request.index]
                    yield from self._store(number, [analysed])
                # The longest jobs go first, so that no core is left to finish one alone.
                jobs, cost = recording.frames.jobs(list(requests)), recording.frames.packets_needed
                for job in sorted(jobs, key=lambda job: -cost[job[-1]]):
                    wanted = [requests[index] for index in job]
                    running.append((number, pool.submit(workers.analyse_frames, recording, wanted, self.detector)))
                    if len(running) > 4 * workers.at_once:  # The decoders must not outrun a slow disk.
                        yield from self._store_when_done(*running.popleft())
            while running:
                yield from self._store_when_done(*running.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def _from_neighbours(self, number: int, requests: list[FrameRequest]) -> Iterable[AnalysedFrame]:
        return self.neighbours.analysed(self.digests[number], requests, _satisfies) if self.neighbours else ()

    def _store_when_done(self, number: int, job: "Future[list[AnalysedFrame]]") -> Iterator[tuple[int, FrameResult]]:
        return self._store(number, job.result())

    def _store(self, number: int, analysed: list[AnalysedFrame]) -> Iterator[tuple[int, FrameResult]]:
        for result, encoded in analysed:
            earlier = self.journal.frame_result(self.digests[number], result.request.index) if result.fault else None
            if not earlier or earlier.fault:  # A second analysis that fails must not replace a good first one.
                keep(self.journal, self.frames_folder, self.digests[number], result, encoded)
            yield int(self.flight.scene.first_frame(number)) + result.request.index, result


def keep(journal: Journal, frames_folder: Path, digest: str, result: FrameResult, encoded: EncodedFrame | None) -> None:
    """Stores a frame's result in the journal, and its picture, if it has one, in `frames_folder`."""
    journal.add(
        digest, result, write_picture(frames_folder, digest, result.request.index, encoded) if encoded else None
    )


def stored_features(journal: Journal, digest: str, index: int) -> Features:
    result = journal.frame_result(digest, index)
    assert result is not None
    return result.features


def write_picture(frames_folder: Path, digest: str, index: int, encoded: EncodedFrame) -> str:
    with atomic_write(frames_folder / (name := picture_name(digest, index, encoded.suffix))) as scratch:
        scratch.write_bytes(encoded.content)
    return name


def picture_name(digest: str, index: int, suffix: str) -> str:
    return f"{digest[:8]}_{index:06}{suffix}"


def drop_unlisted_pictures(journal: Journal, frames_folder: Path) -> None:
    """Deletes the pictures that the journal does not list: those of replaced recordings, or of a killed process."""
    listed = set(journal.pictures().values())
    for path in frames_folder.glob("*"):
        if path.name not in listed and re.fullmatch(r"[0-9a-f]{8}_\d{6,}\.(mp4|jpg)", path.name):
            path.unlink()


def _satisfies(request: FrameRequest, earlier: FrameResult) -> bool:
    """Says whether an earlier result covers the requested area, at nearly the requested scale."""
    had, wanted = earlier.request.search_xyxy_px, request.search_xyxy_px
    # Shares shift a little with the poses, as when a boundary is mended. A frame that is wanted whole has no slack.
    slack_px = SHARE_SLACK * (wanted[2:] - wanted[:2]) * wanted[:2].any()
    covers = (had[:2] <= wanted[:2] + slack_px).all() and (had[2:] >= wanted[2:] - slack_px).all()
    # A damaged frame is tried again, since it may have been read from a failing card.
    return earlier.fault is not Cause.DAMAGED and bool(covers and is_same_scale(earlier.request.gsd_m, request.gsd_m))
