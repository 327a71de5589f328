"""The Check tab, in a real Chromium, against a `weedscout view` that cannot import torch."""

import re
import time
from functools import partial

import commands
import pytest
import shapely
from browsing import click_ground, pixel_of
from playwright.sync_api import expect

import weedscout
from testkit.servers import free_port

TABLET = {"viewport": {"width": 800, "height": 1180}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def viewing(own_run, tmp_path, monkeypatch):
    """Starts `weedscout view`, always on the same port, and yields its process and its address."""
    (lacking := tmp_path / "lacking").mkdir()
    (lacking / "torch.py").write_text("raise ModuleNotFoundError('No module named torch', name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(lacking))
    return partial(commands.viewing, own_run.folder, "--port", free_port())


@pytest.fixture
def open_page(open_page):
    """No test here looks at pixels, so Chromium draws a quarter of them. The layout is the same."""
    return partial(open_page, device_scale_factor=0.5)


def open_check(page):
    page.get_by_role("tab", name="Check").click()
    ready(page)
    return page


def ready(page):
    """Waits until the question and its whole sheet can be answered."""
    expect(page.locator("#activity")).to_be_empty()
    expect(page.locator("#question")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#sheet img:not([src])")).to_have_count(0)
    if page.locator("#sheet img").count():
        page.wait_for_timeout(350)


def press(page, keys):
    for key in keys:
        ready(page)
        page.keyboard.press(key)


def expect_answered(page, total):
    expect(page.locator("#tally")).to_contain_text(re.compile(rf"^{total} answered"))


def test_a_field_is_taught_tested_and_saved_by_touch(viewing, own_run, open_page):
    with viewing() as (_, url):
        page, before = open_check(open_page(url, **TABLET)), own_run.summary
        crop = own_run.plants.query("in_field and label == 'crop'").get_coordinates().iloc[len(own_run.plants) // 3]
        page.touchscreen.tap(*pixel_of(page, *crop))
        expect(page.locator("#question figcaption")).to_contain_text("The map says crop")
        ready(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 800
        expect(page.locator("#sheet button")).to_have_count(11)
        page.locator("#sheet button").nth(3).tap()
        box = page.get_by_role("button", name="Weed", exact=True).bounding_box()
        for _ in range(2):
            page.touchscreen.tap(box["x"] + 9, box["y"] + 9)
            time.sleep(0.12)
        ready(page)
        expect_answered(page, 11)
        expect(page.locator("#sheet button")).to_have_count(0)  # The odd one out is asked about by itself.
        assert int(re.search(r"(\d+) weed\.$", page.locator("#tally").inner_text())[1]) > before["weeds"] + 30

        page.reload()
        open_check(page).locator("#undo").tap()
        expect(page.locator("#question figcaption")).to_contain_text("You had said weed")
        expect(page.locator("#sheet button")).to_have_count(10)
        ready(page)
        page.get_by_role("button", name="Crop", exact=True).tap()
        expect(page.locator("#tally")).to_contain_text(
            f"11 crop, 0 weed, 0 no plant. On the map: {before['crop_plants']} crop"
        )

        page.get_by_role("button", name="Test the map").tap()
        expect(page.locator("#question figcaption")).to_contain_text("What is this?")
        for plant in range(4):
            ready(page)
            label = weedscout.Review(own_run).spot_checks(1)[0]["label"]
            page.get_by_role("button", name=label.title(), exact=True).tap()
            expect_answered(page, 12 + plant)
        expect(page.locator("#accuracy")).to_contain_text(
            re.compile(r"\d+ to 100%right where it says weed.*where it says crop")
        )

        page.get_by_role("button", name="Save what it has learnt").tap()
        with page.expect_download(timeout=120_000) as download:
            page.get_by_role("button", name="Download model").tap(timeout=120_000)
        assert len(weedscout.read_card(download.value.path()).examples) == 11
    assert "15 plants were checked by eye" in (own_run.folder / "report.html").read_text()


def test_keys_alone_answer_add_and_put_the_rows_right(viewing, own_run, open_page):
    with viewing() as (_, url):
        page = open_check(open_page(url))
        press(page, "lt")
        page.keyboard.type("<b>dock</b>\n")
        press(page, "tscu")
        expect(page.locator("#question figcaption")).to_contain_text("You had said crop")
        expect_answered(page, 1)

        press(page, "r")
        for key in ("Enter", "ArrowRight", "ArrowRight", "Enter"):
            page.keyboard.press(key)
            page.wait_for_timeout(600)  # for the map to glide
        expect(page.locator("#warnings")).to_contain_text("one that the user drew")
        page.get_by_role("button", name="There are no rows").press("Enter")
        expect(page.locator("#rows-found")).to_have_text("No rows were found.")
        page.get_by_label("The distance between rows").press_sequentially("75\n")
        expect(page.locator("#rows-found")).to_contain_text("Rows 75 cm apart")

        page.get_by_label("The distance between rows").blur()
        press(page, "a")
        page.keyboard.press("Enter")
        expect_answered(page, 2)
        assert page.locator("aside b").count() == 0
    assert own_run.plants.query("checked").species.tolist() == ["<b>dock</b>"] * 2


def test_on_a_low_screen_an_answer_goes_only_to_the_similar_plants_in_view(viewing, open_page):
    with viewing() as (_, url):
        page = open_check(open_page(url, viewport={"width": 1366, "height": 680}))
        hidden_from_px = page.locator("#answers").bounding_box()["y"]
        boxes = [tile.bounding_box() for tile in page.locator("#sheet button").all()]
        in_view = sum(box["y"] + 0.6 * box["height"] <= hidden_from_px for box in boxes)
        assert in_view < len(boxes)
        press(page, "w")
        expect_answered(page, 1 + in_view)


def test_the_tally_counts_plants_and_the_questions_outlive_the_server(viewing, own_run, open_page):
    with viewing() as (_, url):
        press(page := open_check(open_page(url)), "l")
        crop = own_run.plants.query("in_field and label == 'crop'").get_coordinates().iloc[40]
        for key, caption in (("c", "The map says crop"), ("w", "You said crop")):
            ready(page)
            click_ground(page, *crop)
            expect(page.locator("#question figcaption")).to_contain_text(caption)
            press(page, key)
        expect(page.locator("#tally")).to_contain_text("1 answered: 0 crop, 1 weed")
        press(page, "a")
        page.mouse.dblclick(*pixel_of(page, *shapely.get_coordinates(own_run.density.union_all().centroid)[0]))
        expect_answered(page, 2)
        press(page, "a")
    assert len(weedscout.Review(own_run).corrections()) == 3

    for key in "sss":
        page.keyboard.press(key)
    expect(page.locator("#question figcaption")).to_contain_text("Waiting for weedscout")
    with viewing():
        press(page, "n")
        expect_answered(page, 3)
