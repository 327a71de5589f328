"""A run's files, as callers may fetch them."""

import io
import mimetypes
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fastapi.responses import StreamingResponse

from weedscout.files import SCRATCH_FOLDER, changed_at_ns
from weedscout.survey.folder import REPAIRED, SUMMARY
from weedscout.web.jobs import ConflictError, NotFoundError

PIECE_BYTES = 4 << 20
MAX_SWAP_S = 2


def list_results(run: Path) -> list[str]:
    paths = (path.relative_to(run) for path in sorted(run.rglob("[!.]*")) if path.is_file())
    # What was repaired is a copy of the input.
    return [path.as_posix() for path in paths if path.parts[0] not in (REPAIRED, SCRATCH_FOLDER)]


def file_answer(run: Path, name: str) -> StreamingResponse:
    _await_swap(run)
    if (
        "\0" in name
        or len(name) > 200
        or Path(name).anchor  # to resolve \\host\share, Windows would call that host
        or not (file := (run / name).resolve()).is_relative_to(run)
        or not file.is_file()
    ):
        raise NotFoundError("The run has no such file.")
    media_type = mimetypes.guess_type(file)[0] or "application/octet-stream"
    return StreamingResponse(pieces(file.open("rb")), 200, {"Cache-Control": "no-store"}, media_type)


def pieces(file: BinaryIO) -> Iterator[bytes]:
    """From one opening, since a live run replaces its files all the time."""
    with file:
        while piece := file.read(PIECE_BYTES):
            yield piece


def zipped(run: Path) -> Iterator[bytes]:
    """Breaks off if the run's files are replaced meanwhile, since old and new must not be mixed."""
    _await_swap(run)
    pipe, stamp_ns = _Pipe(), changed_at_ns(run / SUMMARY)
    with zipfile.ZipFile(pipe, "w") as archive:
        for name in list_results(run):
            with archive.open(zipfile.ZipInfo.from_file(run / name, name), "w") as member:
                for piece in pieces((run / name).open("rb")):
                    member.write(piece)
                    if len(pipe.content) >= PIECE_BYTES:
                        yield pipe.take()
    if changed_at_ns(run / SUMMARY) != stamp_ns:
        raise ConflictError("The run was changed during its download. Fetch it again.")
    yield pipe.take()


def _await_swap(run: Path) -> None:
    """While a run's files are being replaced, some are missing."""
    deadline_s = time.monotonic() + MAX_SWAP_S
    while not (run / SUMMARY).exists() and (run / SCRATCH_FOLDER).exists() and time.monotonic() < deadline_s:
        time.sleep(0.01)


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self.content = bytearray()

    def write(self, piece: bytes) -> int:  # type: ignore[override]
        self.content += piece
        return len(piece)

    def take(self) -> bytes:
        content, self.content = bytes(self.content), bytearray()
        return content
