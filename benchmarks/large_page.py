"""How fast the page opens and pans on a run with two million plants.

The run is made by `map` from a blank mosaic of 25 ha, with made-up detections and one drawn picture for every window.
"""

import argparse
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import rasterio
from playwright.sync_api import Page

import weedscout
from testkit.servers import WEEDSCOUT, chromium
from weedscout.models.detections import Detections
from weedscout.models.inference.detector import Detector
from weedscout.stream.picture import Picture
from weedscout.stream.recording import Recording
from weedscout.survey.analysis.frame import AnalysedFrame, FrameRequest, analyse_picture
from weedscout.survey.analysis.workers import Workers
from weedscout.survey.demo.synthetic_field import GSD_M, draw_field
from weedscout.survey.mapping import survey

SIDE_M, PLANTS = 500, 2_050_000
PAN = """async () => {
    const { map } = await import("./page/map.js");
    const gaps = [];
    for (let last = await new Promise(requestAnimationFrame); gaps.length < 180; ) {
        map.panBy([6, 2], { animate: false });
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


class MadeUp(Workers):
    def __init__(self) -> None:
        super().__init__(1)
        self._rng = np.random.default_rng(0)
        self._drawn: AnalysedFrame | None = None

    def analyse_frames(
        self, recording: Recording, requests: Sequence[FrameRequest], detector: Detector
    ) -> list[AnalysedFrame]:
        (request,), rng, side_px = requests, self._rng, recording.camera.size_px[0]
        if self._drawn is None:
            rgb = draw_field(side_px * GSD_M, side_px * GSD_M, np.ones((1, 2)), rng).rgb
            self._drawn = analyse_picture(Picture(0, rgb), request, "mosaic", detector)
        count = round(PLANTS * (side_px * GSD_M / SIDE_M) ** 2)
        centres_px, weedy = rng.uniform(0, side_px, (count, 2)), max(np.sin(request.index / 7), 0) ** 4
        boxes = np.hstack([centres_px - 12, centres_px + 12]).astype("f4")
        found = Detections(
            boxes, rng.uniform(0.4, 1, count).astype("f4") ** 0.3, (rng.random(count) < weedy).astype("i2")
        )
        return [(replace(self._drawn[0], request=request, detections=found), self._drawn[1])]


def make_run(folder: Path) -> None:
    side_px, transform = round(SIDE_M / GSD_M), rasterio.Affine(GSD_M, 0, 700_000, 0, -GSD_M, 5_360_000)
    layout = {"tiled": True, "sparse_ok": True, "blockxsize": 4096, "blockysize": 4096, "bigtiff": "yes"}
    folder.mkdir(parents=True, exist_ok=True)
    rasterio.open(
        folder / "blank.tif", "w", "GTiff", side_px, side_px, 3, "EPSG:32632", transform, "uint8", **layout
    ).close()
    settings = {"rate_l_ha": 200, "gnss": "rtk"}
    survey([folder / "blank.tif"], folder / "run", settings, lambda done, of: None, workers=MadeUp())


def until_drawn(page: Page) -> None:
    page.wait_for_selector(".leaflet-tile-loaded")
    page.wait_for_selector(".leaflet-tile:not(.leaflet-tile-loaded)", state="detached")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="keeps the run")
    if not ((folder := parser.parse_args().work / "two-million") / "run/summary.json").exists():
        make_run(folder)
    summary = weedscout.Run(folder / "run").summary
    print(f"{summary['weeds'] + summary['crop_plants']:,} plants on {summary['field_ha']:.0f} ha")
    with chromium() as browser:
        page, started = browser.new_page(viewport={"width": 1440, "height": 900}), time.perf_counter()
        view = subprocess.Popen([*WEEDSCOUT, "view", folder / "run", "--no-browser"], stdout=subprocess.PIPE, text=True)
        try:
            url, serving = view.stdout.readline().split()[-1], time.perf_counter()
            page.goto(url)
            until_drawn(page)
            whole_s, page_s = time.perf_counter() - started, time.perf_counter() - serving
            print(f"From the command to every tile: {whole_s:.1f} s, of which the page {page_s:.1f} s")
            page.get_by_text("Layers").click()
            page.get_by_label("Plants", exact=True).check()
            for zoom in (18, 20, 22, 24):
                page.evaluate(
                    "async zoom => void (await import('./page/map.js')).map.setZoom(zoom, {animate: false})", zoom
                )
                started = time.perf_counter()
                until_drawn(page)
                drawn_s, gaps_ms = time.perf_counter() - started, page.evaluate(PAN)
                pace = f"{1000 / np.mean(gaps_ms):.0f} frames a second, the longest {max(gaps_ms):.0f} ms"
                print(f"Zoom {zoom}: drawn in {drawn_s:.1f} s; pans at {pace}")
            page.screenshot(path=folder / "page.png")
            started = time.perf_counter()
            page.get_by_role("tab", name="Check").click()
            page.wait_for_selector("#question:not(.stale) img[src]")
            print(f"The first question: {time.perf_counter() - started:.1f} s")
            print(f"The server holds {psutil.Process(view.pid).memory_info().rss / 1e6:.0f} MB")
        finally:
            view.terminate()
    started = time.perf_counter()
    weedscout.Run(folder / "run").rebuild()
    print(f"Writing its files again from the journal: {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
