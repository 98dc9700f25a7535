"""What is paid when the samples of one request share their prompt."""

import re
from math import inf

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen
from confgen import Cascade, First, Prefix, Samples, Vote, calibrate
from confgen.core.data import Provenance
from confgen.core.production import Growing
from confgen.core.rules import select_all


def paid(growing, answers, scores, stages, costs, prompts):
    """Drive production item by item. Each round is one request for each stage that it touches."""
    total = 0
    while (steps := growing.wanted) and max(steps.start, len(growing.scores)) < len(answers):
        while len(growing.scores) < steps.start:
            growing.add(None)
        for step in range(steps.start, min(steps.stop, len(answers))):
            shares = step > steps.start and stages[step] == stages[step - 1]
            total += costs[step] - prompts[step] * shares
            growing.add((answers[step], scores[step]))
    return total


@pytest.mark.parametrize(
    "selector",
    [
        *(kind(exhausted=end) for kind in (Vote, Cascade) for end in ("keep", "abstain")),
        Cascade([0, 2]),
        Vote("count"),
        First("record"),
        Prefix(),
    ],
    ids=str,
)
@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    sizes=st.lists(st.sampled_from([1, 2, 3, 6, 9, 140]), min_size=3, max_size=3),
    ragged=st.booleans(),
    trust=st.booleans(),
)
def test_the_prompt_is_paid_once_for_each_round_that_production_draws(
    selector, seed, sizes, ragged, trust
):
    rng, staged = np.random.default_rng(seed), isinstance(selector, Cascade)
    stage = np.repeat(["s0", "s1", "s2"] if staged or seed % 2 else ["s"] * 3, sizes)
    lengths = [len(stage), *rng.integers(1 if ragged else len(stage), len(stage) + 1, 7)]
    answers = [
        rng.choice(["a", "b", "c", None], count, p=rng.dirichlet([2, 1, 0.3, 0.5]))
        for count in lengths
    ]
    scores, prompts = ([rng.integers(1, 9, count) for count in lengths] for _ in range(2))
    costs = [one + rng.integers(0, 5, len(one)) for one in prompts]
    stages = [stage[:count] for count in lengths]
    columns = {"stage": stages, "cost": costs, "prompt_cost": prompts}
    samples = Samples(scores, answers=answers, columns=columns).costed_by(None)
    selector = selector.bound_to(samples, trust and not staged)
    source = Provenance(len(stage), 1, answer=samples.kind, trust_lengths=trust and not staged)
    # Just above 0.75 and 0.875, the step and the draw decide whether a lead of that size stops.
    ties = [0.75 + 2.0**-24 * 0.4, 0.875 + 2.0**-24 * 0.6]
    thresholds = rng.choice([-inf, 0.6, *ties, 0.97, 0.9999, 4.5, 7.5, inf, np.nan], 8)
    draws = rng.random(8)
    expected = [
        paid(Growing(selector, source, at, np.array([draw])), *example)
        for at, draw, *example in zip(
            thresholds, draws, answers, scores, stages, costs, prompts, strict=True
        )
    ]
    assert select_all(samples, selector, thresholds, draws).spent.tolist() == expected


def long_prompts(n=300, **more):
    """A vote of 20, with 1,000 tokens of prompt and 5 of reply."""
    rng = np.random.default_rng(0)
    answers = np.where(rng.random((n, 20)) < rng.beta(4, 1, (n, 1)), "a", "b")
    rows = {"id": np.arange(n * 20) // 20, "answer": answers.ravel(), "cost": 1005.0}
    return pl.DataFrame(rows).with_columns(**more)


def test_the_full_run_and_fixed_numbers_of_samples_pay_the_prompt_once():
    result = confgen.evaluate(
        confgen.read(long_prompts(prompt_cost=1000)), [0.9, 0.98], select="vote", splits=5
    )
    assert result.alternatives["cost"].to_list() == pytest.approx([1005, 1100])
    fixed = result.table.filter(pl.col("rule") != "vote, same")
    assert fixed["cost"].to_list() == pytest.approx((1000 + 5 * fixed["calls"]).to_list())
    assert fixed["calls"].max() > 3


def test_evaluate_pays_as_the_policy_of_each_split_does():
    samples = confgen.read(long_prompts(prompt_cost=1000))
    result = confgen.evaluate(samples, [0.9, 0.98], select="vote", splits=4)
    trial = result.comparison.main
    for gamma, guarantee in enumerate(result.comparison.guarantees):
        means = []
        for tested, split in trial.splits():
            ((curves, (found,)),) = trial.calibration.solved([guarantee], split)
            at = np.full(len(samples), found.threshold)
            picks = select_all(curves.samples, curves.rule.selector, at, curves.draws)
            means.append(picks.spent[tested].mean())
        assert result["cost"][gamma] == pytest.approx(np.mean(means))
    assert 1100 < result["cost"][1] < 0.6 * 1005 * result["calls"][1]


def test_a_cascade_chooses_its_stages_by_what_one_request_costs():
    """Drawn together, the better stage's nine samples are the cheapest there is."""
    rng = np.random.default_rng(0)
    answers = np.where(rng.random((600, 11)) < [0.93, *[0.9] * 9, 1], "a", "b")
    columns = {"stage": [["one", *["nine"] * 9, "last"]] * 600, "cost": [[4, *[3] * 9, 20]] * 600}
    chosen = [
        calibrate(
            Samples(rng.random((600, 11)), answers=answers, columns=columns | more),
            0.95,
            select="cascade",
        ).selector.spans[0]
        for more in ({}, {"prompt_cost": [[0, *[2.99] * 9, 0]] * 600})
    ]
    assert [span.name for span in chosen] == ["one", "nine"]


@pytest.mark.parametrize(
    ("more", "cost"),
    [({"prompt_cost": 0}, None), ({"prompt_cost": 1000, "tokens": 1005}, "tokens")],
)
def test_a_prompt_cost_of_0_or_beside_another_column_changes_nothing(more, cost):
    policy = calibrate(
        samples := confgen.read(long_prompts(**more)), 0.98, select="vote", cost=cost
    )
    picks = policy.apply(samples)
    assert picks.spent.tolist() == (1005 * picks.used).tolist()


@pytest.mark.parametrize("part", [1006, -1])
def test_a_prompt_cost_is_a_part_of_the_cost(part):
    with pytest.raises(confgen.Error, match=r"'prompt_cost' of item 1 of example '0'.*from 0 to"):
        calibrate(confgen.read(long_prompts(prompt_cost=part)), 0.9, select="vote", cost="cost")


def test_the_commands_say_when_one_request_is_cheaper(cli, tmp_path):
    long_prompts(prompt_cost=1000).write_csv(tmp_path / "v.csv")
    options = ["v.csv", "--select", "vote", "--gamma", 0.98]
    for command in (["calibrate", "-o", "p.json"], ["evaluate", "--splits", 5]):
        said = " ".join(cli(*command, *options).stdout.split())
        assert "against 1,100,000 for the full run in one request" in said
        assert "costs more, since each round pays for the prompt again" in said
        assert "times less" not in said
    assert "more than the full run in one request" in said
    assert re.search(
        r"a fixed number of items generated [\d.]+ \(at 1,0\d\d,\d{3} per thousand", said
    )
    cli("apply", "p.json", "v.csv", "-o", "out.csv")
    out = pl.read_csv(tmp_path / "out.csv")
    rounds = (out["spent"] - 5 * out["used"]) / 1000
    assert (rounds.min(), out["used"].min() > 1) == (1, True)
