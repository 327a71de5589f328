"""Reading the docs' examples. `manual.py INPUTS PAGE...` follows them, each page in a copy of the folder INPUTS."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil

FIRST_ENVIRONMENT = dict(os.environ)  # before weedscout adds to it

import sharing  # noqa: E402, F401  Most pages map the same card.

from weedscout.cli.main import main  # noqa: E402
from weedscout.survey.demo.synthetic_flight import Plan  # noqa: E402

REPOSITORY = Path(__file__).resolve().parents[2]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
# So that every command is run, whatever the docs show. `eds` is built with timm, which can download weights.
OTHERS = """```sh
weedscout demo
weedscout card
weedscout locate run pixels.csv
weedscout explain eds photo.jpg --out heat.png
weedscout compare DATA --out costs --arch scout --seeds 0 --crop maize
```"""
TEXTS = {page.stem: page.read_text("utf-8") for page in PAGES} | {"others": OTHERS}
PLAN = Plan(size_px=(1280, 720), lines=2, length_m=5, lon_lat_deg=(11.7, 48.4002), encoder={"g": "5", "crf": "32"})


def commands(text):
    """The arguments of each line of a shell block that calls weedscout."""
    lines = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^ *weedscout .*", text.replace("\\\n", ""))]
    return [words[1:] for words in lines]


def is_too_much(words):
    """It needs a drone, or hours."""
    needs_drone = words[0] == "live" and not ("--idle" in words and "//127.0.0.1" in words[1])
    return needs_drone or (words[0] == "compare" and words not in commands(OTHERS))


def made_small(words):
    if words[0] == "train":
        line = re.sub(r" --(minutes|epochs|recipe) \S+", "", shlex.join(words))
        words = [*shlex.split(line), "--recipe", "tiny.toml"]
    if "--water-test" in words:  # it is larger than the field
        words = [*words, "--at", "48.4", "11.701"]
    return [word.lstrip("/") for word in words]  # a stick is a folder here


def look_and_leave(url):
    """In the browser's place."""
    address, _, token = url.partition("#token=")
    with httpx.Client(base_url=address, headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
        path = "v1/runs/this/questions" if http.get("page/setup.json").json()["only_run"] else "v1/workspace"
        assert http.get("").is_success and http.get(path).raise_for_status().json()
    raise KeyboardInterrupt


def start(words, stack):
    """In another terminal. Gives the process once it listens."""
    process = stack.enter_context(
        psutil.Popen([sys.executable, "-m", "weedscout", *words], env=FIRST_ENVIRONMENT, stdout=subprocess.PIPE)
    )
    stack.callback(lambda: process.poll() is None and process.send_signal(signal.SIGINT))
    if words[0] == "serve":
        assert process.stdout.readline().startswith(b"Serving at")
    while words[0] == "live" and process.poll() is None and len(process.net_connections()) < 2:
        time.sleep(0.05)
    return process


def follow_shell(block):
    started = []
    with ExitStack() as stack:
        for words in (made_small(words) for words in commands(block) if not is_too_much(words)):
            print("$ weedscout", *words, flush=True)
            if "--out run " in " ".join([*words, ""]):
                shutil.rmtree("run", ignore_errors=True)
            if words[0] == "serve" or words[-1] == "&":
                started.append((start([word for word in words if word != "&"], stack), words))
                continue
            with patch("webbrowser.open", look_and_leave), patch("weedscout.survey.demo.command.Plan", lambda: PLAN):
                assert main(words) == 0
        assert all(process.wait(120) == 0 for process, words in started if words[0] != "serve")
    assert not any(process.wait() for process, _ in started)


def follow(name, inputs):
    with chdir(shutil.copytree(inputs, name)):
        for language, block in FENCED.findall(TEXTS[name]):
            if language == "sh":
                follow_shell(block)
            elif language == "python" and "weedscout.live(" not in block:  # that needs a drone
                print(">>>", block, flush=True)
                exec(block, {"weedscout": sys.modules["weedscout"]})


def as_on_windows(event, arguments):
    """There a process cannot fork, and an open file cannot be replaced or deleted."""
    assert event != "os.fork"
    if event in ("os.rename", "os.remove", "shutil.rmtree"):
        paths = [Path(path).resolve() for path in arguments[: 1 + (event == "os.rename")]]
        for file in psutil.Process().open_files():
            if any(map(Path(file.path).is_relative_to, paths)):
                raise PermissionError(f"{event} on {file.path}, which is open")


if __name__ == "__main__":
    sys.addaudithook(as_on_windows)
    for name in sys.argv[2:]:
        follow(name, sys.argv[1])
