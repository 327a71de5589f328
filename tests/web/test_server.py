"""`weedscout serve`, with real Ray, through its command, its client and plain HTTP."""

import json
import re
import shutil
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from browsing import assert_grows, choose_files, press
from helpers import assert_mapped_well, cli, small_plan
from PIL import Image
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from released import DATA, assert_holds
from sharing import shared_flight

import weedscout
from testkit.servers import Server, free_port, poster, share_in_place, wait_for
from weedscout.stream.decoder import Video
from weedscout.stream.live.address import is_loopback

TOKEN, PASSWORD = "a-token-of-some-length", "hunter2hunter2"
RTK = {"gnss": "rtk", "rate_l_ha": 200}


@pytest.fixture(scope="module")
def long_flight():
    """It has turns enough to show a feed's delay, and takes long enough to map for things to go wrong on the way."""
    return shared_flight(small_plan(lines=3, length_m=13, speed_m_s=1.5))


@pytest.fixture(scope="module")
def root(flight, long_flight, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for name, each in (("short", flight), ("long", long_flight)):
        shutil.copytree(each.card.parent, root / name)
    return root


@pytest.fixture(scope="module")
def server(root, tmp_path_factory):
    """It starts on the storage that a released server left."""
    config = {
        "max_queued_flights": 3,
        "max_feeds": 3,
        "max_upload_gb": 1,
        "allow_feeds": ["rtsp://127.0.0.1", "rtmp://127.0.0.0/8:1024-65535"],
        "allow_listen": ["udp://127.0.0.1"],
        "decoders": {"at_once": 2},  # Each replica takes seconds to start, so there is one of each.
        "feeds": {"at_once": 3},
    }
    with zipfile.ZipFile(DATA / "storage-0.1.0.zip") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("server"))
    (path := folder / "serve.yaml").write_text(json.dumps({"applications": [{"args": config}]}))
    yield (server := Server(folder / "storage", "--root", root, "--config", path, token=TOKEN))
    server.stop()


@pytest.fixture
def http(server, monkeypatch):
    monkeypatch.setenv("WEEDSCOUT_TOKEN", TOKEN)
    with httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as client:
        yield client


def submit(server, name, out):
    return server.client.submit(f"server:{name}/card", out, boundary=f"server:{name}/boundary.geojson", **RTK)


def test_a_released_servers_storage_opens_with_its_jobs_and_their_corrections(server, http, tmp_path):
    said = json.loads((server.storage.parent / "said.json").read_bytes())
    assert_holds(server.client.jobs(), said["jobs"], "jobs")
    path = f"/v1/runs/{said['jobs'][0]['id']}"
    assert len(said["corrections"]) == 3
    assert_holds(http.get(f"{path}/corrections").json(), said["corrections"], "corrections")
    assert_holds(http.get(f"{path}/files/summary.json").json(), said["summary"])
    assert http.post(f"{path}/stick", params={"display": "isoxml"}).is_success
    (run := weedscout.Run(server.client.fetch(said["jobs"][0]["id"], tmp_path / "run"))).rebuild()
    assert run.summary["prescription"]["rate_l_ha"] == 150 and (run.plants.species == "thistle").sum() == 3


def test_the_command_gives_the_map_that_it_gives_alone(server, http, flight, run, tmp_path):
    options = "--boundary", flight.boundary, "--rate", 200, "--gnss", "rtk"
    result = cli("map", flight.card, *options, "--server", server.url, "--out", tmp_path / "run")
    assert result.returncode == 0 and "Map written" in result.stdout
    assert share_in_place(tmp_path / "run", run.folder) > 0.99
    served = weedscout.Run(tmp_path / "run")
    assert served.summary["prescription"] == run.summary["prescription"]
    served.rebuild()
    assert not any((server.storage / "uploads").iterdir())


def test_a_flight_travels_over_http_in_parts(server, flight, run, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("weedscout.web.client.http.PART_BYTES", 1 << 20)
    client, steps = weedscout.Client(server.url, TOKEN, links_files=False), []
    video = flight.card / "DJI_0001.MP4"  # its subtitles must follow by themselves
    (card := tmp_path_factory.mktemp("card")).joinpath("DJI_0001.LRF").touch()
    (card / "DJI_0002_T.MP4").touch()
    named = [video, *card.iterdir()]  # as `card/*` names them
    client.map_flight(named, tmp_path, boundary=flight.boundary, progress=lambda *step: steps.append(step), **RTK)
    assert share_in_place(tmp_path, run.folder) > 0.99
    assert steps[-1][0] == steps[-1][1] > 5

    client.map_flight(video, tmp_path, boundary=flight.boundary, gnss="rtk", rate_l_ha=100)
    again = weedscout.Run(tmp_path).summary
    assert again["prescription"]["rate_l_ha"] == 100
    assert again["inputs"][0]["frames_decoded"] < 3  # it went on from the first job's frames


def test_a_backlog_outlives_a_bad_flight(server, http, root, tmp_path):
    (broken := tmp_path / "broken").mkdir()
    shutil.copy(root / "short/card/DJI_0001.MP4", broken)
    result = cli("map", broken, root / "short", "--each", "--server", server.url, "--out", tmp_path / "runs")
    assert result.returncode == 2
    assert "DJI_0001.SRT is missing" in result.stderr and "1 of 2 flights" in result.stderr
    assert str(server.storage) not in result.stderr
    assert weedscout.Run(tmp_path / "runs/short").summary["settings"]["boundary"].endswith("boundary.geojson")


def test_results_never_replace_other_work(server, flight, run, tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    for out in (tmp_path, run.folder):
        with pytest.raises(weedscout.WeedscoutError, match="did not come from a server"):
            server.client.map_flight(flight.card, out)


def test_jobs_queue_to_a_limit_and_can_be_cancelled_and_deleted(server, http):
    answers = [http.post("/v1/flights", json={"inputs": ["long/card"], "name": "<b>"}) for _ in range(5)]
    assert [answer.status_code for answer in answers] == [201] * 4 + [429]
    ids = [answer.json()["id"] for answer in answers[:4]]
    assert http.delete(f"/v1/jobs/{ids[0]}").status_code == 409
    assert http.get(f"/v1/jobs/{ids[0]}/run.zip").status_code == 409
    families = {family.name: family for family in text_string_to_metric_families(http.get("/metrics").text)}
    assert {(s.labels["state"], s.value) for s in families["weedscout_jobs"].samples} >= {("queued", 3), ("running", 1)}
    # As a page asks that has outlived a restart: it must fetch the whole map again.
    assert http.get(f"/v1/runs/{ids[1]}/live", params={"after": 50}).json()["cells"] is None
    for job_id in ids[::-1]:
        assert server.client.cancel(job_id)["state"] == "cancelled"
        wait_for(lambda job_id=job_id: http.delete(f"/v1/jobs/{job_id}").status_code == 204)
    assert not {job["id"] for job in server.client.jobs()} & set(ids)
    assert not any((server.storage / "runs" / job_id).exists() for job_id in ids)


def test_one_image(http, flight, tmp_path):
    Image.fromarray(next(Video(flight.card / "DJI_0001.MP4").read([20])).rgb).save(image := tmp_path / "frame.png")
    for options in ({}, {"model": "green"}, {"min_score": 0.7}):
        served = http.post("/v1/detect", content=image.read_bytes(), params=options).json()
        assert len(served) > 3
        assert [plant | {"image": str(image)} for plant in served] == weedscout.detect(image, **options)
    refused = http.post("/v1/detect", content=b"not a picture")
    assert refused.status_code == 400 and "cannot be read as an image" in refused.text


def test_the_docs_and_health_need_no_token_and_all_else_does(server):
    with httpx.Client(base_url=server.url) as stranger:
        assert stranger.get("/healthz").json() == {"status": "ok"}
        assert "//" not in stranger.get("/docs").text.replace("</", "")  # nothing from another host
        paths = stranger.get("/openapi.json").json()["paths"]
        assert len(paths) > 10
        for path, methods in paths.items():
            for method, headers in zip(methods, [{}, {"Authorization": "Bearer wrong"}], strict=False):
                assert path == "/healthz" or stranger.request(method, path, headers=headers).status_code == 401


def test_nothing_listens_or_connects_beyond_loopback(server):
    sockets = [connection for process in server.family() for connection in process.net_connections()]
    assert sum(connection.status == psutil.CONN_LISTEN for connection in sockets) > 10
    assert all(is_loopback(end.ip) for connection in sockets for end in (connection.laddr, connection.raddr) if end)
    (head,) = (process for process in server.family() if any("dashboard.py" in word for word in process.cmdline()))
    assert Path(head.environ()["HOME"], "ray_bootstrap_config.yaml").is_file()


def test_files_outside_the_root_cannot_be_named(server, http, root, flight, tmp_path):
    (root / "links").mkdir()
    (root / "links/flight.mp4").symlink_to(flight.card / "DJI_0001.MP4")
    (root / "away").symlink_to(flight.card)
    requests = [{"inputs": [path]} for path in (str(flight.card), f"../{tmp_path.name}", "links", "away", "a\0b")]
    for option in [*server.client.server["file_options"], "model"]:
        requests.append({"inputs": ["short/card"], "options": {option: str(flight.boundary)}})
    assert {http.post("/v1/flights", json=request).status_code for request in requests} == {403}

    done = submit(server, "short", tmp_path)
    server.client.cancel(done)
    assert http.get(f"/v1/jobs/{done}/files/%2e%2e/%2e%2e/jobs.sqlite").status_code == 404
    upload = http.post("/v1/uploads").json()["id"]
    for name in ("%2e%2e/x.mp4", "a/%2e%2e/%2e%2e/x.mp4", "/tmp/x.mp4", "C:x.mp4", "a%5Cb.mp4", "x.tif.msk"):
        assert http.put(f"/v1/uploads/{upload}/{name}", content=b"x").status_code == 400
    assert http.put(f"/v1/uploads/{upload}/x.mp4?offset=5", content=b"x").status_code == 409
    assert http.delete(f"/v1/uploads/{upload}").status_code == 204


@pytest.mark.parametrize("name", ["field.geojson", "field.kml", "field.gpkg", "field.shp"])
def test_an_uploaded_boundary_cannot_name_another_file(server, flight, tmp_path, name):
    layer = f'<OGRVRTLayer name="boundary"><SrcDataSource>{flight.boundary}</SrcDataSource></OGRVRTLayer>'
    (tmp_path / name).write_text(f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>")
    with pytest.raises(weedscout.WeedscoutError, match="cannot be read as a boundary"):
        server.client.map_flight(flight.card, tmp_path / "run", boundary=tmp_path / name)


def test_large_requests_are_refused_before_they_are_read(http):
    assert http.post("/v1/uploads", params={"total_bytes": 2 * 10**9}).status_code == 413
    assert http.post("/v1/flights", content=bytes(9 << 20)).status_code == 413
    assert http.post("/v1/detect", content=iter([b"x"])).status_code == 411


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({"url": f"rtsp://pilot:{PASSWORD}@127.0.0.2/x"}, 403),
        ({"url": f"rtmp://pilot:{PASSWORD}@127.0.0.1:25/x"}, 403),
        ({"url": f"srt://127.0.0.1:9000?passphrase={PASSWORD}"}, 403),
        ({"url": f"rtmp://127.0.0.1:1935/live/{PASSWORD}", "listen": True}, 403),
        ({"url": "rtsp://127.0.0.1/x", "telemetry": "udp://127.0.0.2:14550"}, 403),
        ({"url": f"http://pilot:{PASSWORD}@127.0.0.1/x"}, 400),
        ({"url": f"rtsp://127.0.0.1#{PASSWORD}@127.0.0.2/x"}, 400),
        ({"url": [f"rtsp://pilot:{PASSWORD}@127.0.0.1/x"]}, 422),
    ],
)
def test_only_allowed_feeds_are_opened(http, request_, status):
    answer = http.post("/v1/feeds", json=request_)
    assert answer.status_code == status and PASSWORD not in answer.text


def test_killed_replicas_change_nothing(server, long_flight, map_it, tmp_path):
    job_id = submit(server, "long", out := tmp_path / "served")

    def frames():
        return len(list(server.storage.glob(f"runs/{job_id}/frames/[!.]*")))

    def wait_for_more_frames():
        before = frames()
        wait_for(lambda: frames() > before + 2, 120)

    for deployment in ("Detectors", "Decoders", "Mappers", "Api"):
        wait_for_more_frames()
        server.replicas(deployment)[0].kill()
        assert not (server.storage / "runs" / job_id / "summary.json").exists()
    assert share_in_place(server.client.fetch(job_id, out), map_it(long_flight).folder) == 1


def test_a_feed_with_posted_fixes_beside_a_dead_camera_and_a_flight(server, http, media, long_flight, tmp_path):
    dead = {"url": f"rtsp://pilot:{PASSWORD}@127.0.0.1:{free_port()}/x"}
    dead_id = http.post("/v1/feeds", json=dead).json()["id"]
    out, statuses, pushed, stop = tmp_path / "live", [], {}, threading.Event()

    def on_update(status, cells):
        statuses.append(status)
        pushed.update({cell["id"]: cell for cell in cells})

    with ThreadPoolExecutor(1) as pool:
        options = RTK | {"boundary": long_flight.boundary, "telemetry": "posted", "stop": stop, "on_update": on_update}
        live = pool.submit(server.client.live, media.url("rtmp", "posted"), out, **options)
        try:
            job_id = wait_for(lambda: statuses)[0]["job"]
            flight_id = submit(server, "short", tmp_path / "batch")
            on_fix = poster(server.client, job_id)
            weedscout.replay(long_flight.card, media.url("rtmp", "posted"), on_fix=on_fix, fixes_per_s=1, delay_s=2)
            time.sleep(2)
            growing = http.get(f"/v1/jobs/{job_id}/files/density.geojson").json()["features"]
            assert {cell["id"]: cell for cell in growing} == pushed
            assert (out / "density.geojson").exists()
            assert http.get(f"/v1/jobs/{job_id}/files/latest.jpg").headers["content-type"] == "image/jpeg"
            assert f'weedscout_feed_connected{{job="{dead_id}"}} 0.0' in http.get("/metrics").text
        finally:
            stop.set()
    run = weedscout.Run(live.result())
    assert_mapped_well(run, long_flight, within_m=0.3)
    assert run.summary["live"]["delay_s"] == pytest.approx(1.9, abs=0.25)
    assert server.client.job(flight_id)["state"] == "done"

    assert "refused" in server.client.job(dead_id)["live"]["problem"]
    assert (
        http.post(f"/v1/jobs/{dead_id}/fixes", json=[{"time_s": 1, "lat": 1, "lon": 1, "height_m": 5}]).status_code
        == 409
    )
    server.client.stop(dead_id)
    assert PASSWORD not in str(list(server.client.events(dead_id)))
    assert not any(PASSWORD.encode() in path.read_bytes() for path in server.storage.rglob("*") if path.is_file())

    server.client.map_flight(long_flight.card, out, boundary=long_flight.boundary, **RTK)
    assert weedscout.Run(out).summary["live"] is None and not (out / "live.json").exists()


def test_jobs_outlive_a_crash_of_the_server(server, run, tmp_path):
    first, second = (submit(server, "short", tmp_path / name) for name in "ab")
    wait_for(lambda: server.client.job(first)["frames_finished"] > 0)
    server.kill()
    server.start()
    assert submit(server, "short", tmp_path / "b") == second  # the same command finds its job again
    for job_id, name in ((first, "a"), (second, "b")):
        assert share_in_place(server.client.fetch(job_id, tmp_path / name), run.folder) == 1
    assert server.client.job(first)["attempts"] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host", "0.0.0.0"], "a token is needed"),
        (["--model", "none.wsm"], "no such model"),
        (["--model", "maize/best.wsm", "--model", "soy/best.wsm"], "has the same name"),
        (["--allow", "10.0.0.1"], "SCHEME://HOST"),
        (["--root", "."], "inside one another"),
    ],
)
def test_a_server_that_would_be_wrong_does_not_start(options, cause, tmp_path):
    result = cli("serve", *options, cwd=tmp_path)
    assert result.returncode == 2 and cause in result.stderr


def test_a_client_says_when_there_is_no_server(flight, tmp_path):
    result = cli("map", flight.card, "--server", f"http://127.0.0.1:{free_port()}", "--out", tmp_path / "run")
    assert result.returncode == 2 and "cannot be reached" in result.stderr


def test_the_page_sends_a_card_through_a_lost_connection_and_watches_a_feed(
    server, http, media, flight, run, open_page, tmp_path
):
    def row(name):
        return page.locator(".flight", has_text=name)

    shutil.copytree(run.folder, shutil.copytree(flight.card, tmp_path / "card") / "earlier run")
    page, uploads = open_page(server.url), {*(server.storage / "uploads").iterdir()}
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Token").fill(TOKEN)
    press(dialog, "Open")
    page.get_by_role("link", name="Fields").click()
    choose_files(page, "Import…", [flight.boundary])
    dialog.get_by_label("Customer").fill("<i>Oak</i>")
    press(dialog, "Import")
    page.get_by_role("link", name="Flights").click()
    assert http.get("/v1/machine/folders").status_code == 404
    assert http.post("/v1/workspace/cards", json={"path": str(flight.card)}).status_code == 403

    page.route(parts := re.compile("/v1/uploads/.+/.*SRT"), lambda route: route.abort("connectionreset"))
    choose_files(page, "Send a card", tmp_path / "card")
    expect(page.locator("#sending")).to_contain_text("waiting for the connection")
    with page.expect_popup() as other:  # Another flight opens beside this page, so that the upload goes on.
        page.evaluate("location.hash = 'run=0000000000000000'")
    other.value.close()
    page.unroute(parts)
    page.get_by_label("Position").select_option("rtk")
    press(page, "Map 1 field")
    expect(row("<i>Oak</i>").locator(".badge")).to_have_text("Mapped", timeout=90_000)
    assert {*(server.storage / "uploads").iterdir()} <= uploads

    def start_feed(name, path, port):
        press(page, "A live feed")
        expect(dialog.get_by_label("Video")).to_have_value("")
        dialog.get_by_label("Video").fill(media.url("rtsp", path))
        dialog.get_by_label("Telemetry").fill(f"udp://127.0.0.1:{port}")
        dialog.locator("[name=field_id]").select_option(index=1 if name else 0)
        dialog.get_by_label("Name").fill(name or "Dead drone")
        dialog.get_by_label("share one RTK").check()
        press(dialog, "Start")
        expect(page.locator(".feed .status")).to_contain_text("No map yet", timeout=60_000)

    start_feed("", "dead", free_port())
    press(row("Dead drone"), "Stop")
    expect(row("Dead drone")).to_contain_text(re.compile("No map.*No usable video came"))
    expect(page.locator(".feed")).to_have_count(0)
    start_feed("Drone 1", "watched", port := free_port())
    with ThreadPoolExecutor(1) as pool:
        to = "--to", media.url("rtsp", "watched", "publish"), "--mavlink", f"127.0.0.1:{port}"
        assert_grows(page, pool.submit(cli, "replay", flight.card, *to))
    press(page, "Stop")
    expect(page.locator(".feed")).to_have_count(0)

    press(row("<i>Oak</i>").last, "Open")
    expect(page.locator("#figures")).to_contain_text(f"{run.summary['weeds']}weeds")
    expect(page.locator("#subtitle")).to_have_text("<i>Oak</i> · Wed, 20 May 2026")
    page.complaints[:] = [complaint for complaint in page.complaints if not re.search("40[14]", complaint)]


def test_deleting_a_failed_flight_leaves_none_of_its_upload(server, http):
    upload = http.post("/v1/uploads").json()["id"]
    http.put(f"/v1/uploads/{upload}/card/DJI_0001.MP4", content=b"not a video")
    job_id = http.post("/v1/flights", json={"upload": upload, "inputs": ["card"]}).json()["id"]
    wait_for(lambda: server.client.job(job_id)["state"] == "failed")
    (listed,) = (one for one in http.get("/v1/workspace/flights").json()["flights"] if one["id"] == job_id)
    assert listed["can_retry"] and "DJI_0001.MP4: is not a video file" in listed["problem"]
    assert http.delete(f"/v1/jobs/{job_id}").is_success and not (server.storage / "uploads" / upload).exists()
