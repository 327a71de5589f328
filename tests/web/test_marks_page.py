"""From a card of pasture to a stick by marking alone, in a real Chromium."""

import io
import shutil

import numpy as np
from browsing import choose_files, click_ground, pixel_of, press
from fields import read_stick
from pasture import EPSG, draw_pasture, hub, lon_lat
from pasture import downloaded as downloaded
from PIL import Image
from playwright.sync_api import expect

import weedscout
from weedscout.models.patches import weights

MAPPING_MS = 180_000


def is_tinted(page, places_m):
    """Says which places the map shows as weed, by their magenta."""
    expect(page.locator("#activity")).to_be_empty()
    page.wait_for_load_state("networkidle")
    rgb = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)
    pixels = np.array([pixel_of(page, *place) for place in lon_lat(places_m)]).round().astype(int)
    return np.array([np.median(np.subtract(*rgb[y - 12 : y + 12, x - 12 : x + 12, :2].T)) > 0 for x, y in pixels])


def test_from_the_card_to_a_stick_by_marking_alone(downloaded, open_page, tmp_path, monkeypatch):
    pasture, drives = draw_pasture(tmp_path / "pasture"), tmp_path / "drives"
    shutil.copytree(pasture.card, drives / "CARD/DCIM")
    monkeypatch.setenv("WEEDSCOUT_DRIVES", str(drives))
    monkeypatch.setenv(weights.FOLDER_VARIABLE, str(tmp_path / "models"))
    with (
        hub(monkeypatch, (downloaded / weights.FILE_NAME).read_bytes()) as asked,
        weedscout.view(tmp_path / "ws") as url,
    ):
        page = open_page(url)
        dialog, tally = page.get_by_role("dialog"), page.locator("#mark-tally")
        choose_files(page, "Import boundaries", pasture.boundary)
        press(dialog, "Import")
        press(page, "Open the card CARD")
        press(page, "Add product")
        for name, text in {"product": "Dock spray", "rate_l_ha": "200"}.items():
            dialog.locator(f"[name={name}]").fill(text)
        press(dialog, "Save")
        page.get_by_label("Position").select_option("rtk")
        page.get_by_label("Model").select_option("patches")
        expect(fetch := page.get_by_role("button", name="Download it from 127.0.0.1 (88 MB)")).to_be_visible()
        assert not asked
        fetch.click()
        expect(fetch).to_be_hidden()
        page.locator("#map-card").click()
        expect(page.locator(".flight .badge", has_text="Mapped")).to_be_visible(timeout=MAPPING_MS)
        page.locator(".flight a").first.click()

        page.get_by_role("tab", name="Check").click()
        expect(page.locator("#mark-advice")).to_contain_text("The whole field is unseen")
        for place in lon_lat([*pasture.docks[:5], *pasture.thistles[:4], pasture.grass[0]]):
            click_ground(page, *place)
        expect(tally).to_contain_text("10 weed, 0 not weed")
        press(page, "Undo")  # The last was a slip.
        press(page.locator("#mark-labels"), "Not weed")
        for place in lon_lat(pasture.grass[:8]):
            click_ground(page, *place)
        expect(tally).to_contain_text("9 weed, 8 not weed")
        expect(page.locator("#mark-accuracy")).to_contain_text("of the weed marks hit (9 of 9")
        assert is_tinted(page, pasture.docks[5:]).all() and not is_tinted(page, pasture.grass).any()

        press(page, "Brush")
        page.mouse.move(*pixel_of(page, *lon_lat(pasture.track)[0]))
        page.mouse.down()
        page.mouse.move(*pixel_of(page, *lon_lat(pasture.track)[-1]), steps=5)
        page.mouse.up()
        expect(tally).to_contain_text("9 weed, 11 not weed")
        with page.expect_download() as saving:
            press(page, "Save these marks")
        assert weedscout.read_card(saving.value.path()).describes_cells
        saving.value.save_as(tmp_path / "<b>docks.wsm")
        choose_files(page, "Use saved marks", tmp_path / "<b>docks.wsm")
        expect(tally).to_contain_text("It also uses 20 from <b>docks.wsm")
        press(page, "Stop using them")
        expect(tally).not_to_contain_text("also uses")

        expect(page.locator("#proposals:not(.stale) img")).to_have_count(4)
        proposal = page.locator("#proposals figure").first
        place = [float(proposal.get_attribute(f"data-{axis}")) for axis in ("lon", "lat")]
        weeds = np.vstack([pasture.docks, pasture.thistles])
        is_weed = (np.abs(lon_lat(weeds) - place) * [74_000, 111_000]).max(axis=1).min() < 0.5
        proposal.locator(".weed" if is_weed else ".crop").click()
        expect(tally).to_contain_text(f"{9 + is_weed} weed, {12 - is_weed} not weed")

        page.get_by_role("tab", name="Spray").click()
        press(page, "Write the stick")
        (drives / "STICK").mkdir()
        page.get_by_label("Display in the cab").select_option("isoxml")
        press(page, "Write to STICK")
        expect(page.get_by_role("heading", name="Written to STICK")).to_be_visible()
    stick = read_stick(drives / "STICK", EPSG)
    assert (stick.rates_at(weeds) == 200).all() and not (stick.rates_at(pasture.far_from_weeds) > 0).any()
