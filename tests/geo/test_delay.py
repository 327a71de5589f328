"""Finding the delay of live video from the shape of its path."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from weedscout.geo.alignment.delay import estimate_delay, rival_delays
from weedscout.stream.live.clock import Clock

HEIGHT_M = 8.0


def estimate(*flight, **options):
    return estimate_delay(*observed(*flight, **options), expected_s=0.3)


def observed(course_rad, delay_s, seed, logged_course_rad=None, fixes_per_s=10):
    """A drone at 3 m/s on the given course, one value every 0.1 s; its camera faces anywhere, with an unknown lens."""
    rng, time_s = np.random.default_rng(seed), np.arange(len(course_rad)) / 10
    place_m, logged_m = (
        np.cumsum(0.3 * np.exp(1j * course))
        for course in (course_rad, course_rad if logged_course_rad is None else logged_course_rad)
    )
    logged_m = (logged_m + rng.normal(0, 0.04, (len(time_s), 2)) @ [1, 1j])[:: round(10 / fixes_per_s)]
    logged_s = time_s[:: round(10 / fixes_per_s)]
    frames = np.arange(160, len(time_s), 10)
    camera = HEIGHT_M * rng.uniform(0.7, 1.4) * np.exp(1j * rng.uniform(0, 2 * np.pi, len(frames)))
    step, turn = np.r_[np.nan, np.diff(place_m[frames]) / camera[:-1]], np.r_[np.nan, camera[1:] / camera[:-1]]

    def flown(at_s):
        return np.interp(at_s, logged_s, logged_m, np.nan, np.nan), np.full(at_s.shape, HEIGHT_M)

    return time_s[frames] + delay_s, step, turn, flown


def turning(at_s, way=1):
    return way * np.pi * np.clip((np.arange(550) / 10 - at_s) / 5, 0, 1)


@given(st.floats(-2, 18), st.floats(22, 42), st.sampled_from([1, -1]), st.sampled_from([10, 1]), st.integers(0, 99))
def test_one_turn_shows_the_delay(delay_s, turn_at_s, way, fixes_per_s, seed):
    found = estimate(turning(turn_at_s, way), delay_s, seed, fixes_per_s=fixes_per_s)
    assert found.is_known
    assert abs(found.delay_s - delay_s) < 0.2


@given(st.floats(0, 15), st.integers(0, 99))
def test_a_straight_line_shows_nothing_and_says_so(delay_s, seed):
    found = estimate(np.zeros(550), delay_s, seed)
    assert not found.is_known
    assert abs(found.delay_s - delay_s) < 3 * found.sd_s


@given(st.floats(0, 15), st.integers(0, 99))
def test_the_mirror_image_of_a_turn_is_not_that_turn(delay_s, seed):
    assert not estimate(turning(30), delay_s, seed, logged_course_rad=turning(30, -1)).is_known


@given(st.integers(0, 99))
def test_a_delay_that_is_wrong_by_one_repeat_of_the_pattern_is_not_believed(seed):
    """The lines and their turns repeat every 13 s, so 15 s looks much like 2 s."""
    ends_s = 16 + 6.5 * np.arange(5)
    course_rad = sum(
        (-1) ** n * np.pi * np.clip((np.arange(550) / 10 - at_s) / 1.5, 0, 1) for n, at_s in enumerate(ends_s)
    )
    assert np.abs(rival_delays(*observed(course_rad, 15, seed), delay_s=2) - 15).min() < 0.5
    assert not len(rival_delays(*observed(turning(30), 15, seed), delay_s=15))


def test_a_queue_sent_after_an_outage_keeps_its_times_and_a_reboot_does_not():
    clock = Clock()
    assert clock.time_s(500, arrived_s=1000) == 1000
    assert [clock.time_s(stamp_s, arrived_s=1100) for stamp_s in (502, 560, 600)] == [1002, 1060, 1100]
    assert clock.time_s(20, arrived_s=1200) == 1200
