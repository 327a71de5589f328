import gc
import os
import shutil
from dataclasses import replace

# No library spins on a core that another needs, and freed frames are used again. Libraries read these as they load.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
os.environ.update(MALLOC_MMAP_THRESHOLD_=str(32 << 20), MALLOC_TRIM_THRESHOLD_=str(256 << 20))
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")  # whichever test imports ultralytics first

import pytest
from hypothesis import settings
from playwright.sync_api import expect

import weedscout
from testkit.servers import MediaServer, chromium

pytest.register_assert_rewrite("browsing", "feeds", "helpers", "released")
from helpers import live_plan, small_plan  # noqa: E402
from sharing import shared_flight  # noqa: E402

gc.set_threshold(50_000)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# A worker for each group. The tests that wait for feeds, servers or the browser go first, and the other two give way.
# Feeds fall behind while Ray or a browser works beside them, so all of these take turns.
WAITING = dict.fromkeys(
    ["check_page", "cluster", "live", "marks_page", "offline", "page", "planning_routes", "server", "workspace"],
    "real time",
)
LOWEST_PRIORITY = 19


def group_of(item):
    otherwise = "surveys" if item.path.parent.name == "survey" else "the rest"
    return WAITING.get(item.path.stem.removeprefix("test_"), otherwise)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    gc.freeze()  # or each collection of garbage goes through all that torch and Ray have loaded


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if group_of(item) not in WAITING.values() and hasattr(item.config, "workerinput") and hasattr(os, "nice"):
        os.nice(LOWEST_PRIORITY - os.nice(0))


def lack(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        lack(f"{' and '.join(missing)} must be on the PATH")


@pytest.fixture(scope="session")
def flight():
    return shared_flight(small_plan())


@pytest.fixture(scope="session")
def run(flight, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return weedscout.map_flight(flight.card, out, boundary=flight.boundary, rate_l_ha=200, gnss="rtk")


@pytest.fixture(scope="session")
def live_flight():
    return shared_flight(live_plan())


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    require("mediamtx", "ffmpeg")
    yield (server := MediaServer(tmp_path_factory.mktemp("media")))
    server.kill()


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    expect.set_options(timeout=20_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """A page may ask no other host for anything, and may log no error that its test does not clear."""
    pages = []

    def open_page(url, **options):
        pages.append(page := browser.new_page(**options))
        page.complaints, home = [], (url.partition("#")[0].rstrip("/"), "blob:", "data:")
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(str(error)))
        page.on("request", lambda request: request.url.startswith(home) or page.complaints.append(request.url))
        page.goto(url)
        return page

    yield open_page
    complaints = [text for page in pages for text in page.complaints if "ERR_CONNECTION" not in text]
    for page in pages:
        page.close()
    assert not complaints


@pytest.fixture
def own_run(run, tmp_path):
    return weedscout.Run(shutil.copytree(run.folder, tmp_path / "run"))


@pytest.fixture
def own_flight(flight, tmp_path):
    """A copy to spoil."""
    card = shutil.copytree(flight.card, tmp_path / "card")
    return replace(flight, card=card, boundary=shutil.copy(flight.boundary, tmp_path))


@pytest.fixture
def map_it(tmp_path):
    def map_it(flight, **options):
        options = {"boundary": flight.boundary, "rate_l_ha": 200, "gnss": "rtk"} | options
        return weedscout.map_flight(flight.card, options.pop("out", tmp_path / "run"), **options)

    return map_it
