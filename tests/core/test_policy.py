"""Using a policy, and its file."""

import asyncio
import itertools
import json
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from cases import questions
from conftest import ROOT

import confgen
from confgen import Samples, calibrate

SCORES, LABELS = questions(np.random.default_rng(0), 400)
COLUMNS = {"kind": ["a", "b"] * 200, "user": np.arange(400) // 2, "w": [1, 2] * 200}
DATA = Samples(SCORES, LABELS, outputs=SCORES.round(), columns=COLUMNS)
POLICY = calibrate(DATA, 0.85)


def test_a_policy_is_immutable():
    with pytest.raises(FrozenInstanceError):
        POLICY.threshold = 0


def test_the_budget_binds_only_selectors_that_stop_early():
    counter = itertools.count()
    assert POLICY.run((k, -9) for k in counter).used == next(counter) == 6
    assert POLICY.select([-9] * 8).used == POLICY.apply([[-9] * 8]).used[0] == 6
    assert len(calibrate(DATA, 0.8, select="filter", require="all").select([9] * 8).indices) == 8


def test_a_sequence_that_ends_too_soon_is_an_error():
    for use in (POLICY.select, lambda scores: POLICY.run(enumerate(scores))):
        for scores in ([-9, -9], []):
            with pytest.raises(confgen.Error, match="promise does not cover"):
                use(scores)
    with pytest.raises(confgen.Error, match="example 1 ended after 2 items"):
        POLICY.apply([[9], [-9, -9]])
    assert POLICY.select([-9, 9]).indices == (0, 1)


@pytest.mark.parametrize("error", [TimeoutError, KeyError, StopAsyncIteration])
def test_a_generators_error_is_not_the_end_of_the_sequence(error):
    def broken():
        yield "a", -9
        raise error

    async def stream():
        for pair in broken():
            yield pair

    with pytest.raises(error):
        POLICY.run(broken())
    with pytest.raises((error, RuntimeError)):
        asyncio.run(POLICY.arun(stream()))


def test_a_nan_score_in_production_is_an_error():
    with pytest.raises(confgen.Error, match="is nan"):
        POLICY.run([("a", -9), ("b", np.nan), ("c", 9)])


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 0.3},
        {"select": confgen.First("ema:0.3", "abstain")},
        {"select": confgen.Prefix("mean:2", distinct=True), "confidence": 0.9},
        {"select": confgen.Prefix(confgen.Auto(answers=True, prune=True))},
        {"select": "span", "require": "recall:0.5", "floor": -0.1},
        {"select": confgen.First(exhausted="abstain"), "among_answered": True, "max_abstain": 0.8},
        {"group": "kind"},
        {"cluster": "user"},
        {"weight": "w", "group": "kind"},
    ],
)
def test_a_policy_survives_its_file(tmp_path, options):
    policy = calibrate(DATA, **{"gamma": 0.7} | options)
    policy.save(tmp_path / "p.json")
    content = json.loads((tmp_path / "p.json").read_text("utf-8"), parse_constant=pytest.fail)
    assert (content["promise"], content["n"], content["budget"]) == (policy.promise, policy.n, 6)
    assert (content["threshold"] == "-inf") == ("gamma" in options)
    assert confgen.load(tmp_path / "p.json") == policy


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests" / "stored").glob("policy-*.json")), ids=lambda p: p.stem
)
def test_stored_policies_still_open_and_select(path):
    policy, content = confgen.load(path), json.loads(path.read_text("utf-8"))
    assert (policy.gamma, policy.n, policy.level) == (
        content["gamma"],
        content["n"],
        content["level"],
    )
    expected = json.loads(path.with_name("selections.json").read_text())[path.stem]
    data = Samples(
        SCORES[:20], outputs=SCORES[:20].round(), columns={k: v[:20] for k, v in COLUMNS.items()}
    )
    assert [list(pick.indices) for pick in policy.apply(data, keys=range(20))] == expected


def test_own_functions_are_passed_in_again(tmp_path):
    def newest(picked, scores, outputs):
        return picked[-2:]

    policy = calibrate(DATA, 0.6, select=confgen.Prefix(max, post=newest), require=max)
    policy.save(path := tmp_path / "p.json")
    with pytest.raises(confgen.Error, match=r"'max'.*accumulate=\.\.\."):
        confgen.load(path)
    with pytest.raises(confgen.Error, match="leave that out"):
        confgen.load(path, select=confgen.Custom(max, grid=[0]))
    loaded = confgen.load(path, accumulate=max, post=newest)
    assert list(loaded.apply(DATA)) == list(policy.apply(DATA))
    assert loaded.promise == policy.promise


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "version 4, which is newer"),
        ({"format": "other"}, "not a policy"),
        ({"threshold": 0.25}, "edited"),
        ({"budget": 0}, "'budget'"),
        ({"surprise": 1}, "'surprise'"),
        (
            {"rule": {"select": "os.system", "require": "any", "monotone": "enforce", "floor": 0}},
            "Unknown selector",
        ),
    ],
)
def test_a_bad_file_is_refused(tmp_path, change, message):
    POLICY.save(path := tmp_path / "p.json")
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | change))
    with pytest.raises(confgen.Error, match=message):
        confgen.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "p.json").write_text(old := '{"format": "confgen-policy"}')

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(confgen.Error, match="No space left"):
        POLICY.save(path)
    assert [one.read_text() for one in tmp_path.iterdir()] == [old]


@pytest.mark.parametrize(
    "accumulate", ["max", "sum", "mean", "mean:3", "ema:0.3", "mix", "max-mix", "record"]
)
def test_a_long_run_stops_where_select_does_without_starting_over(accumulate, monkeypatch):
    scores = np.random.default_rng(0).random((30, 200)) * np.linspace(0.1, 1, 200)
    labels = np.broadcast_to(np.arange(200) > 100, scores.shape)
    policy = confgen.calibrate(
        confgen.Samples(scores, labels), 0.5, select=confgen.Prefix(accumulate)
    )
    monkeypatch.setattr("confgen.core.rules.stop_scores.Seen.block", None)
    for key, row in enumerate(scores.tolist()):
        pairs = iter(enumerate(row))
        assert (
            policy.run(pairs, key=key).used
            == policy.select(row, key=key).used
            == 200 - len(list(pairs))
        )
