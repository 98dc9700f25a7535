"""No example both shapes a rule and calibrates it, in `calibrate` or in `evaluate`."""

import numpy as np
import pytest
from cases import questions

import confgen
from confgen.core.curves import Curves
from confgen.core.fitting import setting_aside

USERS = np.arange(900) // 3
DATA = confgen.Samples(*questions(np.random.default_rng(0), 900), columns={"user": USERS})


@pytest.fixture(params=["calibrate", "evaluate"])
def parts(request, monkeypatch):
    """For each calibration: the examples at hand, those set aside, and those that were summed."""
    aside, summed = [], []

    def spy(owner, name, note):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (note(*given), real(*given))[1])

    def set_aside(examples):
        aside.append(set(examples.tolist()))
        summed.append([])

    spy(setting_aside, "fit", lambda _, mask, *__: set_aside(np.flatnonzero(mask)))
    spy(Curves, "breakpoints", lambda _, members: set_aside(members))
    spy(Curves, "sums", lambda _, members, *__: summed[-1].append(set(members.tolist())))

    def run(**options):
        if request.param == "calibrate":
            confgen.calibrate(DATA, 0.7, **options)
            return [(set(range(900)), aside[0], summed[0][-1])]
        plan = confgen.evaluate(DATA, 0.7, splits=3, **options).comparison.plan
        at_hand = [set(np.flatnonzero(~plan.split(k)[0]).tolist()) for k in range(2)]
        return [(at_hand[k], aside[k], summed[k][-1]) for k in range(2)]

    return run


@pytest.mark.parametrize(
    "options", [{"select": confgen.Prefix("auto")}, {"select": "first", "among_answered": True}]
)
def test_what_is_set_aside_does_not_calibrate_and_all_else_does(parts, options):
    for at_hand, aside, summed in parts(**options):
        assert aside
        assert aside < at_hand
        assert summed == at_hand - aside


def test_auto_sets_whole_clusters_aside(parts):
    for _, aside, summed in parts(select=confgen.Prefix("auto"), cluster="user"):
        assert aside
        assert not set(USERS[list(aside)]) & set(USERS[list(summed)])
