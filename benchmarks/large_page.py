"""How fast the page opens and pans on a large run, such as the one that `whole_field.py photos` makes."""

import argparse
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Page

import weedscout
from testkit.servers import WEEDSCOUT, chromium

PAN = """async () => {
    const { map } = await import("./page/map.js");
    const gaps = [];
    for (let last = await new Promise(requestAnimationFrame); gaps.length < 180; ) {
        map.panBy(gaps.length < 90 ? [6, 2] : [-6, -2], { animate: false }); // It comes back, to stay over the field.
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def until_drawn(page: Page) -> None:
    page.wait_for_selector(".leaflet-tile-loaded")
    page.wait_for_selector(".leaflet-tile:not(.leaflet-tile-loaded)", state="detached")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", default=Path("build/benchmarks/field-40/run-photos"))
    run = parser.parse_args().run
    summary = weedscout.Run(run).summary
    print(f"{summary['weeds'] + summary['crop_plants']:,} plants on {summary['field_ha']:.0f} ha")
    with chromium() as browser:
        page, started = browser.new_page(viewport={"width": 1440, "height": 900}), time.perf_counter()
        view = subprocess.Popen([*WEEDSCOUT, "view", run, "--no-browser"], stdout=subprocess.PIPE, text=True)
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
            page.screenshot(path=run.with_name("page.png"))
            started = time.perf_counter()
            page.get_by_role("tab", name="Check").click()
            page.wait_for_selector("#question:not(.stale) img[src]")
            print(f"The first question: {time.perf_counter() - started:.1f} s")
            print(f"The server holds {psutil.Process(view.pid).memory_info().rss / 1e6:.0f} MB")
        finally:
            view.terminate()


if __name__ == "__main__":
    main()
