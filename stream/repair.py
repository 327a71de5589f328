"""Rebuilds an MP4 that was cut short before its index was written, as by a flat battery or a pulled memory card.

The pictures are still there, as NAL units with a length before each. Decoding them takes the encoder's parameter sets,
which some cameras repeat at each keyframe and others keep only in the lost index.
"""

import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from weedscout.errors import ImageryError
from weedscout.files import atomic_write
from weedscout.stream.decoder import MAX_PIXELS
from weedscout.stream.parameter_sets import Guess, from_encoder_note, from_siblings

START_CODE = b"\0\0\0\1"
CONVINCING_BYTES = 512  # a shorter unit, alone among other data, is taken to be a chance match
TICKS_PER_S = 90_000
PROBE_PICTURES = 4
TRIAL_BYTES = 16  # more than a decoder reads ahead
NOTE_BYTES = 1 << 16
PROBE_BYTES = 1 << 26
_NEVER_IN_A_UNIT = b"\0\0\0", b"\0\0\1", b"\0\0\2"


@dataclass(frozen=True)
class _Syntax:
    """What a NAL unit's first bytes say in one codec."""

    name: str
    unit: re.Pattern[bytes]  # a length, then any header that a camera writes
    first_slice: re.Pattern[bytes]  # of a picture
    key_slice: re.Pattern[bytes]
    slice: re.Pattern[bytes]
    parameter_set: re.Pattern[bytes]


def _syntax(name: str, *, slices: bytes, keys: bytes, parameter_sets: bytes, others: bytes) -> _Syntax:
    unit = rb"[\x00\x01]...(?:%b|%b|%b)" % (slices, parameter_sets, others)
    patterns = unit, slices + rb"[\x80-\xff]", keys, slices, parameter_sets
    return _Syntax(name, *(re.compile(pattern, re.DOTALL) for pattern in patterns))


_SYNTAXES = (
    _syntax(
        "h264",
        slices=rb"[\x01\x21\x41\x61\x25\x45\x65]",
        keys=rb"[\x25\x45\x65]",
        parameter_sets=rb"[\x27\x28\x47\x48\x67\x68]",
        others=rb"[\x06\x09]",
    ),
    _syntax(
        "hevc",
        slices=rb"[\x00\x02\x04\x06\x0c\x0e\x10\x12\x26\x28\x2a][\x01-\x03]",
        keys=rb"[\x26\x28\x2a]\x01",
        parameter_sets=rb"[\x40\x42\x44]\x01",
        others=rb"[\x46\x4e]\x01",
    ),
)


def repair(path: Path, out: Path, frames_per_s: float | None, siblings: Sequence[Path]) -> None:
    """Writes the whole pictures of `path` to a new MP4. `frames_per_s` comes from the telemetry, if that gives it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # An encoder's note does not give the frame rate, so it helps only if the telemetry does.
        noted = from_encoder_note(data[:NOTE_BYTES] if frames_per_s else b"")
        for guess in chain((Guess(syntax.name) for syntax in _SYNTAXES), from_siblings(siblings), noted):
            syntax = next(syntax for syntax in _SYNTAXES if syntax.name == guess.codec)
            units = (unit.rstrip(b"\0") for unit in guess.annex_b.split(START_CODE[1:])[1:])
            parameter_sets = b"".join(START_CODE + unit for unit in units if syntax.parameter_set.match(unit))
            decoder = _decoder_for(syntax, _pictures(data, syntax, parameter_sets, min(len(data), PROBE_BYTES)))
            if decoder and (rate := frames_per_s or guess.frames_per_s or decoder.framerate):
                out.parent.mkdir(exist_ok=True)
                with atomic_write(out) as scratch:
                    _write(scratch, decoder, _pictures(data, syntax, parameter_sets, len(data)), float(rate))
                return
    raise ImageryError(
        f"{path}: the video was cut short, and its index, which holds the settings needed to decode it, is missing. "
        "Copy it from the card again. If it is cut there too, record a few seconds with the same camera settings and "
        "put that video in the same folder: weedscout then recovers this one."
    )


def _decoder_for(syntax: _Syntax, pictures: Iterator[tuple[bytes, bool]]) -> av.VideoCodecContext | None:
    """Returns a decoder that has read the first pictures without fault, or None if the parameter sets do not fit."""
    decoder, first = _new_decoder(syntax), [picture for picture, _ in islice(pictures, PROBE_PICTURES)]
    if first and _decoded(decoder, first) and _fits_exactly(syntax, first[0]):
        return decoder
    return None


def _fits_exactly(syntax: _Syntax, picture: bytes) -> bool:
    """Returns whether the picture's bytes end just where its pixels do.

    A decoder that has the parameter sets of another picture size often reports no fault, and shows scrambled ground.
    """

    def pixels(content: bytes) -> np.ndarray:
        frames = _decoded(_new_decoder(syntax), [content])
        return frames[0].to_ndarray(format="yuv444p") if frames else np.zeros((3, 1, 1), np.uint8)

    whole = pixels(picture)
    if not whole[1:, -1, -1].any():
        return False  # The bytes ended first. The last corner was never written, and has a colour that no camera gives.
    if np.array_equal(pixels(picture[: -max(len(picture) // 100, TRIAL_BYTES)]), whole):
        return False  # The pixels ended first.
    # HEVC's decoder also reads on past the last byte without a word. What it finds there then changes the pixels.
    return syntax.name != "hevc" or np.array_equal(pixels(picture + b"\x5a" * TRIAL_BYTES), whole)


def _new_decoder(syntax: _Syntax) -> av.VideoCodecContext:
    decoder = av.CodecContext.create(syntax.name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.options, decoder.thread_count = {"err_detect": "explode", "max_pixels": str(2 * MAX_PIXELS)}, 1
    return decoder


def _decoded(decoder: av.VideoCodecContext, pictures: list[bytes]) -> list[av.VideoFrame]:
    """Returns a frame for each picture, or no frames if the decoder finds any fault."""
    with suppress(av.FFmpegError):
        frames = [frame for packet in [*map(av.Packet, pictures), None] for frame in decoder.decode(packet)]
        if len(frames) == len(pictures) and not any(frame.is_corrupt for frame in frames):
            return frames
    return []


def _pictures(data: mmap.mmap, syntax: _Syntax, parameter_sets: bytes, stop: int) -> Iterator[tuple[bytes, bool]]:
    """Yields each picture's bytes, and whether it is a keyframe. The last is left out, since it may lack slices."""
    units = [parameter_sets]
    has_slice = is_key = False
    for start, end in _units(data, syntax, stop):
        is_slice = syntax.slice.match(data, start)
        if has_slice and (not is_slice or syntax.first_slice.match(data, start)):
            yield b"".join(units), is_key
            units, has_slice, is_key = [], False, False
        units += [START_CODE, data[start:end]]
        if is_slice:
            has_slice = True
        if syntax.key_slice.match(data, start):
            is_key = True


def _units(data: mmap.mmap, syntax: _Syntax, stop: int) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each NAL unit, and skips the audio and metadata between them."""
    position = data.find(b"mdat", 0, PROBE_BYTES) + 4
    zeros_at = -1  # remembered, so that each false match does not repeat the search for the same zeros
    while match := syntax.unit.search(data, position, stop):
        start = match.start() + 4
        end = start + int.from_bytes(data[start - 4 : start])
        if end > len(data) and match.start() == position and data.find(b"\0\0\0", start) < 0:
            return  # the unit that the cut went through
        # A real unit holds no run of zeros, since encoders escape them. A chance match that spans a length does.
        is_alone = match.start() != position and not syntax.unit.match(data, min(end, len(data)))
        is_unit = start + (CONVINCING_BYTES if is_alone else 2) <= end <= len(data)
        if is_unit and not start <= zeros_at <= end - 3:
            zeros_at = next((at for run in _NEVER_IN_A_UNIT if (at := data.find(run, start, end)) >= 0), -1)
        if is_unit and zeros_at < 0:
            yield start, end
            position = end
        else:
            position = match.start() + 1


def _write(out: Path, decoder: av.VideoCodecContext, pictures: Iterator[tuple[bytes, bool]], rate: float) -> None:
    with av.open(f"file:{out.resolve()}", "w", format="mp4") as container:
        stream = container.add_mux_stream(decoder.name, width=decoder.width, height=decoder.height)
        for number, (picture, is_key) in enumerate(pictures):
            packet = av.Packet(picture)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, TICKS_PER_S), is_key
            packet.pts = packet.dts = round(number * TICKS_PER_S / rate)
            packet.duration = round(TICKS_PER_S / rate)
            container.mux(packet)
