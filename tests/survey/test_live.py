"""Live feeds through a real MediaMTX. The flights take real time, so several are flown at once."""

import select
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import av
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from commands import running
from feeds import Flown, SlowWorkers, fly_live, frames_looked_at
from helpers import assert_mapped_well, cli, compare_weeds, live_plan, small_plan
from PIL import Image

import weedscout
from testkit.flight_logs import klv_packet, remux, rows
from testkit.servers import MediaServer, free_port, wait_for
from weedscout.stream.telemetry.reading import read_log
from weedscout.survey.demo.synthetic_flight import fly
from weedscout.survey.frames.stream_segments import read_segments
from weedscout.survey.store.journal import open_journal

PASSWORD = "hunter2hunter2"
AT_ONCE = 4  # Each feed takes about a third of a core.


def through(media, name, scheme="rtsp"):
    return media.url(scheme, name), media.url(scheme, name, "publish")


def by_command(flight, folder, media):
    """With a password, killed on the first line, resumed, and ended by Ctrl-C."""
    port, address, out = free_port(), f"127.0.0.1:{media.ports['rtsp']}/private", folder / "run"
    command = ["live", f"rtsp://pilot:{PASSWORD}@{address}", "--out", out, "--gnss", "rtk", "--rate", 200]
    command += ["--telemetry", f"udp://127.0.0.1:{port}", "--boundary", flight.boundary]
    replay = ["replay", flight.card, "--to", f"rtsp://{address}", "--mavlink", f"127.0.0.1:{port}", "--repeat", 2]
    with running(*command) as first:
        wait_for((out / "live.json").exists, 120)
        with running(*replay) as drone:
            wait_for(lambda: frames_looked_at(out) > 8, 120)
            first.kill()
            killed, frames_kept = first.wait(), {path.name for path in (out / "frames").glob("[!.]*")}
            with running(*command) as second:
                replayed = drone.wait()
                second.interrupt()
                resumed = second.wait()
    flown = Flown(out, printed=killed.stdout + killed.stderr + resumed.stdout + resumed.stderr)
    assert (replayed.returncode, resumed.returncode) == (0, 0), flown.printed
    assert frames_kept <= {path.name for path in (out / "frames").iterdir()}
    return replace(flown, run=weedscout.Run(out))


def with_outage(flight, folder):
    media = MediaServer(folder)

    def outage():
        wait_for(lambda: frames_looked_at(folder / "run"))
        time.sleep(6)  # into the first line
        media.kill()
        time.sleep(5)
        media.start()

    try:
        return fly_live(flight, folder / "run", *through(media, "outage"), during=outage, may_lag=True)
    finally:
        media.kill()


def klv_card(flight, folder):
    copy = replace(flight, card=shutil.copytree(flight.card, folder / "card"))
    track = read_log(srt := copy.card / "DJI_0001.SRT").track
    srt.unlink()
    remux(copy, copy.card / "feed.ts", lambda out: (out.add_data_stream("klv"), [klv_packet(*r) for r in rows(track)]))
    return copy.card


def stalling_card(flight, folder):
    """From the second line on, its stamps are 3 s later: an encoder that stamps frames as they leave has stalled."""
    card = shutil.copytree(flight.card, folder / "card")
    with av.open(str(flight.card / "DJI_0001.MP4")) as source, av.open(str(card / "DJI_0001.MP4"), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux(video=0) if packet.size):
            packet.pts = packet.dts = packet.pts + round(3 / packet.time_base) * (packet.pts * packet.time_base >= 17)
            packet.stream = stream
            copy.mux(packet)
    return card


def crashing_behind(flight, folder, media):
    """The feed is looked at by a machine that has fallen behind, and dies. The command is then repeated."""
    url, to = through(media, "behind")
    port, statuses, crashed_s = free_port(), [], []
    options = {"boundary": flight.boundary, "gnss": "rtk", "telemetry": f"udp://127.0.0.1:{port}"}

    def on_update(status, cells):
        statuses.append(status)
        if status["frames"]["looked_at"] > 12:
            if time.time() - datetime.fromisoformat(status["latest_frame"]["time"]).timestamp() > 5.5:
                crashed_s.append(time.time())
                raise ZeroDivisionError
            time.sleep(2)

    with ThreadPoolExecutor(1) as pool:
        live = pool.submit(weedscout.live, url, folder, on_update=on_update, **options)
        wait_for(lambda: statuses)
        with running("replay", flight.card, "--to", to, "--mavlink", f"127.0.0.1:{port}"):
            error = live.exception(120)
    assert isinstance(error, ZeroDivisionError)
    return Flown(folder, statuses, run=weedscout.live(url, folder, idle_s=1, **options), crashed_s=crashed_s[0])


@pytest.fixture(scope="module")
def flown(live_flight, media, tmp_path_factory):
    flight, new = live_flight, tmp_path_factory.mktemp
    no_gimbal = fly(
        new("long"), live_plan(logs_gimbal=False, crab_deg=20, encoder={"g": "40", "bf": "2", "preset": "superfast"})
    )
    smaller = fly(new("smaller"), small_plan(size_px=(960, 540), lines=1, length_m=6, speed_m_s=1.5))
    push = f"rtmp://127.0.0.1:{free_port()}/live/key"

    def lagging(name, flight, scheme="rtsp", **options):
        return fly_live(flight, new(name), *through(media, name, scheme), may_lag=True, **options)

    cases = {  # The longest go first.
        "command": lambda: by_command(flight, new("command"), media),
        "slow": lambda: fly_live(flight, new("slow"), *through(media, "slow"), workers=SlowWorkers()),
        "late": lambda: fly_live(flight, new("late"), *through(media, "late"), replay=["--delay", 5]),
        "resized": lambda: lagging("resized", flight, cards=[smaller.card, flight.card]),
        "stall": lambda: lagging("stall", flight, cards=[stalling_card(flight, new("card"))]),
        "pushed": lambda: fly_live(no_gimbal, new("pushed"), push, push, listen=True, may_lag=True),
        "klv": lambda: lagging("klv", flight, "srt", cards=[klv], mavlink=False),
        "outage": lambda: with_outage(flight, new("outage")),
        "behind": lambda: crashing_behind(flight, new("behind"), media),
        "blind": lambda: lagging("blind", smaller, "rtmp", mavlink=False),
        "straight": lambda: lagging("straight", smaller, replay=["--lead-in", 0]),
    }
    klv = klv_card(flight, new("klv-card"))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        futures = {name: pool.submit(case) for name, case in cases.items()}
    return lambda name: futures[name].result()


def test_late_video_is_mapped_where_it_was_filmed(flown, live_flight):
    late = flown("late")
    assert_mapped_well(late.run, live_flight)
    live = late.run.summary["live"]
    assert not live["provisional"]
    assert live["delay_s"] == pytest.approx(5 - live_plan().lag_s, abs=0.2)
    assert live["frames"]["dropped"] == 0
    assert {path.name for path in late.out.iterdir()} >= {"density.tif", "plants.gpkg", "prescription.geojson"}


def test_the_map_grows_in_flight_and_is_provisional_until_the_delay_is_known(flown):
    late = flown("late")
    assert len(set(late.cells)) > 8
    mapped = [status for status in late.statuses if status["seen_ha"]]
    assert mapped[0]["provisional"] and mapped[0]["delay_s"] is None
    assert not mapped[-1]["provisional"]
    assert mapped[-1]["delay_s"] == pytest.approx(5 - live_plan().lag_s, abs=0.2)  # The ending would mend a wrong one.
    assert mapped[-1]["seen_ha"] == pytest.approx(late.run.summary["seen_ha"], rel=0.08)
    assert mapped[-1]["weeds"] == pytest.approx(late.run.summary["weeds"], rel=0.2)


def test_a_push_with_long_gops_b_frames_and_no_gimbal_angles(flown, live_flight):
    pushed = flown("pushed")
    assert_mapped_well(pushed.run, live_flight, within_m=0.15)
    assert any(path.suffix == ".jpg" for path in (pushed.out / "frames").iterdir())
    assert pushed.statuses[-1]["seen_ha"] == pytest.approx(pushed.run.summary["seen_ha"], rel=0.08)


def test_klv_over_srt_needs_no_delay(flown, live_flight):
    klv = flown("klv")
    assert compare_weeds(klv.run, live_flight, within_m=0.15)[0] > 0.8
    assert not any(status["provisional"] for status in klv.statuses[-15:])


def test_without_telemetry_there_are_annotated_frames_and_counts(flown):
    blind = flown("blind")
    assert blind.run is None
    assert not (blind.out / "density.geojson").exists()
    counts = pd.read_csv(blind.out / "counts.csv")
    assert len(counts) >= 3 and counts.weeds.sum() > 0 and counts.crop_plants.min() > 0
    red, green, blue = np.asarray(Image.open(blind.out / counts.picture[counts.weeds.idxmax()]), int).T
    assert ((red > 200) & (green < 110) & (blue > 150)).sum() > 20  # the weeds' boxes
    assert "no telemetry" in {status["problem"] for status in blind.statuses}


def test_one_straight_line_stays_provisional_and_cannot_be_exported(flown, tmp_path):
    with pytest.raises(weedscout.WeedscoutError, match=r"cannot be exported\. This live map is provisional"):
        weedscout.export(flown("straight").run, "isoxml", tmp_path)
    summary = flown("straight").run.summary
    assert summary["live"]["provisional"]
    assert summary["position_error"]["absolute_95_m"] > 5
    assert summary["prescription"]["sprayed_share"] > 0.99


def test_the_picture_may_change_size(flown, live_flight):
    run = flown("resized").run
    assert [each["size_px"] for each in run.summary["inputs"]] == [[960, 540], [640, 360]]
    assert compare_weeds(run, live_flight)[0] > 0.75


def test_no_plant_is_misplaced_when_the_delay_changes(flown, live_flight):
    run = flown("stall").run
    assert len(run.summary["inputs"]) == 2
    assert any("its delay changed" in warning for warning in run.summary["warnings"])
    recall, count = compare_weeds(run, live_flight, within_m=0.2)
    assert recall > 0.3 and recall > 0.85 * count


def test_a_finished_run_goes_on_with_its_options_and_loses_nothing(flown, live_flight, tmp_path):
    out, url, stop = flown("late").out, f"rtsp://127.0.0.1:{free_port()}/x", threading.Event()
    before, seen = weedscout.Run(out).summary, []

    def on_update(status, cells):
        seen.append((out / "prescription.geojson").exists())
        boundary.unlink(missing_ok=True)  # as when its stick is pulled in flight
        if len(seen) > 2:
            stop.set()

    boundary = Path(shutil.copy(live_flight.boundary, tmp_path))
    after = weedscout.live(url, out, stop=stop, on_update=on_update, boundary=boundary, gnss="rtk").summary
    assert after["weeds"] == before["weeds"] and after["prescription"]["rate_l_ha"] == 200
    assert all(seen)


def test_an_option_that_came_with_the_next_battery_is_not_lost_in_a_crash(flown, live_flight, tmp_path):
    out, url = shutil.copytree(flown("late").out, tmp_path / "run"), f"rtsp://127.0.0.1:{free_port()}/x"
    field = gpd.read_file(live_flight.boundary).to_crs(32631)
    field.centroid.buffer(1).to_file(pond := tmp_path / "pond.gpkg")
    with pytest.raises(ZeroDivisionError):
        weedscout.live(url, out, exclude=pond, gnss="rtk", on_update=lambda *_: 1 / 0)
    (stop := threading.Event()).set()
    assert weedscout.live(url, out, gnss="rtk", stop=stop).summary["excluded_ha"] == pytest.approx(
        np.pi / 1e4, abs=1e-4
    )


def test_another_days_flight_over_the_same_track_does_not_replace_it(flown, map_it, tmp_path):
    beside = fly(tmp_path, live_plan(lon_lat_deg=(5.600005, 52.500005)))
    with pytest.raises(weedscout.WeedscoutError, match="a live one of another day"):
        map_it(beside, out=(out := flown("late").out))
    assert weedscout.Run(out).summary["live"]


def test_a_card_whose_lens_does_not_suit_the_feed_does_not_replace_it(flown, map_it, tmp_path):
    corner = fly(tmp_path, small_plan(size_px=(960, 720), lines=1, length_m=4))
    (lens := tmp_path / "lens.toml").write_text("width_px = 960\nheight_px = 720\nfocal_px = 666")
    with pytest.raises(weedscout.WeedscoutError, match="holds another flight"):
        map_it(corner, out=shutil.copytree(flown("late").out, tmp_path / "run"), camera=lens)


def test_a_crashed_second_battery_is_mapped_though_the_first_ones_files_are_there(flown, live_flight, tmp_path):
    out = shutil.copytree(flown("late").out, tmp_path / "run")
    with open_journal(out, write=True) as journal:
        frames = journal.manifest()["live_frames"]
        journal.note({"live_frames": frames | {"looked_at": frames["looked_at"] + 1}})
    options, started_s = {"boundary": live_flight.boundary, "rate_l_ha": 200, "gnss": "rtk"}, time.time()

    def on_update(status, cells):
        assert time.time() - started_s < 120, "--idle does not end it"

    run = weedscout.live(f"rtsp://127.0.0.1:{free_port()}/x", out, idle_s=1, on_update=on_update, **options)
    assert run.summary["live"]["frames"]["looked_at"] == frames["looked_at"] + 1


def test_a_card_does_not_replace_ground_that_it_has_not_flown(flown, map_it, tmp_path):
    first_line = fly(tmp_path, live_plan(lines=1))
    with pytest.raises(weedscout.WeedscoutError, match=r"holds (the map of )?another flight"):  # and is of another day
        map_it(first_line, out=flown("resized").out)


def test_a_redirect_is_not_followed(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as camera, socket.create_server(("127.0.0.1", 0)) as other:
        url, elsewhere = (f"rtsp://127.0.0.1:{server.getsockname()[1]}/x" for server in (camera, other))
        with ThreadPoolExecutor(1) as pool:
            live = pool.submit(weedscout.live, url, tmp_path, stop=(stop := threading.Event()))
            for _ in range(2):
                with camera.accept()[0] as caller:
                    caller.recv(4096)
                    caller.sendall(f"RTSP/1.0 302 Moved\r\nCSeq: 1\r\nLocation: {elsewhere}\r\n\r\n".encode())
                    stop.wait(0.3)
            stop.set()
        assert live.result() is None
        assert not select.select([other], [], [], 0)[0]


def test_frames_that_are_dropped_under_overload_are_searched_at_the_end(flown, live_flight):
    slow = flown("slow")
    summary = slow.run.summary
    assert summary["live"]["frames"]["dropped"] > 3
    assert summary["seen_ha"] > max(1.15 * slow.statuses[-1]["seen_ha"], 0.85 * summary["field_ha"])
    sprayed = slow.run.prescription.query("rate_l_ha > 0").union_all()
    assert gpd.GeoSeries.from_xy(*live_flight.weeds_lon_lat_deg.T).intersects(sprayed).mean() > 0.95


def test_a_crash_loses_little_of_the_backlog_of_a_machine_that_is_behind(flown):
    behind = flown("behind")
    with open_journal(behind.out) as journal:
        (leg,) = read_segments(journal)
    assert behind.crashed_s - (leg.start_s + leg.wait_s + max((leg.time_s | leg.waiting_s).values())) < 4
    assert behind.run.summary["seen_ha"] > 1.1 * behind.statuses[-1]["seen_ha"]


def test_an_outage_leaves_an_unseen_gap_and_mapping_resumes(flown, live_flight):
    outage = flown("outage")
    summary, cells = outage.run.summary, outage.run.density
    assert summary["live"]["connections"] == 2
    assert 0.04 < summary["unseen_ha"] / summary["field_ha"] < 0.4
    assert cells.weeds_per_m2.isna().any()
    last_line = cells[cells.bounds.miny == cells.bounds.miny.min()].bounds.maxy.iloc[0]
    assert cells[cells.bounds.miny < last_line].weeds_per_m2.notna().mean() > 0.7
    sprayed = outage.run.prescription.query("rate_l_ha > 0").union_all()
    assert gpd.GeoSeries.from_xy(*live_flight.weeds_lon_lat_deg.T).intersects(sprayed).mean() > 0.95


def test_the_command_resumes_after_a_kill_and_never_shows_its_password(flown, live_flight):
    command = flown("command")
    assert "Live map written" in command.printed
    assert compare_weeds(command.run, live_flight)[0] > 0.8
    assert PASSWORD not in command.printed
    assert not any(PASSWORD.encode() in path.read_bytes() for path in command.out.rglob("*") if path.is_file())


def test_the_card_replaces_the_live_result(flown, live_flight, map_it):
    out = flown("outage").out
    live_frames, live_plants = set((out / "frames").iterdir()), flown("outage").run.plants
    run = map_it(live_flight, out=out)
    assert_mapped_well(run, live_flight)
    assert run.summary["live"] is None and len(run.summary["inputs"]) == 1
    assert not any(path.exists() for path in [*live_frames, out / "live.json"])
    (kept := weedscout.Run(*out.glob("live-*"))).rebuild()  # since the card is of another day
    assert kept.plants.equals(live_plants) and kept.folder.name in "".join(run.summary["warnings"])
    with pytest.raises(weedscout.WeedscoutError, match="holds the map of a card"):
        weedscout.live("rtsp://127.0.0.1:9/x", out)


def test_another_fields_card_does_not_replace_it(flown, map_it, tmp_path):
    elsewhere = fly(tmp_path, live_plan(lon_lat_deg=(5.7, 52.5), lines=1, length_m=4))
    with pytest.raises(weedscout.WeedscoutError, match="another flight"):
        map_it(elsewhere, out=(out := flown("pushed").out))
    assert weedscout.Run(out).summary["live"]


def test_a_push_with_the_wrong_key_is_not_mapped(flight, tmp_path):
    address, stop, statuses = f"rtmp://127.0.0.1:{free_port()}/live/", threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        options = {"listen": True, "stop": stop, "on_update": lambda status, cells: statuses.append(status)}
        live = pool.submit(weedscout.live, address + "rightkey", tmp_path, **options)
        wait_for(lambda: statuses)
        with running("replay", flight.card, "--to", address + "wrongkey"):
            try:
                wait_for(lambda: "another stream key" in statuses[-1]["problem"], 30)
            finally:
                stop.set()
    assert live.result() is None
    assert statuses[-1]["frames"]["looked_at"] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["file:///etc/hostname"], "SCHEME://HOST:PORT"),
        ([f"rtsp://pilot:12/{PASSWORD}@127.0.0.1/x"], "percent-encode"),
        ([f"rtsp://pilot:{PASSWORD}#@127.0.0.1/x"], "percent-encode"),
        (["srt://127.0.0.1:9?mode=listener"], "only these options"),
        (["rtmp://0.0.0.0:1935/live/short", "--listen"], "secret key"),
        (["rtsp://127.0.0.1:9/x", "--telemetry", "flight.srt"], "udp://HOST:PORT"),
    ],
)
def test_bad_addresses_name_their_cause(arguments, cause, tmp_path):
    result = cli("live", *arguments, "--out", tmp_path / "run")
    assert result.returncode == 2 and cause in result.stderr
    assert PASSWORD not in result.stderr and not (tmp_path / "run").exists()


def test_replay_says_when_nobody_listens(flight):
    result = cli("replay", flight.card, "--to", f"rtsp://pilot:{PASSWORD}@127.0.0.1:{free_port()}/x")
    assert result.returncode == 2 and "Start the media server" in result.stderr and PASSWORD not in result.stderr
