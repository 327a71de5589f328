"""The aligner on flights whose true poses are known."""

from dataclasses import replace

import numpy as np
import pytest

from testkit.synthetic_ties import TELEMETRY, Faults, fly
from weedscout.geo.alignment import observations
from weedscout.geo.alignment.aligner import Aligner
from weedscout.geo.alignment.features import Features
from weedscout.geo.alignment.observations import ControlObservations
from weedscout.geo.alignment.parameters import Bias
from weedscout.geo.alignment.priors import GNSS
from weedscout.geo.rotations import about_vertical

CONSUMER = TELEMETRY["consumer"]


def align(flight, gnss="rtk", control=None):
    aligner = Aligner(flight.recorded_scene(), flight.telemetry, GNSS[gnss], control or ControlObservations.none())
    for frame, features in enumerate(flight.features):
        aligner.add(frame, features)
    aligner.bundle_adjust()
    return aligner


def error_95_m(flight, aligner, relative=False):
    errors_m = flight.errors_m(aligner.scene, aligner.frames)
    return np.quantile(np.linalg.norm(errors_m - relative * np.median(errors_m, axis=0), axis=1), 0.95)


@pytest.mark.parametrize("hovering", [1, 2])
def test_a_few_frames_that_seem_to_hover_do_not_reveal_an_unknown_lag(hovering):
    flight = fly(1, 7, Faults(), seed=0)
    flight.telemetry.lag_sd_s[:], flight.telemetry.velocity_m_s[:hovering] = 7, 0
    assert align(flight).accuracy().absolute_m.min() > 5


def test_the_derivatives_are_those_of_the_misfit():
    aligner = align(fly(2, 4, Faults(k1=-0.05, pitch_deg=-75), seed=0))
    sd_px = np.ones(aligner.tie_points.xy_px.shape[::2])
    before = observations.tie_residuals(aligner.parameters, aligner.tie_points, sd_px)
    step = np.random.default_rng(0).normal(0, 1e-5, aligner.parameters.count)
    aligner.parameters.move(step, aligner.frames)
    after = observations.tie_residuals(aligner.parameters, aligner.tie_points, sd_px)
    predicted = (before.derivatives * step[before.columns]).sum(axis=1) / before.sd
    actual = after.residual / after.sd - before.residual / before.sd
    assert np.abs(actual - predicted).max() < 0.02 * np.abs(actual).max()


@pytest.mark.parametrize(
    "faults",
    [
        Faults(lag_s=0.3),
        Faults(has_gimbal=False, crab_deg=140),
        Faults(has_gimbal=False, pitch_deg=-72),
        Faults(focal_ratio=1.2),
        Faults(height_bias_m=3),
        Faults(k1=-0.1),
        Faults(hills_m=1.2),
        Faults(hills_m=3, follows_terrain=True),
        Faults(repeat_m=6.5),
    ],
    ids=lambda faults: ",".join(name for name, value in vars(faults).items() if value != getattr(Faults(), name)),
)
def test_what_the_telemetry_lacks_or_gets_wrong_is_estimated(faults):
    flight = fly(3, 12, faults, seed=1)
    aligner = align(flight)
    assert aligner.is_tied(aligner.frames).mean() > 0.9
    assert error_95_m(flight, aligner) < 0.08
    assert aligner.scene.cameras[0].distortion[0] == pytest.approx(faults.k1, abs=0.02)
    assert aligner.scene.cameras[0].hfov_deg == pytest.approx(
        flight.truth.cameras[0].hfov_deg, abs=12 if faults.height_bias_m else 5
    )
    assert aligner.parameters.bias[0, Bias.LAG_S] == pytest.approx(
        faults.lag_s, abs=0.05 if faults.has_gimbal else 0.15
    )


def test_a_line_tagged_back_to_front_is_turned_round():
    flight = fly(3, 10, Faults(), seed=2)
    rotation = flight.telemetry.poses.rotation
    rotation[10:20] = about_vertical(np.array([np.pi])) @ rotation[10:20]
    assert error_95_m(flight, align(flight)) < 0.08


def test_false_links_a_row_apart_do_not_bend_the_map():
    flight = fly(3, 12, Faults(), seed=3)
    aligner = align(flight)
    shifted = np.arange(3, len(aligner.tie_points), 7)
    aligner.tie_points.xy_px[shifted, 0, :, 0] += 250 * (-1) ** np.arange(len(shifted))[:, None]  # 0.75 m
    aligner.tie_points.matches[shifted] = 25  # rows are alike, not the same
    false_pairs = set(map(tuple, aligner.tie_points.frames[shifted].tolist()))
    aligner.scene.poses.position_m[:], aligner.scene.poses.rotation[:] = vars(flight.telemetry.poses).values()
    aligner._adjust(aligner.frames, local=False)
    assert not false_pairs & set(map(tuple, aligner.tie_points.frames.tolist()))
    assert error_95_m(flight, aligner) < 0.08


def test_gnss_that_jumps_between_batteries_does_not_tear_the_map():
    flight = fly(4, 10, CONSUMER, seed=4)
    flight.telemetry.poses.position_m[20:] += [1.8, -1.5, 0.7]
    flight = replace(flight, telemetry=replace(flight.telemetry, recording=np.arange(40) // 20))
    assert error_95_m(flight, align(flight, "standard"), relative=True) < 0.4


def test_rtk_that_drops_to_float_does_not_tear_the_map():
    flight = fly(4, 10, Faults(), seed=5)
    flight.telemetry.poses.position_m[24:33] += [0.6, -0.5, 0.4]
    assert error_95_m(flight, align(flight)) < 0.1


def test_markers_remove_the_offset():
    flight = fly(3, 12, CONSUMER, seed=6)
    frames, xy_px = np.array([0, 11, 24, 35]), np.full((4, 2), 1000.0)
    control = ControlObservations(frames, xy_px, flight.truth.to_ground(frames, xy_px)[:, :2])
    assert error_95_m(flight, align(flight, "standard")) > 0.5
    assert error_95_m(flight, align(flight, "standard", control)) < 0.1


def test_frames_that_cannot_be_tied_get_a_wider_error_or_none():
    for faults, gnss in ((Faults(), "rtk"), (CONSUMER, "standard")):
        flight = fly(2, 10, faults, seed=7)
        flight.features[4:7] = [Features.empty()] * 3
        aligner = align(flight, gnss)
        relative_m = aligner.accuracy().relative_m
        assert relative_m[4:7].min() > 1.5 * np.median(relative_m)
        assert (aligner.is_placed(np.arange(3, 8)) == [True, *[faults.has_gimbal] * 3, True]).all()


def test_frames_added_one_by_one_are_placed_at_once_and_settle_to_the_same_map():
    flight = fly(4, 10, replace(CONSUMER, crab_deg=30), seed=8)
    aligner = Aligner(flight.recorded_scene(), flight.telemetry, GNSS["standard"], ControlObservations.none())
    for frame, features in enumerate(flight.features):
        aligner.add(frame, features)
        aligner.update()
        if frame > 12:
            assert np.median(observations.tie_misfits_px(aligner.scene, aligner.tie_points[-2:])) < 2
            assert aligner.is_placed(np.array([frame]))
    aligner.bundle_adjust()
    together = align(flight, "standard")
    apart_m = flight.errors_m(aligner.scene, aligner.frames) - flight.errors_m(together.scene, aligner.frames)
    assert np.abs(apart_m).max() < 0.05


@pytest.mark.parametrize(("kind", "gnss"), [("rtk", "rtk"), ("consumer", "standard")])
def test_the_stated_error_covers_the_true_one_without_much_to_spare(kind, gnss):
    stated, true = [], []
    for seed in range(10):
        aligner = align(flight := fly(3, 10, TELEMETRY[kind], seed, features_a_frame=600), gnss)
        stated.append(np.median(aligner.accuracy().absolute_m))
        true.append(error_95_m(flight, aligner))
    assert (np.array(stated) >= true).sum() >= 9
    assert max(stated) <= 3 * np.quantile(true, 0.95)
