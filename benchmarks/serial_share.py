"""The share of `map` that more cores cannot speed up, on a long flight. It needs Linux, py-spy and two cores or more.

Work is serial if no other thread has any at that moment, or if it holds the interpreter lock. Some is both, so the sum
of the two shares is an upper limit.
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from large_inputs import repeated_flight
from reference import Reference, map_command

SAMPLES_A_SECOND = 50
SHOWN_LINES = 12


def busy_threads(pid: int) -> int:
    """Counts the threads that have work, whether or not they have a core. One that awaits the lock has none."""
    count = 0
    for status in Path(f"/proc/{pid}/task").glob("*/stat"):
        with suppress(OSError):  # The thread has just ended.
            count += status.read_text().rpartition(")")[2].split()[0] == "R"
    return count


def watch(command: list[object], stacks: Path) -> tuple[float, float]:
    """Returns the thread-seconds of all work, and of work done alone. The lock's holders are written to `stacks`."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    options = "--gil", "--nonblocking", "--format=raw", f"--rate={SAMPLES_A_SECOND}", f"--output={stacks}"
    py_spy = Path(sys.executable).with_name("py-spy")
    time.sleep(0.05)  # py-spy finds nothing until the interpreter has started.
    sampler = subprocess.Popen([py_spy, "record", f"--pid={process.pid}", *options], stdout=subprocess.DEVNULL)
    all_s, alone_s, last_s = 0.0, 0.0, time.perf_counter()
    while process.poll() is None:
        count, now_s = busy_threads(process.pid), time.perf_counter()
        all_s, alone_s, last_s = all_s + count * (now_s - last_s), alone_s + (count == 1) * (now_s - last_s), now_s
        time.sleep(1 / SAMPLES_A_SECOND)
    sampler.wait()
    if process.returncode or not stacks.exists():
        raise SystemExit(f"This failed, or py-spy could not watch it: {' '.join(map(str, command))}")
    return all_s, alone_s


def locked_seconds(stacks: Path) -> Counter[str]:
    """Returns how long the lock was held, by the innermost function."""
    seconds: Counter[str] = Counter()
    for line in stacks.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        seconds["imports" if "importlib" in stack else stack.rpartition(";")[2]] += int(count) / SAMPLES_A_SECOND
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=10, help="of the rtk flight, side by side")
    parser.add_argument("--card", type=Path, help="map this instead, with the boundary.geojson that lies beside it")
    reference = Reference(parser)
    args, out = reference.args, reference.work / "serial-share"
    card = args.card or repeated_flight(reference.flight("rtk", []), reference.work / f"rtk-{args.copies}", args.copies)
    boundary = ["--boundary", card.with_name("boundary.geojson")] if args.card else []
    shutil.rmtree(out, ignore_errors=True)
    (stacks := out.with_suffix(".txt")).unlink(missing_ok=True)
    all_s, alone_s = watch(map_command(card, out, "--gnss", "rtk", *boundary), stacks)
    locked_s = locked_seconds(stacks)
    alone, locked = alone_s / all_s, locked_s.total() / all_s
    print(f"Of {all_s:.0f} thread-seconds, {alone:.1%} ran alone and {locked:.1%} held the lock:")
    for function, seconds in locked_s.most_common(SHOWN_LINES):
        print(f"{seconds / all_s:7.2%}  {function}")


if __name__ == "__main__":
    main()
