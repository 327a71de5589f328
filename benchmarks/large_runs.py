"""How fast a large run's files are written from its journal, and how fast they follow a correction.

It needs no pixels. The run is a copy of a finished one of one recording, such as `whole_field.py photos` makes, which
may be repeated side by side. Each step has a process of its own, so that its memory is its own.
"""

import argparse
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import weedscout
from testkit.made_runs import repeat_run


@contextmanager
def timed(what: str) -> Iterator[None]:
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    yield
    wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{what}: {wall_s:.1f} s ({cpu_s:.1f} s of CPU), and {peak_gb:.2f} GB at most so far", flush=True)


def write(folder: Path) -> None:
    run = weedscout.Run(folder)
    with timed("Writing every file from the journal"):
        run.rebuild()
    summary = run.summary
    print(f"It has {summary['weeds'] + summary['crop_plants']:,} plants on {summary['field_ha']:.0f} ha.")


def correct(folder: Path) -> None:
    review = weedscout.Review(folder)
    with timed("Opening it, and choosing the first questions"):
        first, second, third = review.questions(3)
    with timed("An answer reaches the files"):
        review.answer(first, "weed")
        review.apply()
    with timed("A drawn area reaches the files"):
        lon, lat = first["lon"], first["lat"]
        review.draw("no_spray", [(lon, lat), (lon + 1e-4, lat), (lon, lat + 1e-4)])
        review.apply()
    with timed("An answer is learnt, as the page shows it"):
        review.answer(second, "crop")
        review.refit()
    with ThreadPoolExecutor(1) as pool, timed("That answer reaches the files"):
        writing = pool.submit(review.apply)
        time.sleep(1)
        started_s = time.perf_counter()
        review.answer(third | {"is_spot_check": True}, "weed")
        print(f"An answer that is given meanwhile is saved in {time.perf_counter() - started_s:.2f} s.")
        review.undo()
        writing.result()


def check(folder: Path) -> None:
    with closing(sqlite3.connect(folder / "plants.gpkg")) as database:
        print("SQLite's check of plants.gpkg says:", *database.execute("PRAGMA quick_check").fetchone())


def main() -> None:
    steps = {step.__name__: step for step in (write, correct, check)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", default=Path("build/benchmarks/field-40/run-photos"))
    parser.add_argument("--repeat", type=int, nargs=2, default=(1, 1), metavar=("EAST", "NORTH"))
    parser.add_argument("--share", type=float, default=1, help="the share of the plants to keep")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks/large-run"), help="is replaced")
    parser.add_argument("--step", choices=steps, help="only does this, to the run that is already in --work")
    arguments = parser.parse_args()
    if arguments.step:
        steps[arguments.step](arguments.work)
        return
    shutil.rmtree(arguments.work, ignore_errors=True)
    repeat_run(arguments.run, arguments.work, *arguments.repeat, share=arguments.share)
    for step in steps:
        subprocess.run([sys.executable, __file__, "--work", arguments.work, "--step", step], check=True)


if __name__ == "__main__":
    main()
