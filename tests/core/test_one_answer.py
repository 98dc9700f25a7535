"""Votes, cascades and best-of-n against their full run: by brute force, and in simulation."""

import asyncio
import re
from itertools import product
from math import inf
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from cases import GAMMAS, LABELS, calibration, threshold_or_none
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import one_answer_threshold, selection, stops
from scipy.special import expit

import confgen
from confgen import Cascade, Samples, Vote, calibrate
from confgen.core.calibration import seeded
from confgen.core.guarantees import guarantee_of
from confgen.core.needed_labels import wanted
from confgen.core.rules import RuleSpec, select_all
from confgen.evaluation.savings import Savings

ANSWERS = st.sampled_from(["a", "a", "b", "c", None])


@st.composite
def cases(draw, kind, labels=LABELS):
    sizes = (
        [draw(st.integers(1, 3)) for _ in range(2)]
        if kind == "cascade"
        else [draw(st.integers(1, 5))]
    )
    lists = (ANSWERS, st.sampled_from([0.25, 0.5, 0.75]), st.sampled_from(labels))
    example = st.tuples(*(st.lists(one, min_size=sum(sizes), max_size=sum(sizes)) for one in lists))
    examples = draw(
        st.lists(example, min_size=1, max_size=8).filter(lambda e: any(any(one[0]) for one in e))
    )
    answers, scores, given = zip(*examples, strict=True)
    stage = [[f"s{k}" for k, size in enumerate(sizes) for _ in range(size)]] * len(examples)
    return sizes, examples, Samples(scores, given, answers=answers, columns={"stage": stage})


RULES = [
    *product(["vote", "cascade", "first"], ["same", "no-worse"], ["keep"]),
    *product(["vote", "cascade"], ["any"], ["keep", "abstain"]),
]


def rule_of(kind, require, exhausted):
    select = (
        "first"
        if kind == "first"
        else {"vote": Vote, "cascade": Cascade}[kind](exhausted=exhausted)
    )
    return {"select": select, "require": require}


@pytest.mark.parametrize(("kind", "require", "exhausted"), RULES)
@settings(max_examples=80)
@given(data=st.data(), gamma=GAMMAS)
def test_the_policy_selects_as_the_definitions_do(kind, require, exhausted, data, gamma):
    sizes, examples, samples = data.draw(cases(kind))
    rule = RuleSpec(**rule_of(kind, require, exhausted)).build()
    draws = seeded(samples, rule, 0)[0]
    paths = [
        stops(kind, sizes, one, u, exhausted == "abstain")
        for one, u in zip(examples, draws, strict=True)
    ]
    at = one_answer_threshold(paths, examples, require, gamma)
    try:
        policy = calibrate(samples, float(gamma), **rule_of(kind, require, exhausted))
    except confgen.Unreachable:
        assert at is None
        return
    found = select_all(samples, policy.selector, np.full(len(examples), policy.threshold), draws)
    picks = [(next(iter(one.indices), None), one.used) for one in found]
    assert picks == [selection(points, at) for points in paths]


@pytest.mark.parametrize(("kind", "require", "exhausted"), RULES)
@settings(max_examples=30)
@given(data=st.data(), gamma=GAMMAS)
def test_every_way_of_selecting_agrees_and_no_call_is_wasted(kind, require, exhausted, data, gamma):
    _, examples, samples = data.draw(cases(kind))
    try:
        policy = calibrate(samples, float(gamma), **rule_of(kind, require, exhausted))
    except confgen.Unreachable:
        return
    for key, ((answers, scores, _), batch) in enumerate(
        zip(examples, policy.apply(samples, keys=range(len(examples))), strict=True)
    ):
        pairs, growing, drawn = list(zip(answers, scores, strict=True)), policy.start(key=key), 0
        while steps := growing.wanted:
            drawn += len(steps)
            for step in steps:
                growing.add(pairs[step])

        async def stream(pairs=pairs):
            for pair in pairs:
                yield pair

        assert batch == growing.finish() == policy.select(scores, answers, key=key)
        assert batch == policy.run(pairs, key=key) == asyncio.run(policy.arun(stream(), key=key))
        assert drawn == batch.used
        steps = [policy.step(scores[:t], answers[:t], key=key) for t in range(batch.used + 1)]
        assert steps == [None] * batch.used + [batch]


@pytest.mark.parametrize("kind", ["vote", "cascade", "first"])
@pytest.mark.parametrize("require", ["no-worse", "any"])
@settings(max_examples=50)
@given(data=st.data(), gamma=GAMMAS)
def test_few_labels_give_the_threshold_of_all(kind, require, data, gamma):
    _, _, whole = data.draw(cases(kind, LABELS[:2]))
    options, labels = rule_of(kind, require, "keep"), whole.labels
    try:
        expected = calibrate(whole, float(gamma), **options).threshold
    except confgen.Unreachable:
        expected = None
    whole.labels = np.full(len(labels), np.nan)
    while len((plan := wanted(calibration(whole, **options), guarantee_of(float(gamma)))).items):
        whole.labels[plan.items[: plan.sure]] = labels[plan.items[: plan.sure]]
    assert threshold_or_none(whole, gamma, **options) == expected
    if require == "no-worse":
        agree = (whole.answers.reshape(len(whole), -1) == 0).all(axis=1)
        assert np.isnan(whole.labels.reshape(len(whole), -1)[agree]).all()


def votes(rng, n, size=15):
    """Simulated: answer 0 is right, and now and then an item has none."""
    chances = rng.dirichlet([0.9, 0.25, 0.15, 0.1], n).cumsum(axis=1)
    numbers = (rng.random((n, size, 1)) > chances[:, None, :3]).sum(axis=2)
    return Samples(labels=numbers == 0, answers=np.array(["0", "1", "2", None])[numbers])


def stages(rng, n, skills=(0.5, 3), costs=(1, 20)):
    """Simulated: each model is surer, and more often right, on easier questions."""
    margin = rng.normal(size=(n, 1)) * 1.5 + skills
    right = rng.random(margin.shape) < expit(margin)
    answers = np.where(right, "0", rng.choice(["1", "2", None], margin.shape))
    columns = {"cost": np.tile(costs, (n, 1)), "model": [[f"m{k}" for k in range(len(costs))]] * n}
    return Samples(
        (margin + right + rng.normal(size=margin.shape)).round(),
        right,
        answers=answers,
        columns=columns,
    )


def often_unreadable(rng, n):
    """Simulated best of six: on half of the questions, no reply has an answer."""
    answers = np.where(rng.random((n, 1)) < 0.5, None, rng.choice(list("aaaab"), (n, 6)))
    return Samples(rng.random((n, 6)), rng.random((n, 6)) < 0.5, answers=answers)


def is_same(samples, own, full):
    """For two masks with one item an example."""
    answers = samples.columns.values("answer")
    pairs = zip(np.flatnonzero(own), np.flatnonzero(full), strict=True)
    return np.array([a == b or answers[a] == answers[b] is not None for a, b in pairs])


FOUR = {"skills": (-2, 1.5, 0, 3), "costs": (1, 1.5, 15, 20)}


@pytest.mark.parametrize("require", ["same", "no-worse"])
@pytest.mark.parametrize(
    ("simulate", "select", "n"),
    [
        (votes, "vote", 99),
        (stages, "cascade", 99),
        (lambda rng, n: stages(rng, n, **FOUR), "cascade", 249),
        (lambda rng, n: stages(rng, n, (1,) * 6, (1,) * 6), "first", 99),
        (often_unreadable, "first", 99),
    ],
    ids=["vote", "two stages", "four stages", "best of n", "unreadable replies"],
)
def test_the_sentence_holds_as_it_is_printed(simulate, select, n, require):
    rng, true, levels, fresh = (
        np.random.default_rng(0),
        [],
        [],
        simulate(np.random.default_rng(1), 8000),
    )
    for seed in range(120):
        policy = calibrate(simulate(rng, n), 0.9, select=select, require=require, seed=seed)
        if not seed:
            full = select_all(fresh, policy.selector, np.full(8000, inf), np.zeros(8000)).mask
        own = select_all(
            fresh, policy.selector, np.full(8000, policy.threshold), rng.random(8000)
        ).mask
        kept = is_same(fresh, own, full)
        if require == "no-worse":
            kept |= fresh.labels[own] >= fresh.labels[full]
        assert fresh.labels[own].mean() >= fresh.labels[full].mean() - (1 - kept.mean()) - 1e-9
        true.append(kept.mean())
        said = re.match(
            r"With 95% confidence, the answer returned is (?:the same as|no worse than) the .*? "
            r"for at least ([\d.]+)%",
            policy.promise,
        )
        levels.append(float(said[1]) / 100)
    assert (
        "Your target of at least 90% is met on average over many calibrations; this one"
        in policy.promise
    )
    assert "best possible" not in policy.promise
    assert 0.9 - 0.009 < np.mean(true) < 0.945
    assert np.mean(np.less(true, levels)) <= 0.09


def test_a_vote_that_abstains_is_right_when_it_answers():
    rng, fresh = np.random.default_rng(0), votes(np.random.default_rng(1), 8000)
    policies = [
        calibrate(votes(rng, 2000), 0.8, select="vote", among_answered=True) for _ in range(40)
    ]
    right = [fresh.labels[policy.apply(fresh).mask].mean() for policy in policies]
    assert np.sum(np.less(right, 0.8)) <= 4
    assert fresh.labels[calibrate(fresh, 0.99, select="vote").apply(fresh).mask].mean() < 0.77


def test_a_cascade_keeps_only_the_stages_that_are_worth_their_cost(tmp_path):
    data = stages(np.random.default_rng(0), 3000, **FOUR)
    policy = calibrate(data, 0.9, select="cascade")
    assert (str(policy.selector), policy.n) == ("cascade (m1, m3)", 2099)
    picks, called = policy.apply(data), set()
    assert set(picks.spent) == {1.5, 21.5}
    assert set(picks.used) == {1, 2}
    assert policy.run(lambda step: called.add(step) or ("0", -9)).indices == (3,)
    assert called == {1, 3}
    assert policy.run([("x", 99), ("y", -9), ("z", 99), ("w", 0)]).outputs == ("w",)
    policy.save(tmp_path / "p.json")
    assert confgen.load(tmp_path / "p.json") == policy
    by_name = calibrate(data, 0.9, select=Cascade(["m1", "m2"]))
    assert by_name.n == 3000
    assert "The full run is the answer of 'm2'" in by_name.promise


@settings(max_examples=15)
@given(seed=st.integers(0, 99), exhausted=st.sampled_from(["keep", "abstain"]))
def test_a_fitted_cascade_decides_live_as_in_a_batch(seed, exhausted):
    data = stages(np.random.default_rng(seed), 600, (1, 1, 1.5, 3), (1, 1, 2, 60))
    policy = calibrate(data, 0.93, select=Cascade(exhausted=exhausted))
    pairs = np.c_[data.columns.values("answer"), data.scores].reshape(-1, 4, 2).tolist()
    for key, batch in zip(range(40), policy.apply(data, keys=range(600)), strict=False):
        assert policy.run(pairs[key].__getitem__, key=key) == batch


def test_a_growing_cascade_has_the_peak_of_its_block():
    rng = np.random.default_rng(0)
    scores, answers = rng.normal(size=(60, 2)), rng.choice(["a", "b", None], (60, 2))
    policy = calibrate(confgen.Samples(scores, answers=answers), 0.7, select="cascade")
    for key in range(60):
        growing = policy.start(key=key)
        growing.add((answers[key, 0], scores[key, 0]))
        assert growing.peak() == policy.selector.stop_score.peaks(growing._seen.block())[-1, 0]


def test_the_full_run_may_be_the_only_policy(tmp_path):
    useless = stages(np.random.default_rng(0), 600, (-9, -9, 3), (15, 15, 20))
    assert str(calibrate(useless, 0.95, select="cascade").selector) == "cascade (m2)"
    cut = Samples(answers=[list("aab")] * 50 + [list("aabbb")] * 10)
    policy = calibrate(cut, 0.9, select="vote")
    assert policy.threshold == inf
    assert "cut short" in policy.promise
    policy.save(tmp_path / "p.json")
    policy = confgen.load(tmp_path / "p.json")
    assert [policy.run(text).used for text in ("aaaaa", "aabbb")] == [3, 5]
    assert policy.apply(Samples(answers=[list("aaaaa")])).used[0] == 3
    assert (
        calibrate(
            Samples(answers=[list("aaa")] * 50 + [list("aabbb")] * 2), 0.9, select="vote"
        ).threshold
        == -inf
    )


def test_a_vote_draws_at_once_what_it_is_sure_to_need():
    policy = calibrate(votes(np.random.default_rng(0), 2000, 40), 0.99, select="vote")
    growing = policy.start(key=0)
    assert len(growing.wanted) == policy.run("a" * 40, key=0).used > 3


@pytest.mark.parametrize(
    "options", [{"confidence": 0.9}, {"group": "g"}, {"cluster": "c"}, {"weight": "w"}]
)
@pytest.mark.parametrize("select", ["vote", "cascade"])
def test_the_stronger_promises_and_evaluate_serve_both(select, options, tmp_path):
    rng = np.random.default_rng(0)
    data = votes(rng, 900) if select == "vote" else stages(rng, 900, **FOUR)
    given = {
        name: {"g": np.arange(900) % 2, "c": np.arange(900) // 2, "w": rng.random(900) + 1}.get(
            one, one
        )
        for name, one in options.items()
    }
    result = confgen.evaluate(data, 0.9, select=select, splits=20, **given)
    row, full = (
        result.table.row(0, named=True),
        result.alternatives.filter(pl.col("rule").str.starts_with("full run")),
    )
    assert row["admissibility"] > 0.9 - 3 * row["error"]
    assert full["accuracy"][0] - 0.1 < row["accuracy"] < full["accuracy"][0]
    measure = "calls" if select == "vote" else "cost"
    assert row[measure] < 0.7 * full[measure][0]


def test_the_alternatives_are_each_model_and_their_best_mix():
    data = stages(np.random.default_rng(0), 500, **FOUR)
    table = confgen.evaluate(data, 0.9, select="cascade", splits=2).alternatives
    assert table["rule"].to_list() == [
        "m0 alone",
        "m1 alone",
        "m2 alone",
        "full run (m3)",
        "best random mix",
    ]
    answers = data.columns.values("answer").reshape(-1, 4)
    read = np.not_equal(answers, None)
    same = [*((answers == answers[:, 3:]) & read).mean(axis=0)[:3], 1]
    assert table["admissibility"].to_list() == pytest.approx([*same, 0.9])
    assert table["cost"][4] == pytest.approx(20 - 18.5 * 0.1 / (1 - same[1]))


def test_an_audit_needs_no_labels_and_sees_harder_traffic():
    rng = np.random.default_rng(0)
    policy = calibrate(votes(rng, 2000), 0.97, select="vote")
    steady = votes(rng, 2000).columns.values("answer").reshape(2000, -1)
    assert not confgen.audit(policy, Samples(answers=steady)).alarm
    assert confgen.audit(policy, Samples(answers=rng.choice(list("ab"), (2000, 15)))).alarm
    assert confgen.audit(policy, Samples(answers=steady[:, :2])).alarm


def test_two_replies_with_no_answer_differ_in_every_figure():
    data = Samples([[0, 1]] * 30 + [[0, 1]] * 30, answers=[[None, None]] * 30 + [["a", "a"]] * 30)
    result = confgen.evaluate(data, 0.3, select="first", require="same", splits=20)
    assert result.alternatives["admissibility"].to_list() == pytest.approx([0.5, 1])
    assert result.table.filter(rule="fixed k")["admissibility"][0] == pytest.approx(0.5, abs=0.1)
    policy = calibrate(data, 0.3, select="first", require="same")
    assert Savings.of(policy, policy.apply(data)).agreement == 0.5
    assert confgen.audit(policy, data).watches[0].admissibility == 0.5


def tied(rng, n):
    """Simulated best of ten, by a verifier with three grades."""
    right = rng.random((n, 10)) < rng.beta(2, 2, (n, 1))
    scores = (rng.normal(size=right.shape) + 1.5 * right).round().clip(0, 2)
    return Samples(scores, right, answers=np.where(right, "0", rng.choice(list("123"), (n, 10))))


@pytest.mark.parametrize("require", ["same", "no-worse"])
def test_best_of_n_breaks_ties_unless_max_is_asked_for(require, tmp_path):
    data = tied(np.random.default_rng(0), 900)
    rules = {"name": "first", "object": confgen.First(), "max": confgen.First("max")}
    table = confgen.evaluate(data, 0.98, select=rules, require=require, splits=30).table
    assert table["admissibility"][:3].to_list() == pytest.approx([0.98, 0.98, 1], abs=0.005)
    assert table["calls"][0] == table["calls"][1] < 0.97 * table["calls"][2]
    for select in rules.values():
        policy = calibrate(data, 0.98, select=select, require=require)
        policy.save(tmp_path / "p.json")
        assert confgen.load(tmp_path / "p.json") == policy
    assert not policy.selector.random
    assert not calibrate(data, 0.6, select="first").selector.random


def test_a_stored_best_of_n_policy_selects_as_it_did():
    policy = confgen.load(Path(__file__).parents[1] / "stored" / "first-same-policy-2.json")
    sequences = [2, 0, 0, 0], [1, 1, 1, 2], [0, 1, 1, 0], [0, 0, 1, 2]
    picks = [policy.step(scores, list("abcd")) for scores in sequences]
    assert [(*one.indices, one.used) for one in picks] == [(0, 1), (3, 4), (1, 4), (3, 4)]
    assert not policy.selector.random


def test_best_of_n_steps_without_a_key_as_the_most_cautious_draw_would():
    data = tied(np.random.default_rng(0), 900)
    policy = calibrate(data, 0.9, select="first", require="same")
    used = np.array([policy.apply(data, keys=np.arange(900) + 900 * k).used for k in range(60)])
    differ = np.flatnonzero(np.ptp(used, axis=0))
    assert len(differ) > 5
    for example in differ[:20]:
        scores = data.scores.reshape(-1, 10)[example]
        steps = (policy.step(scores[:count]) for count in range(11))
        assert next(filter(None, steps)).used == used[:, example].max()


DATA = stages(np.random.default_rng(0), 300, **FOUR)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: calibrate(DATA, 0.9, select="prefix", require="same"), "returns one item"),
        (
            lambda: calibrate(DATA, 0.9, select=Vote(exhausted="abstain"), require="same"),
            "no answer",
        ),
        (lambda: calibrate(DATA, 0.9, select=Cascade(["m3", "m1"])), "in the order of the data"),
        (lambda: calibrate(DATA, 0.9, select=Cascade(["m1", "gpt"])), "Choose one of: m0"),
        (lambda: calibrate(DATA, 0.9, select="cascade", cost="price"), "no column 'price'"),
        (
            lambda: calibrate(Samples([[0] * 3], answers=[list("aab")]), 0.5, select="cascade"),
            "needs their costs",
        ),
        (lambda: calibrate(Samples(answers=[list("ab")] * 9), 0.5, select="cascade"), "no scores"),
        (
            lambda: calibrate(Samples(answers=[list("abc")] * 30), 0.5, select="vote"),
            "nothing to vote on",
        ),
        (
            lambda: calibrate(
                Samples([[0, 0]] * 9, outputs=[["x", "y"]] * 9, answer="number"),
                0.5,
                select="cascade",
            ),
            "No item has",
        ),
        (lambda: calibrate(Samples(answers=[list("aab")] * 9), 0.95, select="vote"), "at least 19"),
        (
            lambda: calibrate(DATA, 0.9, select=confgen.First("auto"), require="same"),
            "cannot serve same",
        ),
        (
            lambda: calibrate(DATA, 0.9, select="cascade").apply(
                Samples(
                    [[0] * 4], answers=[list("aaaa")], columns={"model": [["m1", "m0", "m2", "m3"]]}
                )
            ),
            "same stages",
        ),
        (lambda: calibrate(DATA, 0.9, select="cascade").run(lambda _: ("a", np.nan)), "is nan"),
        (lambda: calibrate(DATA, 0.9, select="cascade").select([0] * 4), "Give the outputs"),
        (lambda: Vote(distinct=True), "Leave out"),
        (lambda: Samples(), "need `scores`"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(confgen.Error, match=message):
        make()


def test_a_log_probability_of_minus_infinity_is_the_least_sure():
    data = Samples([[-inf, 0], [-1, 0]] * 20, answers=[["x", "a"], ["a", "a"]] * 20)
    policy = calibrate(data, 0.95, select="cascade")
    assert policy.run([("a", -1), ("a", 0)]).used == 1
    assert sum(policy.run([("x", -inf), ("a", 0)], key=key).used == 2 for key in range(50)) > 40


def test_the_default_seed_favours_no_ties():
    """All first answers tie, and half are wrong, so the draws alone set the threshold."""
    rng, true = np.random.default_rng(0), []
    for _ in range(400):
        answers = np.c_[rng.choice(["a", "b"], 19), ["a"] * 19]
        policy = calibrate(
            Samples(rng.random((19, 2)) * [0, 1], answers=answers), 0.9, select="cascade"
        )
        fresh = Samples([[0, 0]] * 200, answers=[["b", "a"]] * 200)
        picks = select_all(
            fresh, policy.selector, np.full(200, policy.threshold), np.arange(200) / 200
        )
        true.append(1 - np.mean(picks.used == 1) / 2)
    assert np.mean(true) == pytest.approx(0.9, abs=0.013)


def test_spaces_around_a_cell_make_no_other_answer():
    assert Samples(answers=[["a", " a ", " ", "A"]]).answers.tolist() == [0, 0, -1, 3]


@pytest.mark.parametrize(("cost", "cause"), [("$0.01", "not a number"), (None, "finite number")])
def test_costs_that_cannot_be_read_are_not_left_out_in_silence(cost, cause):
    table = [{"answer": ["a", "a"], "score": [1, 0], "cost": [cost, "0.1"]}] * 30
    with pytest.warns(UserWarning, match=f"Costs are left out.*'cost'.*{cause}"):
        calibrate(confgen.read(table), 0.9, select="cascade")


def test_a_cascade_abstains_on_a_weight_that_no_threshold_serves():
    data = stages(np.random.default_rng(0), 100)
    policy = calibrate(data, 0.9, select="cascade", weight=np.ones(100))
    assert policy.select([1, 0], ["a", "b"], weight=1e6).abstained
