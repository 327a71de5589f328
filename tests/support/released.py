"""Comparing what today's code reads with what a released weedscout wrote."""

from pathlib import Path

import pytest

DATA = Path(__file__).parents[1] / "data"
MILLIMETRE_DEG = 1e-8


def assert_holds(now, then, place="summary"):
    """Later code may add keys, but may not drop or change one."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{place}.{key}"
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for number, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}[{number}]")
    else:
        assert now == (pytest.approx(then, rel=0, abs=MILLIMETRE_DEG) if isinstance(then, float) else then), place
