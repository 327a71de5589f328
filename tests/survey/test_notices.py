"""Notices follow the map wherever it goes, and those that are grave stop an export."""

import ast
import re
from dataclasses import replace

import httpx
import pytest
from helpers import cli, coarse_plan, codes, notice
from manual import REPOSITORY
from sharing import shared_flight

import weedscout
from weedscout.errors import WeedscoutError


def test_a_clean_flight_has_no_notice_and_no_unseen_ground(run):
    assert run.summary["notices"] == [] and run.summary["unseen_ha_by_cause"] == {}


def test_a_caution_reaches_the_terminal_the_report_the_api_and_the_stick(tmp_path):
    flight, out = shared_flight(coarse_plan(sidelap=-0.3)), tmp_path / "run"
    mapped = cli("map", flight.card, "--boundary", flight.boundary, "--rate", 200, "--gnss", "rtk", "--out", out)
    summary = weedscout.Run(out).summary
    gap = notice(summary, "unseen")
    assert (gap["severity"], gap["cause"]) == ("caution", "not filmed")
    assert gap["ground"]["area_ha"] == pytest.approx(summary["unseen_ha"], abs=1e-4)
    assert f"{gap['sentence']} {gap['remedy']}" in summary["warnings"]

    exported = weedscout.export(out, "john-deere", tmp_path / "stick")
    sheet = " ".join((tmp_path / "stick" / exported["instructions"]).read_text("utf-8-sig").split())
    with weedscout.view(out) as url:
        state = httpx.get(f"{url}v1/runs/this").json()
    assert gap in exported["notices"] and gap in state["summary"]["notices"]
    assert all(gap["sentence"] in text for text in (mapped.stderr, (out / "report.html").read_text(), sheet))


def test_nothing_is_exported_without_a_boundary(flight, map_it, tmp_path):
    run = map_it(replace(flight, boundary=None))
    assert notice(run.summary, "no_boundary")["severity"] == "stop"
    with pytest.raises(WeedscoutError, match="No boundary was given"):
        weedscout.export(run, "isoxml", tmp_path / "stick")
    assert not (tmp_path / "stick").exists()
    assert "no_boundary" not in codes(weedscout.export(map_it(flight), "isoxml", tmp_path / "stick"))


def test_a_crop_cannot_be_sprayed_from_a_map_that_takes_it_for_weeds(flight, map_it, tmp_path):
    with pytest.raises(WeedscoutError, match="takes the maize for weeds"):
        weedscout.prescribe(run := map_it(flight, model="green"), crop="maize")
    assert weedscout.prescribe(run, crop="Stubble")["options"]["crop"] == "Stubble"
    weedscout.prescribe(map_it(flight, model="default"), crop="maize")
    with pytest.raises(WeedscoutError, match="takes the maize for weeds"):
        weedscout.export(map_it(flight, model="green"), "isoxml", tmp_path / "stick")


def test_no_notice_names_an_option_or_a_command():
    """The page shows them too."""
    sources = [path for folder in ("stream", "survey", "web") for path in (REPOSITORY / folder).rglob("*.py")]
    calls = (node for path in sources for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call))
    notices = [ast.unparse(call) for call in calls if ast.unparse(call.func) == "Notice"]
    assert len(notices) > 40
    assert [text for text in notices if re.search(r"--[a-z]|`weedscout", text)] == []
