"""A contractor's day in a real Chromium, against `weedscout view` with no run."""

import json
import re
import shutil
import subprocess
from configparser import ConfigParser
from shlex import split

import geopandas as gpd
import httpx
import numpy as np
import pytest
import shapefile
import shapely
from browsing import choose_files, click_ground, press
from commands import viewing
from days import BROOK, CROSSED, EPSG, RIDGE, plug_in, summaries
from days import day as day
from fields import GAL_AC, isoxml_grids
from helpers import cli
from isoxml.util.isoxml_io import isoxml_from_path
from playwright.sync_api import expect

import weedscout
from testkit.servers import wait_for
from weedscout.survey.options.wording import plainly

GALLON_L, MAPPING_MS = 3.785411784, 180_000


@pytest.fixture
def drives(tmp_path, monkeypatch):
    """Its folders stand for the cards and sticks that are plugged in."""
    (tmp_path / "drives").mkdir()
    monkeypatch.setenv("WEEDSCOUT_DRIVES", str(tmp_path / "drives"))
    return tmp_path / "drives"


def client(url):
    address, _, token = url.partition("#token=")
    return httpx.Client(
        base_url=f"{address}v1", headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
    )


def import_files(http, *paths, **more):
    upload = http.post("/uploads").json()["id"]
    for path in paths:
        http.put(f"/uploads/{upload}/{path.name}", content=path.read_bytes())
    return http.post("/workspace/fields/import", json={"upload": upload, **more}).json()


def open_card(http, folder):
    path = f"/workspace/cards/{http.post('/machine/cards', json={'folder': str(folder)}).json()['id']}"
    return path, wait_for(lambda: (card := http.get(path).json())["state"] == "read" and card)


def fields_of(http):
    return [one | http.get(f"/workspace/fields/{one['id']}").json() for one in http.get("/workspace/fields").json()]


def states(http):
    return [flight["state"] for flight in http.get("/workspace/flights").json()["flights"]]


def tasks_on(stick):
    """Yields each task's customer, farm and field, its rates in gallons an acre, and the cells that are on."""
    data, _ = isoxml_from_path(stick / "TASKDATA")
    names = {one.id: one.designator for one in [*data.customers, *data.farms, *data.partfields]}
    for task, (l_ha, transform) in zip(data.tasks, isoxml_grids(stick), strict=True):
        rows, columns = np.nonzero(l_ha)
        cells = shapely.box(*transform @ (columns, rows), *transform @ (columns + 1, rows + 1))
        name = names[task.customer_id_ref], names[task.farm_id_ref], names[task.partfield_id_ref]
        yield name, set((l_ha[l_ha > 0] / GAL_AC).round(2)), cells


def shapefiles_on(stick):
    for name in (RIDGE, BROOK):
        (path,) = stick.glob(f"Rx/{name[0][:5]}*_{name[1]}_{name[2]}_GPA.shp")
        with shapefile.Reader(path) as file:
            on = [one for one in file.shapeRecords() if one.record["RATE"]]
        yield name, {one.record["RATE"] for one in on}, [shapely.geometry.shape(one.shape) for one in on]


def gallons_of(patches_lon_lat, field_m, section_m=3):
    """Works out what 20 gal/ac takes if a section opens wherever it touches a patch, driving north or east."""
    patches_m = gpd.GeoSeries(patches_lon_lat, crs=4326).to_crs(EPSG).buffer(1e-3).union_all() & field_m
    areas_m2 = []
    for across in np.eye(2):
        moved = [shapely.affinity.translate(patches_m, *across * m) for m in np.linspace(-0.5, 0.5, 31) * section_m]
        areas_m2.append((shapely.union_all(moved) & field_m).area)
    return np.mean(areas_m2) / 1e4 * 20 * GAL_AC / GALLON_L


def assert_holds_what_the_page_shows(page, day, found):
    found, gallons = {name: rest for name, *rest in found}, []
    assert found.keys() == {RIDGE, BROOK}
    for name, (rates, patches) in found.items():
        shown = page.locator("#stick-fields tr", has_text=" / ".join(name)).locator("td").nth(1).inner_text()
        gallons.append(float(shown.removesuffix(" gal")))
        assert rates == {20} and gallons[-1] == pytest.approx(gallons_of(patches, day.fields_m[name]), rel=0.1)
    mix, product = page.locator("#mixes tbody td").all_inner_texts()
    assert float(mix.removesuffix(" gal")) == pytest.approx(sum(gallons) + 2 / GALLON_L, abs=0.002)
    assert float(product.removesuffix(" fl oz")) == pytest.approx(float(mix.split()[0]) * 22 / 20, abs=0.002)
    return f"{mix} with {product} of product"


def test_two_days_from_an_empty_workspace_to_the_stick(day, drives, open_page, tmp_path):
    with viewing(tmp_path / "workspace") as (process, url):
        page, stick = open_page(url), drives / "STICK"
        dialog = page.get_by_role("dialog")
        choose_files(page, "Import boundaries", day.boundaries.parent.iterdir())
        expect(dialog).to_contain_text("4 fields: 4 new")
        press(dialog, "Import")
        card = plug_in(day, drives / "DJI")
        before = sorted(card.rglob("*"))
        press(page, "Open the card DJI")
        crossed = page.locator("#visits li", has_text=CROSSED[2])
        expect(crossed).to_contain_text(re.compile(r"only crossed.*\d+% filmed"))
        expect(crossed.get_by_role("checkbox")).not_to_be_checked()
        expect(page.locator("#card-problems")).to_contain_text("No fault was found")

        press(page, "Add sprayer")
        for label, text in {"Name": "Boom", "Section width": "3", "Left in lines": "2"}.items():
            dialog.get_by_label(label).fill(text)
        press(dialog, "Save")
        press(page, "Add product")
        dialog.get_by_label("Gallons, acres").check()
        for name, text in {"product": "Liberty", "rate_l_ha": "2000", "dose": "22", "price": "60"}.items():
            dialog.locator(f"[name={name}]").fill(text)
        press(dialog, "Save")
        expect(dialog.locator("label", has_text="Rate of mix")).to_contain_text("between 0.0107 and 534.5 gal/ac")
        dialog.get_by_label("Rate of mix").fill("20")
        press(dialog, "Save")
        page.get_by_label("Position").select_option("rtk")
        press(page, "Map 2 fields")
        expect(page.locator(".flight .badge", has_text="Mapped")).to_have_count(2, timeout=MAPPING_MS)
        assert sorted(card.rglob("*")) == before and not list(tmp_path.glob("workspace/**/*.MP4"))

        page.get_by_role("link", name="Write the stick").click()
        stick.mkdir()
        (stick / "notes.txt").write_text("mine")
        for display, read in {"john-deere": shapefiles_on, "isoxml": tasks_on}.items():
            page.get_by_label("Display in the cab").select_option(display)
            expect(page.locator("#stick-done")).to_be_hidden()
            press(page, "Write to STICK")
            expect(page.get_by_role("heading", name="Written to STICK")).to_be_visible()
            tank = assert_holds_what_the_page_shows(page, day, read(stick))
            sheet = re.search(r"MIX_\S+\.txt", page.locator("#stick-done").inner_text())[0]
            assert tank in (stick / sheet).read_text("utf-8-sig")
        assert page.locator("main b, aside b").count() == 0
        page.get_by_role("link", name="Settings").click()
        press(page, "Quit weedscout")
        press(dialog, "Quit")
        assert process.wait(60).returncode == 0
        page.complaints.clear()  # the refused rate
        page.goto("about:blank")

    # A week later the card still holds the first day, the terminal has written to the stick, and the folder has moved.
    with (stick / "TASKDATA/TASKDATA.XML").open("a") as file:
        file.write("<!-- the terminal's record -->")
    with weedscout.view(moved := shutil.move(tmp_path / "workspace", tmp_path / "moved")) as url:
        expect((page := open_page(url)).locator(".flight .badge", has_text="Mapped")).to_have_count(2)
        page.evaluate("window.clicks = 0; addEventListener('pointerdown', () => clicks++, true)")
        plug_in(day, card, "2026-05-27")
        press(page, "Open the card DJI")
        press(page, "Map 2 fields")
        expect(page.locator(".flight .badge", has_text="Mapped")).to_have_count(4, timeout=MAPPING_MS)
        page.get_by_role("link", name="Write the stick").first.click()
        press(page, "Write to STICK")
        press(page, "Move it aside")
        expect(page.locator("#stick-done")).to_contain_text("is now in EARLIER")
        assert page.evaluate("clicks") == 5
        assert_holds_what_the_page_shows(page, day, tasks_on(stick))
        page.complaints.clear()  # the stick that was in the way
    assert "terminal's record" in next(stick.glob("EARLIER/*/TASKDATA/TASKDATA.XML")).read_text()
    assert (stick / "notes.txt").read_text() == "mine" and len(list(moved.glob("runs/2026-05-27_*/report.html"))) == 2


def test_fields_are_searched_drawn_and_updated_by_a_second_import(day, open_page, tmp_path):
    with weedscout.view(tmp_path / "workspace") as url, client(url) as http:
        page = open_page(f"{url}&fields", viewport={"width": 768, "height": 1024}, has_touch=True)
        dialog = page.get_by_role("dialog")
        choose_files(page, "Import", [day.boundaries])
        expect(page.locator("#problem")).to_contain_text("its .shx and .dbf and .prj must be chosen too")
        choose_files(page, "Import", day.boundaries.parent.iterdir())
        press(dialog, "Import")
        expect(page.locator("#field-rows a")).to_have_count(4)
        expect(page.locator("#problem")).to_be_hidden()
        page.get_by_label("Search the fields").fill("nor rid")
        expect(page.locator("#field-rows a")).to_have_count(1)
        page.locator("#field-rows a").click()

        pond = gpd.GeoSeries([day.fields_m[RIDGE].centroid.buffer(1).envelope], crs=EPSG).to_crs(4326)[0]
        press(page, "Draw an exclusion")
        for corner in pond.exterior.coords[:4]:
            click_ground(page, *corner)
        press(page, "Finish")
        expect(page.get_by_role("button", name="Remove drawn exclusions")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 768

        layer = gpd.read_file(day.boundaries)
        layer.geometry = layer.scale(0.9, 0.9).where(layer.FARM_NAME == "Home", layer.geometry)
        layer.assign(CLIENT_NAM=layer.CLIENT_NAM.str.upper()).to_file(again := tmp_path / "again.geojson")
        assert import_files(http, again).items() >= {"added": 0, "updated": 2, "unchanged": 2}.items()
        fields = fields_of(http)
        assert [field["name"] for field in fields if field["exclusions"]] == ["North"] and len(fields) == 4

        page.get_by_role("link", name="Fields").first.click()
        page.get_by_role("link", name="Draw").click()
        page.get_by_label("Go to a latitude").fill("48.4, 11.7")
        page.keyboard.press("Enter")
        for corner in ((11.7, 48.4), (11.701, 48.4), (11.701, 48.4006)):
            click_ground(page, *corner)
        press(page, "Finish")
        for label, text in zip(("Customer", "Farm", "Field"), ("ridge", "home", "LANE"), strict=True):
            dialog.get_by_label(label, exact=True).fill(text)
        press(dialog, "Save")
        expect(dialog).to_contain_text("already have a field with this name")
        dialog.locator("[name=field_name]").fill("Corner")
        press(dialog, "Save")
        expect(page.locator("#field-about")).to_have_text(re.compile(r"ridge · home · 0.2[45]\d* ha"))
        assert not list(tmp_path.glob("workspace/uploads/*"))
        page.complaints.clear()


def test_the_page_asks_before_it_is_left_during_an_upload_and_leaves_nothing(day, open_page, tmp_path):
    with weedscout.view(tmp_path) as url:
        page, asked = open_page(url), []
        page.on("dialog", lambda dialog: asked.append(dialog.type) or dialog.accept())
        page.route(last_part := re.compile(r"/fields\.shx"), lambda route: route.abort("connectionreset"))
        choose_files(page, "Import boundaries", sorted(day.boundaries.parent.iterdir()))
        expect(page.locator("#offline")).to_be_visible()
        assert list(tmp_path.glob("uploads/*/fields.shp"))
        with page.expect_request(last_part):  # It tries again.
            pass
        page.goto("about:blank")
        wait_for(lambda: page.wait_for_timeout(100) or not any(tmp_path.glob("uploads/*")), 20)
        assert asked == ["beforeunload"]


def test_each_kind_of_boundary_file_brings_its_names_and_exclusions(tmp_path):
    field, pond = shapely.box(11.7, 48.4, 11.702, 48.401), shapely.box(11.7005, 48.4002, 11.701, 48.4005)
    rings = (
        f'<PLN A="{kind}"><LSG A="1">' + "".join(f'<PNT A="2" C="{y}" D="{x}"/>' for x, y in shape.exterior.coords)
        for kind, shape in ((1, field), (3, pond))
    )
    owners = '<CTR A="CTR1" B="Oak"/><FRM A="FRM1" B="Hof"/>'
    task = f'{owners}<PFD A="PFD1" C="Süd" E="CTR1" F="FRM1">{"</LSG></PLN>".join(rings)}</LSG></PLN></PFD>'
    (tmp_path / "TASKDATA.XML").write_text(f"<ISO11783_TaskData>{task}</ISO11783_TaskData>", "utf-8")
    gpd.GeoDataFrame({"Name": ["Top", "Pond 1"]}, geometry=[field, pond], crs=4326).to_file(tmp_path / "a.kml", "KML")
    columns = {"Grower": ["Hill"] * 2, "Farm": ["Bay"] * 2, "Field": ["7", "Tree"], "type": ["boundary", "obstacle"]}
    gpd.GeoDataFrame(columns, geometry=[field, pond], crs=4326).to_file(tmp_path / "b.geojson")
    (tmp_path / "c.geojson").write_text("{")
    with weedscout.view(tmp_path / "workspace") as url, client(url) as http:
        result = import_files(http, *tmp_path.glob("*.*"), customer="Given")
        fields = fields_of(http)
    assert [problem.partition(" (")[0] for problem in result["problems"]] == ["c.geojson: cannot be read as a boundary"]
    names = [(field["customer"], field["farm"], field["name"]) for field in fields]
    assert names == [("Given", "", "Top"), ("Hill", "Bay", "7"), ("Oak", "Hof", "Süd")]
    assert all(shapely.geometry.shape(field["exclusions"]).equals(pond) for field in fields)


def test_the_work_goes_on_after_a_cancel_a_kill_and_a_missing_card(day, drives, tmp_path):
    card, folder = plug_in(day, drives / "DJI"), tmp_path / "workspace"
    with viewing(folder) as (process, url), client(url) as http:
        import_files(http, *day.boundaries.parent.iterdir())
        path, opened = open_card(http, card)
        keys = [visit["key"] for visit in opened["visits"] if visit["is_suggested"]]
        first, second = (job["id"] for job in http.post(f"{path}/flights", json={"visits": keys}).json())
        assert http.post(f"{path}/flights", json={"visits": keys}).status_code == 409
        http.post(f"/jobs/{first}/cancel")
        wait_for(lambda: http.post(f"/jobs/{first}/retry").is_success)
        wait_for(lambda: list(folder.glob("runs/*/frames/[!.]*")))
        assert "is open already, at " + url in cli("view", folder, "--no-browser").stdout
        process.kill()
    card.rename(away := tmp_path / "pulled out")
    with weedscout.view(folder) as url, client(url) as http:
        assert "waiting" in states(http) and set(states(http)) <= {"waiting", "ready"}
        away.rename(card)
        wait_for(lambda: states(http) == ["ready"] * 2, 180)
        assert [visit["earlier"] for visit in open_card(http, card)[1]["visits"]] == ["mapped", "mapped", "none"]
        assert summaries(folder / "runs").keys() == {RIDGE, BROOK}
        assert http.delete(f"/jobs/{second}").is_success
    (summary,) = folder.glob("runs/*/summary.json")
    summary.unlink()  # as a kill leaves it while a prescription is being saved
    with weedscout.view(folder) as url, client(url) as http:
        wait_for(lambda: http.get("/workspace/flights").json()["flights"][0]["map"])


def test_only_the_laptops_own_page_browses_folders_and_writes_sticks(day, open_page, tmp_path):
    with weedscout.view(tmp_path / "workspace") as url, client(url) as http:
        stick = {"runs": ["0" * 16], "display": "isoxml", "folder": str(tmp_path)}
        calls = [("GET", "drives", None), ("GET", "folders", None), ("POST", "cards", {"folder": "/"}), ("POST", "stick", stick), ("POST", "quit", None)]  # fmt: skip
        strangers = {"Authorization": "Bearer wrong"}, {"Host": "example.org"}, {"Origin": "http://example.org"}
        for method, path, body in calls:
            replies = (http.request(method, f"/machine/{path}", json=body, headers=headers) for headers in strangers)
            assert [reply.status_code for reply in replies] == [401, 403, 403]
        assert http.get("/machine/folders", params={"path": str(day.card)}).json()["videos"] == 1
        assert http.post("/flights", json={"inputs": [str(day.card)]}).status_code == 404
        path, card = open_card(http, day.card)
        assert [visit["name"] for visit in card["visits"]] == ["Unknown field"] and str(
            day.card.parent
        ) not in json.dumps(card)
        for option in ("model", "camera"):
            assert http.put(f"{path}/options", json={"model": "default", option: __file__}).status_code in (403, 422)

        page = open_page(url.partition("#")[0])
        for token in ("wrong", "“wröng”"):
            page.locator("[name=token]").fill(token)
            press(page, "Open")
            expect(page.get_by_role("dialog")).to_contain_text("That token is not right")
        page.locator("[name=token]").fill(f"“{url.partition('=')[2]}”")
        press(page, "Open")
        expect(page.get_by_role("link", name="Open the card card")).to_be_visible()
        page.complaints.clear()


def test_a_tablet_sees_the_open_cards_and_nothing_else_of_the_laptop(day, tmp_path, monkeypatch):
    monkeypatch.setattr("weedscout.web.viewer.is_loopback", lambda host: False)  # as if 127.0.0.2 were the network's
    with weedscout.view(tmp_path, host="127.0.0.2") as url, client(url.own_url) as laptop, client(url) as tablet:
        tablet.headers["Host"] = "laptop.local"
        path, _ = open_card(laptop, day.card)
        assert tablet.get(path).json()["tracks"] and laptop.get("/workspace").json()["tablet_url"] == url
        assert tablet.get("/workspace").json().items() >= {"is_own_machine": False, "folder": None}.items()
        assert {tablet.get(f"/machine/{path}").status_code for path in ("drives", "folders")} == {403}


def test_the_launcher_opens_its_workspace_and_replaces_nobody_elses_file(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    for _ in range(2):
        launcher = weedscout.add_launcher(folder := tmp_path / "My 100% fields")
    (entry := ConfigParser()).read(launcher)
    words = split(entry["Desktop Entry"]["Exec"])
    assert words[-2:] == ["view", str(folder)] and launcher.parent == tmp_path / "Desktop"
    process = subprocess.Popen([*words, "--no-browser"], stdout=subprocess.PIPE, text=True)
    with process, client(process.stdout.readline().split()[-1]) as http:
        http.post("/machine/quit")
    assert process.returncode == 0 and (folder / "workspace.sqlite").is_file()
    launcher.write_text("mine")
    assert "weedscout did not make it" in cli("launcher").stderr


@pytest.mark.parametrize(
    ("message", "plain"),
    [
        ("/media/My drives/My card/DJI_1.MP4: is cut short, at 5 L/ha.", "DJI_1.MP4: is cut short, at 5 L/ha."),
        (r"C:\Users\Me\a.MP4 and C:\Users\Me\b.MP4 differ. Choose one with --boundary.", "a.MP4 and b.MP4 differ."),
        ("Give its height above the ground with --height METRES.", "Give its height above the ground under Drone and model."),
        ("rtsp://10.0.0.1/live: no video came. Start `weedscout live` first.", "rtsp://10.0.0.1/live: no video came."),
    ],
)  # fmt: skip
def test_the_pages_messages_name_no_option_and_no_folder(message, plain):
    assert plainly(message) == plain
