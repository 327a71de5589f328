"""Running `weedscout` commands, each in a process of its own that is forked with its imports done."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import sharing  # noqa: F401  The commands share their results too.
from tqdm import tqdm

from testkit.servers import wait_for
from weedscout.cli.main import main

IMPORTS = [
    *(f"survey.{name}" for name in ("detect", "exporting", "inspection", "mapping", "planning", "prescribing")),
    *("stream.live.mavlink", "stream.live.replay", "survey.live.session", "web.client.http", "web.viewer"),
]
multiprocessing.set_forkserver_preload(["__main__", __name__, *(f"weedscout.{name}" for name in IMPORTS)])


class Process(multiprocessing.Process):
    def __init__(self, arguments, cwd, logs):
        super().__init__()
        self.words, self._environment, self._cwd = list(map(str, arguments)), dict(os.environ), cwd or Path.cwd()
        self._logs = {1: logs / "stdout", 2: logs / "stderr"}
        for log in self._logs.values():
            log.touch()

    def run(self):
        os.chdir(self._cwd)
        os.environ.clear()
        os.environ.update(self._environment)
        sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        for number, log in self._logs.items():
            os.dup2(os.open(log, os.O_WRONLY), number)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        tqdm.set_lock(threading.RLock())  # Its usual lock would outlive a killed process.
        sys.exit(main(self.words))

    @property
    def stdout(self):
        return self._logs[1].read_text()

    @property
    def stderr(self):
        return self._logs[2].read_text()

    def wait(self, seconds=300):
        self.join(seconds)
        assert self.exitcode is not None, f"{self.words} did not end"
        return subprocess.CompletedProcess(self.words, self.exitcode, self.stdout, self.stderr)


@contextmanager
def running(*arguments, cwd=None):
    """Yields the command's process, and kills it afterwards if it has not ended."""
    with TemporaryDirectory() as logs:
        (process := Process(arguments, cwd, Path(logs))).start()
        try:
            yield process
        finally:
            process.kill()
            process.join()


@contextmanager
def viewing(*arguments):
    """Yields the process of `weedscout view` and its page's address, and ends it as Ctrl-C does."""
    with running("view", *arguments, "--no-browser") as process:
        wait_for(lambda: process.stdout.endswith("\n") or not process.is_alive())
        yield process, process.stdout.split()[-1]
        process.interrupt()
        process.wait()


def cli(*arguments, cwd=None):
    with running(*arguments, cwd=cwd) as process:
        return process.wait()
