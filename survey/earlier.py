"""Recordings that a run already holds, so that another battery can join it after its card has been reused."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, astuple, fields
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from weedscout.geo.camera import Camera
from weedscout.stream.picture import Picture
from weedscout.stream.recording import Recording
from weedscout.stream.telemetry.track import Track
from weedscout.survey.journal import Journal
from weedscout.survey.settings import Settings

HEAD_BYTES = 1 << 16
_PLAIN = (
    "kind",
    "knows_lens",
    "position_step_m",
    "fix_interval_s",
    "lag_sd_s",
    "has_rtk_fix",
    "dropped_fixes",
    "losses",
    "cautions",
)
_SHAPING = {
    "boundary": "--boundary",
    "exclude": "--exclude",
    "setback_m": "--setback",
    "rate_l_ha": "--rate",
    "control": "--control",
    "dem": "--dem",
    "weed_size_cm": "--weed-size",
}
KEEPING_SPRAY_OFF = "boundary", "exclude", "setback_m"


class _NoFrames:
    def __init__(self, count: int) -> None:
        self.packets_needed, self.packets_decoded = np.ones(count, int), 0

    def jobs(self, indices: Sequence[int]) -> list[list[int]]:
        return [list(indices)] if indices else []

    def read(self, indices: Sequence[int]) -> Iterator[Picture]:
        return iter(())


def dropped_options(facts: dict[str, Any], settings: Settings, names: Iterable[str] = _SHAPING) -> str:
    """Those that shaped the run before, and are not given now."""
    before = facts.get("live_settings") or facts.get("settings", {})  # the first is that of a feed that never ended
    return ", ".join(_SHAPING[name] for name in names if before.get(name) and getattr(settings, name) is None)


def describe(recording: Recording) -> dict[str, Any]:
    return {name: getattr(recording, name) for name in _PLAIN} | {
        "files": [(file if recording.is_live else file.resolve()).as_posix() for file in recording.files],
        "telemetry_file": recording.telemetry_file and str(recording.telemetry_file.resolve()),
        "camera": asdict(recording.camera),
        "start": recording.start and recording.start.isoformat(),
    }


def to_store(recordings: dict[str, Recording], journal: Journal) -> dict[str, tuple[dict[str, Any], np.ndarray]]:
    stored = journal.recordings()
    return {
        digest: stored[digest]
        if recording.stored_as
        else (describe(recording) | {"heads": _heads(recording)}, np.array(astuple(recording.track)))
        for digest, recording in recordings.items()
        if not recording.is_live  # the journal has those in its own way
    }


def earlier_recordings(journal: Journal, given: Sequence[Recording]) -> list[Recording]:
    """Those that are not given again. They offer the frames that were looked at, and no others."""
    rows = journal.recordings()
    stored = [
        Recording(
            files=[Path(file) for file in about["files"]],
            telemetry_file=about["telemetry_file"] and Path(about["telemetry_file"]),
            camera=Camera.from_json(about["camera"]),
            start=about["start"] and datetime.fromisoformat(about["start"]),
            frames=_NoFrames(track.shape[1]),
            track=Track(**{column.name: values for column, values in zip(fields(Track), track, strict=True)}),
            readable=np.zeros(track.shape[1], bool),
            stored_as=digest,
            **{name: about[name] for name in _PLAIN},
        )
        for digest, (about, track) in rows.items()
    ]
    heads = [about["heads"] for about, _ in rows.values()]
    given_heads = {head for recording in given for head in _heads(recording)} if stored else set()
    return [
        old
        for old, old_heads in zip(stored, heads, strict=True)
        if not given_heads.issuperset(old_heads) and not any(_is_edited_copy(old, new) for new in given)
    ]


def _heads(recording: Recording) -> list[str]:
    """Each file's name and how it begins. Cameras number a fresh card anew, and a cut copy may be made again."""
    heads = []
    for path in recording.files:
        with path.open("rb") as file:
            heads.append(f"{path.name.casefold()} {zlib.crc32(file.read(HEAD_BYTES))}")
    return heads


def _is_edited_copy(old: Recording, new: Recording) -> bool:
    if [file.name.casefold() for file in old.files] != [file.name.casefold() for file in new.files] or not old.start:
        return False
    old_place, new_place = (recording.track.lon_lat_deg[recording.track.has_fix][0] for recording in (old, new))
    return old.start == new.start and bool(np.abs(old_place - new_place).max() < 1e-3)
