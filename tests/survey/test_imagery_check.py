"""Imagery that cannot show a weed is corrected, or its ground is unseen. It is never called clean."""

import cv2
import numpy as np
import pytest
from helpers import as_photos, assert_mapped_well, codes, compare_weeds, edit_subtitles, notice, refilm, save_photo
from PIL import Image

import weedscout
from testkit.flight_logs import plain
from testkit.media import write_mosaic
from weedscout.errors import ImageryError
from weedscout.models.inference.detector import Detector
from weedscout.stream.decoder import Video
from weedscout.stream.telemetry.reading import read_log
from weedscout.survey.demo.synthetic_field import GSD_M, draw_field

HLG_TRANSFER = 18
BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
BT709_TO_D_GAMUT = [[0.6163, 0.2857, 0.0980], [0.0505, 0.7990, 0.1505], [0.0292, 0.1604, 0.8104]]


@pytest.fixture(scope="module")
def rgb():
    return draw_field(5, 4, np.array([[2.0, 2.0]]), np.random.default_rng(0)).rgb


@pytest.fixture
def map_mosaic(tmp_path):
    def map_mosaic(pixels, name="ortho", **place):
        mosaic = write_mosaic(tmp_path / f"{name}.tif", pixels, **place)
        return weedscout.map_flight(mosaic.path, tmp_path / name, gnss="rtk").summary

    return map_mosaic


@pytest.fixture
def searched_colours(monkeypatch):
    """Gathers the ground's colour in each picture that is searched. The drawn plants are found in almost any light."""
    colours, detect = [], Detector.detect

    def noting(detector, rgb, *given, **named):
        colours.append(ground_colour(rgb))
        return detect(detector, rgb, *given, **named)

    monkeypatch.setattr(Detector, "detect", noting)
    return colours


def ground_colour(rgb):
    return np.median(rgb[::8, ::8], axis=(0, 1))


def assert_true_colours(colours, flight):
    true = np.median([ground_colour(one.rgb) for one in Video(flight.card / "DJI_0001.MP4").read(range(0, 130, 10))], 0)
    assert np.median(colours, axis=0) == pytest.approx(true, abs=4)


def grey(rgb):
    return cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def infrared(rgb):
    """Near infrared, red and green. Leaves are bright in the first."""
    red, green, _ = cv2.split(rgb)
    return np.dstack([np.where(green > red, 220, cv2.add(red, 12)).astype(np.uint8), red, green])


def in_light(rgb, change):
    light = cv2.LUT(rgb, (np.arange(256, dtype=np.float32) / 255) ** 2.2)
    return (255 * change(light).clip(0, 1) + 0.5).astype(np.uint8)


def exposed(rgb, gains):
    levels = np.arange(256)[None, :, None] * np.power(gains, 1 / 2.2)
    return cv2.LUT(rgb, levels.clip(0, 255).round().astype(np.uint8))


def hlg(rgb):
    def curve(light):
        scene = cv2.transform(light, 0.265 * np.float32(BT709_TO_BT2020))
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 0.1)) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)

    return in_light(rgb, curve)


def d_log(rgb):
    def curve(light):
        wide = cv2.transform(light, np.float32(BT709_TO_D_GAMUT))
        return np.where(wide <= 0.0078, 6.025 * wide + 0.0929, np.log10(wide * 0.9892 + 0.0108) * 0.256663 + 0.584555)

    return in_light(rgb, curve)


@pytest.mark.parametrize("spoil", [grey, infrared])
def test_a_mosaic_that_is_not_in_true_colour_is_refused(spoil, rgb, map_mosaic):
    with pytest.raises(ImageryError, match="not in true colour"):
        map_mosaic(spoil(rgb))


def test_grey_video_is_refused(own_flight, map_it):
    refilm(own_flight, lambda number, rgb: grey(rgb))
    with pytest.raises(ImageryError, match="not in true colour"):
        map_it(own_flight)


def test_bands_are_read_by_their_names(rgb, map_mosaic):
    bands = np.dstack([infrared(rgb)[..., 0], rgb[..., ::-1]])
    named = map_mosaic(bands, "named", band_names=["NIR", "Blue", "Green", "Red"])
    assert named["weeds"] == map_mosaic(rgb)["weeds"] > 5
    with pytest.raises(ImageryError, match="its bands are NIR, Red, Green"):
        map_mosaic(rgb, "false", band_names=["NIR", "Red", "Green"])


@pytest.mark.parametrize("white", [65_535, 4095])
def test_a_16_bit_mosaic_gives_the_map_of_its_8_bit_twin(white, rgb, map_mosaic):
    deep = map_mosaic((rgb * (white / 255)).round().astype(np.uint16), "deep")
    assert deep["weeds"] == pytest.approx(map_mosaic(rgb)["weeds"], abs=1) and not deep["unseen_ha"]


def test_an_enlarged_mosaic_claims_no_more_than_its_real_detail(rgb, map_mosaic):
    coarse = cv2.resize(np.tile(rgb, (2, 2, 1)), None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA)
    honest = map_mosaic(coarse, "coarse", gsd_m=5 * GSD_M)
    enlarged = map_mosaic(cv2.resize(coarse, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC), gsd_m=5 * GSD_M / 3)
    assert enlarged["smallest_weed_m"] >= 0.9 * honest["smallest_weed_m"]
    assert "enlarged" in codes(enlarged) - codes(honest)


def test_a_coarse_mosaic_is_not_told_to_fly_at_the_height_of_a_made_up_camera(rgb, tmp_path):
    (report,) = weedscout.inspect(write_mosaic(tmp_path / "ortho.tif", rgb, gsd_m=0.025).path)
    (problem,) = report["problems"]
    assert "25.0 mm" in problem and "80% of the height" in problem and "above the ground" not in problem


@pytest.mark.parametrize("gains", [(2, 2, 2), (0.15, 0.15, 0.15), (1.37, 1, 0.73), (0.73, 1, 1.37)])
def test_exposure_and_white_balance_are_corrected(gains, own_flight, map_it):
    refilm(own_flight, lambda number, rgb: exposed(rgb, gains))
    assert_mapped_well(map_it(own_flight), own_flight)


@pytest.mark.parametrize("gains", [(0.1, 0.1, 0.1), (2, 1, 0.5), (0.4, 1, 2.2)])
def test_ground_of_a_colour_that_no_soil_has_is_searched_in_one_that_some_have(
    gains, rgb, map_mosaic, searched_colours
):
    def is_soil(red, green, blue):
        return green > 65 and 0.85 < red / blue < 2.2

    map_mosaic(spoilt := exposed(rgb, gains))
    assert not is_soil(*ground_colour(spoilt)) and is_soil(*np.median(searched_colours, axis=0))


def test_a_clipped_flight_is_refused_for_its_exposure(own_flight, map_it):
    refilm(own_flight, lambda number, rgb: exposed(rgb, (4, 4, 4)))
    with pytest.raises(ImageryError, match="badly exposed"):
        map_it(own_flight)


@pytest.mark.parametrize(("mode", "curve"), [("hlg", hlg), ("d_log", d_log)])
def test_a_flat_colour_mode_is_converted_and_the_operator_is_told(
    mode, curve, flight, own_flight, map_it, searched_colours, tmp_path
):
    refilm(own_flight, lambda number, rgb: curve(rgb))
    edit_subtitles(own_flight, r"\[focal_len", f"[color_md: {mode}] [focal_len")
    assert_mapped_well(run := map_it(own_flight), own_flight)
    assert_true_colours(searched_colours, flight)
    sentence = notice(run.summary, "colour_converted")["sentence"]
    exported = weedscout.export(run, "isoxml", tmp_path / "stick")
    sheet = (tmp_path / "stick" / exported["instructions"]).read_text("utf-8-sig")
    assert sentence.split(": ")[1] in " ".join(sheet.split())
    assert sentence.split(": ")[1] in (run.folder / "report.html").read_text()


def test_hlg_is_read_from_the_video_when_the_log_does_not_name_it(flight, own_flight, map_it, searched_colours):
    refilm(own_flight, lambda number, rgb: hlg(rgb), transfer=HLG_TRANSFER)
    (own_flight.card / "DJI_0001.csv").write_bytes(plain(read_log(srt := own_flight.card / "DJI_0001.SRT").track))
    srt.unlink()
    assert_mapped_well(run := map_it(own_flight), own_flight)
    assert_true_colours(searched_colours, flight)
    assert "colour_converted" in codes(run.summary)


def test_a_flat_colour_mode_with_no_published_curve_is_refused(own_flight, map_it):
    edit_subtitles(own_flight, r"\[focal_len", "[color_md: dlog_m] [focal_len")
    with pytest.raises(ImageryError, match="no published curve"):
        map_it(own_flight)


def test_compression_raises_the_smallest_weed_and_at_last_leaves_nothing_seen(run, own_flight, map_it, tmp_path):
    refilm(own_flight, every=1, crf="40", preset="veryfast")
    summary = map_it(own_flight).summary
    assert "compressed" in codes(summary) and summary["smallest_weed_m"] > 1.25 * run.summary["smallest_weed_m"]
    refilm(own_flight, lambda number, rgb: np.full_like(rgb, (120, 100, 80)), qp="51", preset="veryfast")
    with pytest.raises(ImageryError, match="too compressed"):
        map_it(own_flight, out=tmp_path / "worse")


def test_each_cause_of_unseen_ground_is_reported_with_its_area(own_flight, map_it):
    def spoil(number, rgb):
        if 5 < number < 45:
            return cv2.blur(rgb, (25, 1))
        return cv2.convertScaleAbs(rgb, alpha=4) if number > 105 else rgb

    refilm(own_flight, spoil)
    summary = map_it(own_flight).summary
    by_cause = summary["unseen_ha_by_cause"]
    assert set(summary["frames"]["rejected"]) == {"blurred", "badly exposed"}
    assert max(by_cause.values()) < 0.35 * summary["field_ha"]
    assert min(by_cause["blurred"], by_cause["badly exposed"]) > 0.1 * summary["field_ha"]
    assert by_cause["blurred"] + by_cause["badly exposed"] == pytest.approx(summary["unseen_ha"], abs=2e-4)
    told = {one["cause"]: one["ground"]["area_ha"] for one in summary["notices"] if one["code"] == "unseen"}
    assert told == {cause: by_cause[cause] for cause in ("blurred", "badly exposed")}


def test_a_cards_other_pictures_are_passed_over_by_their_content(own_flight, map_it):
    photos = sorted(as_photos(own_flight, "DJI_{:04}_T_north.JPG").card.iterdir())
    for number, photo in enumerate(photos):
        with Image.open(photo) as image:
            twin = Image.fromarray((grey, infrared)[number % 2](np.asarray(image)))
            twin.save(photo.with_name(f"IMG_{number}.JPG"), exif=image.getexif(), xmp=image.info["xmp"])
    with Image.open(photos[0]) as image:
        save_photo(own_flight.card / "sunset.JPG", image, 5.6, 52.5, "2026:05:13 20:00:00", GimbalPitchDegree=-5)
    run = map_it(own_flight)
    assert compare_weeds(run, own_flight)[0] > 0.85
    assert run.summary["files_passed_over"] == {"grey or false-colour": len(photos)}
    assert "sunset.JPG" in notice(run.summary, "left_out")["sentence"]
