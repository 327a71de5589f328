"""Time and memory as the input grows: the rtk flight repeated side by side, and the mosaic repeated to 2 gigapixels."""

import argparse
import json
import os
import re
import time
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window
from reference import Reference, map_command, measure

from weedscout.stream.telemetry.reading import read_log

STEP_DEG = 0.0008  # about 60 m east
MOSAIC_SIDE_PX, BLOCK_PX = 45_056, 4096


def repeated_flight(flight: Path, folder: Path, copies: int) -> Path:
    folder.mkdir(exist_ok=True)
    subtitles = (flight / "card/flight.SRT").read_text()
    for copy in range(copies):
        if not (video := folder / f"{copy}.mp4").exists():
            os.link(flight / "card/flight.mp4", video)
        moved = re.sub(r"(?<=longitude: )[-\d.]+", lambda lon, c=copy: f"{float(lon[0]) + c * STEP_DEG:.6f}", subtitles)
        video.with_suffix(".SRT").write_text(moved)
    return folder


def repeated_mosaic(flight: Path, path: Path) -> Path:
    if not path.exists():
        with rasterio.open(flight / "card/ortho.tif") as source:
            block = source.read(window=Window(0, 0, BLOCK_PX, BLOCK_PX))
            profile = source.profile | {"width": MOSAIC_SIDE_PX, "height": MOSAIC_SIDE_PX, "BIGTIFF": "YES"}
        with rasterio.open(path, "w", **profile) as mosaic:
            for row, column in np.ndindex(*[MOSAIC_SIDE_PX // BLOCK_PX] * 2):
                mosaic.write(block, window=Window(column * BLOCK_PX, row * BLOCK_PX, BLOCK_PX, BLOCK_PX))
    return path


def subtitle_seconds(flight: Path, path: Path) -> float:
    """To read 30 minutes of a cue for every frame."""
    cues = [cue.split("\n", 2)[2] for cue in (flight / "card/flight.SRT").read_text().split("\n\n")]
    clocks = (f"00:{n // 1800:02}:{n % 1800 / 30:06.3f}" for n in range(54_000))
    path.write_text("\n\n".join(f"{n + 1}\n{at} --> {at}\n{cues[n % len(cues)]}" for n, at in enumerate(clocks)))
    started = time.perf_counter()
    read_log(path)
    return time.perf_counter() - started


def main() -> None:
    reference = Reference(argparse.ArgumentParser(description=__doc__))
    work, rtk, ortho = reference.work, reference.flight("rtk", []), reference.flight("ortho", ["--kind", "ortho"])
    inputs = {
        "rtk": rtk / "card",
        "rtk, 10 times": repeated_flight(rtk, work / "rtk-10", 10),
        "ortho": ortho / "card",
        "2 gigapixel mosaic": repeated_mosaic(ortho, work / "large.tif"),
    }
    print("| Input | Hectares | Seconds | Seconds a hectare | Peak MB |\n|---|--:|--:|--:|--:|")
    for name, card in inputs.items():
        seconds, peak_mb = measure(map_command(card, out := work / "weedscout", "--gnss", "rtk"), out)
        hectares = json.loads((out / "summary.json").read_text())["seen_ha"]
        print(f"| {name} | {hectares:.2f} | {seconds:.1f} | {seconds / hectares:.0f} | {peak_mb:.0f} |", flush=True)
    print(f"\n30 minutes of subtitles: {subtitle_seconds(rtk, work / 'long.srt'):.2f} s")


if __name__ == "__main__":
    main()
