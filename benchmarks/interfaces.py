"""Each job's seconds as a command, as a Python call in a warm process, and over HTTP on a warm server.

The flight is one that nothing was tuned on, once and ten times side by side. Plans are for 4 ha and for 40.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import httpx
import numpy as np
import shapely
from large_inputs import STEP_DEG, repeated_flight
from reference import Reference, measure

import weedscout
from testkit.servers import WEEDSCOUT, Server

UNTUNED = ["--seed", "77", "--size", "2688x1512", "--speed", "3", "--length", "25", "--site", "41.9", "-93.6", "80"]
MAPPING, MAPPING_FLAGS = {"gnss": "rtk", "rate_l_ha": 200}, ["--gnss", "rtk", "--rate", 200]
PLANNED_HA = 4


@dataclass(frozen=True)
class Job:
    """One job, through each interface that has it."""

    command: list[object] | None = None
    python: Callable[[], object] | None = None
    http: Callable[[], object] | None = None

    def seconds(self, log: Path) -> list[float | None]:
        times = [measure([*WEEDSCOUT, *self.command], log)[0] if self.command else None]
        for call in (self.python, self.http):
            started = time.perf_counter()
            if call:
                call()
            times.append(time.perf_counter() - started if call else None)
        return times


class Bench:
    """The inputs of one size, and the jobs on them. Later jobs use the runs that earlier ones made."""

    def __init__(self, flight: Path, copies: int, image: Path, work: Path, server: Server) -> None:
        work.mkdir()
        self.card, self.copies, self.image = repeated_flight(flight, work / "card", copies), copies, image
        self.work, self.run, self.server, self.run_id = work, work / "run", server, ""
        self.client = httpx.Client(base_url=server.url, timeout=600)
        field = gpd.read_file(flight / "boundary.geojson").geometry[0]
        fields = [shapely.affinity.translate(field, copy * STEP_DEG) for copy in range(copies)]
        self.fields, self.boundary = work / "fields.geojson", work / "boundary.geojson"
        gpd.GeoDataFrame({"name": [f"Plot {n}" for n in range(copies)]}, geometry=fields, crs=4326).to_file(self.fields)
        gpd.GeoSeries([shapely.union_all(fields)], crs=4326).to_file(self.boundary)

    def ask(self, method: str, route: str, **options: object) -> httpx.Response:
        """In `route`, RUN stands for the served run's own."""
        route = route.replace("RUN", f"/v1/runs/{self.run_id}")
        return self.client.request(method, route, **options).raise_for_status()

    def mapping(self) -> dict[str, Job]:
        card, work, boundary, pixels = self.card, self.work, self.boundary, self.work / "pixels.csv"
        pixels.write_text("image,time_s,x,y\n0.mp4,3,100,100\n")

        def submit() -> None:
            self.run_id = self.server.client.submit(card, work / "served", boundary=boundary, **MAPPING)
            self.server.client.fetch(self.run_id, work / "served")

        return {
            "`map`": Job(
                ["map", card, "--boundary", boundary, "--out", work / "commanded", *MAPPING_FLAGS],
                lambda: weedscout.map_flight(card, self.run, boundary=boundary, **MAPPING),
                submit,
            ),
            "`map --all-fields`": Job(
                ["map", card, "--boundary", self.fields, "--all-fields", "--out", work / "each", *MAPPING_FLAGS],
                lambda: list(weedscout.map_fields(card, work / "day", boundary=self.fields, **MAPPING)),
            ),
            "`locate`": Job(["locate", self.run, pixels], lambda: weedscout.locate(self.run, pixels)),
            "`detect`": Job(
                ["detect", self.image],
                lambda: weedscout.detect(self.image),
                lambda: self.ask("POST", "/v1/detect", content=self.image.read_bytes()),
            ),
            "`--help`": Job(["--help"]),
        }

    def teaching(self) -> dict[str, Job]:
        review, ask = weedscout.Review(self.run), self.ask

        def answer_here() -> None:
            review.answer(review.questions(1)[0], "weed")
            review.refit()

        def answer_there() -> None:
            plant = ask("GET", "RUN/questions", params={"count": 1}).json()[0]
            box = {key: plant[key] for key in ("lon", "lat", "sides_m")}
            ask("POST", "RUN/corrections", json={"kind": "plant", "label": "weed", **box})
            ask("POST", "RUN/refit")

        return {
            "The first questions": Job(None, review.questions, lambda: ask("GET", "RUN/questions")),
            "A question, its answer and the new map": Job(None, answer_here, answer_there),
            "Spot checks": Job(None, lambda: review.spot_checks(60), lambda: ask("GET", "RUN/spot-checks")),
            "Writing the corrected files": Job(None, review.apply, lambda: ask("POST", "RUN/apply")),
            "`teach`": Job(["teach", self.run], lambda: weedscout.teach(self.run)),
        }

    def spraying(self) -> dict[str, Job]:
        run, work, ask, day = self.run, self.work, self.ask, sorted((self.work / "day").glob("*/"))
        return {
            "`prescribe`": Job(
                ["prescribe", run, "--rate", 150],
                lambda: weedscout.prescribe(run, rate_l_ha=120),
                lambda: ask("POST", "RUN/prescription", json={"rate_l_ha": 150}),
            ),
            "`export`": Job(
                ["export", run, "--for", "isoxml", "--to", work / "stick"],
                lambda: weedscout.export(run, "isoxml", work / "stick"),
                lambda: ask("POST", "RUN/stick", params={"display": "isoxml"}),
            ),
            "`export`, a run for each field": Job(
                ["export", *day, "--for", "isoxml", "--to", work / "day-stick"],
                lambda: weedscout.export(day, "isoxml", work / "day-stick"),
            ),
            "The stick's preview": Job(
                http=lambda: ask("POST", "/v1/stick/preview", json={"runs": [self.run_id], "display": "isoxml"})
            ),
        }

    def flying(self) -> dict[str, Job]:
        card, work, path = self.card, self.work, self.work / "planned.geojson"
        field = lobed_field(PLANNED_HA * self.copies)
        field.to_file(path)
        plan = {"camera": "mavic-3e", "weed_size_cm": 10, "photos": True, "gnss": "rtk"}
        flags = ["--camera", "mavic-3e", "--weed-size", 10, "--photos", "--gnss", "rtk", "--boundary", path]
        return {
            "`plan`, with its mission": Job(
                ["plan", *flags, "--mission", work / "commanded.kmz"],
                lambda: weedscout.plan(**plan, boundary=path, mission=work / "called.kmz"),
                lambda: self.ask(
                    "POST", "/v1/flight-plans/mission", json=plan | {"boundary": field[0].__geo_interface__}
                ),
            ),
            "`inspect`": Job(
                ["inspect", card, "--boundary", self.boundary],
                lambda: weedscout.inspect([card], boundary=self.boundary),
            ),
        }


def lobed_field(hectares: float) -> gpd.GeoSeries:
    """Returns a field with five bays and a pond."""
    angle = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    radius_m = (hectares * 1e4 / np.pi) ** 0.5 * (1 + 0.2 * np.sin(5 * angle))
    outline = shapely.Polygon(np.c_[np.cos(angle), np.sin(angle)] * radius_m[:, None])
    field = outline.difference(shapely.Point(30, 10).buffer(15))
    return gpd.GeoSeries([field], crs=32615).translate(450_000, 4_640_000).to_crs(4326)


def main() -> None:
    reference = Reference(argparse.ArgumentParser(description=__doc__))
    flight, work = reference.flight("untuned", UNTUNED), reference.work / "interfaces"
    images = [reference.args.reference / "data/maize/images/train/2023-05-30_0039.jpg"]
    images.append(min(reference.flight("photos", ["--kind", "photos"]).glob("card/*.JPG")))
    shutil.rmtree(work, ignore_errors=True)
    for name in weedscout.__all__:  # so that no call pays for an import
        getattr(weedscout, name)
    server, rows = Server(work / "storage"), {}
    try:
        for copies, image in zip((1, 10), images, strict=True):
            bench = Bench(flight, copies, image, work / f"times-{copies}", server)
            for jobs in (bench.flying, bench.mapping, bench.teaching, bench.spraying):
                for name, job in jobs().items():
                    rows.setdefault(name, []).extend(job.seconds(work / "log"))
    finally:
        server.stop()
    print("| Job | Command | Python | HTTP | Ten times: command | Python | HTTP |\n|---|" + "--:|" * 6)
    for name, times in rows.items():
        print(f"| {name} | " + " | ".join(f"{seconds:.2f}" if seconds else "" for seconds in times) + " |")


if __name__ == "__main__":
    main()
