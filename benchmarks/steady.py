"""Recorded answers, in orders that are not exchangeable, through the gateway's own `Learner`.

There is no HTTP, so that there is time for many seeds: one run's agreement varies by about 0.005.
"""

import random
import sys
import timeit
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from tables import markdown, public_table

import confgen
from confgen.online.credit import OVERDRAFT

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated_traffic import Requests, adversary, simulate

N, SEEDS, STEADY_SEEDS, IN_FLIGHT = 20_000, 20, 100, (1, 16, 200)
VOTE, CASCADE = 0.98, 0.95
HALF, FAULT, SOON = N // 2, 1000, 200
NUMBERS = np.arange(N)
FIRST_SEED = 1000
"""The constants of `Learner` were chosen on lower seeds of the two steady rows."""


@cache
def recorded(name):
    """The answers, one row a question; for a cascade also the scores and costs."""
    if name.startswith("vote"):
        samples = confgen.read(public_table(name))
        return samples.answers.reshape(len(samples), -1)
    samples = confgen.read(public_table(name), score="logprob")
    parts = samples.answers, samples.scores, samples.columns.numbers("cost")
    return [part.reshape(len(samples), -1)[:, [2, 7]] for part in parts]  # GPT-4o mini, GPT-4o


def drawn(rng, name="gsm8k_4omini"):
    return rng.choice(recorded(f"vote_{name}"), N)


def votes(rng, rows, **options):
    return Requests(rng, rng.permuted(rows, axis=1)), VOTE, options


def mixed(rng, other, where, **options):
    return votes(rng, np.where(where[:, None], drawn(rng, other), drawn(rng)), **options)


def smoke(rng):
    rows = drawn(rng)
    rows[:60] = 0
    return votes(rng, rows)


def easy_first(rng):
    rows = drawn(rng)
    return votes(rng, rows[np.argsort([-np.bincount(row + 1).max() for row in rows])])


def cascade(rng, order=lambda misses: NUMBERS):
    parts = recorded("cascade_mmlu")
    rows = rng.integers(len(parts[0]), size=N)
    rows = rows[order(np.ptp(parts[0][rows], axis=1) > 0)]
    return Requests(rng, *(part[rows] for part in parts)), CASCADE, {}


def attacked(rng, make):
    requests, gamma, _ = make(rng)
    return requests, gamma, {"choose": adversary(requests, rng)}


TRAFFIC = {
    "vote: steady": lambda rng: votes(rng, drawn(rng)),
    "each question 20 times in a row": lambda rng: votes(rng, drawn(rng)[NUMBERS // 20]),
    "60 identical smoke tests first": smoke,
    "a step to MedQA": lambda rng: mixed(rng, "medqa_4omini", NUMBERS >= HALF),
    "spells of MathQA": lambda rng: mixed(rng, "mathqa_gpt35", NUMBERS // 500 % 5 == 4),
    "sorted, the easiest first": easy_first,
    "an outage": lambda rng: votes(rng, drawn(rng), down=range(HALF - FAULT, HALF)),
    "a swap for an equal model": lambda rng: votes(rng, drawn(rng), swaps=[HALF]),
    "a swap for GPT-3.5": lambda rng: mixed(rng, "gsm8k_gpt35", NUMBERS >= HALF, swaps=[HALF]),
    "`kill -9`": lambda rng: votes(rng, drawn(rng), kills=[HALF]),
    "cascade: steady": cascade,
    "each 20 times in a row": lambda rng: cascade(rng, lambda _: NUMBERS // 20),
    "all misses last": lambda rng: cascade(rng, lambda misses: misses.argsort(kind="stable")),
    "an adversary": lambda rng: attacked(rng, cascade),
}
FAULTS = ("vote: steady", "an outage", "a swap for an equal model", "`kill -9`")


def measure(name, seed):
    """For each setting: agreement, share of the cost, that share soon after, and passed bounds."""
    requests, gamma, options = TRAFFIC[name](np.random.default_rng(seed))
    settings = [(count, None) for count in IN_FLIGHT] + [(16, 0.95)]
    found = np.full((len(settings), 4), np.nan)
    for row, (count, confidence) in zip(found, settings, strict=True):
        if seed < FIRST_SEED + SEEDS or (count, confidence) == (16, None):
            result = simulate(requests, gamma, seed, count, confidence=confidence, **options)
            shares = 1 / result.saving(), 1 / result.saving(HALF + SOON, HALF + 2 * SOON)
            row[:] = result.agreement, *shares, result.worst_excess(gamma) > OVERDRAFT
    return found


def decision_time():
    rng = np.random.default_rng(0)
    learner = simulate(votes(rng, drawn(rng))[0], VOTE, 0).learner

    def decide():
        if chance := learner.stop_early(learner.route(), random.random()):
            learner.credit.settle(chance, False)

    return timeit.timeit(decide, number=N) / N


def sections(docs):
    lines = [["traffic", *(f"{count} in flight" for count in IN_FLIGHT), "16, `--confidence 0.95`"]]
    soon, errors, passed = [], [], []
    for name in TRAFFIC:
        seeds = STEADY_SEEDS if name.endswith("steady") else SEEDS
        with get_context("spawn").Pool() as pool:
            found = np.array(
                pool.map(partial(measure, name), range(FIRST_SEED, FIRST_SEED + seeds), 1)
            )
        means = np.nanmean(found, axis=0)
        lines.append([name, *(f"{same:.3f} / **{1 / cost:.3g}**" for same, cost, *_ in means)])
        errors.append((found[:SEEDS, :, 0].std(axis=0, ddof=1) / SEEDS**0.5).max())
        passed += [*found[:SEEDS, -1, -1]]
        soon += [f"{1 / means[1, 2]:.1f}"] * (name in FAULTS)
        print(lines[-1], errors[-1], soon, file=sys.stderr)
    facts = (
        f"Standard errors of agreement are at most {max(errors):.4f}. With the confidence, "
        f"{sum(passed):.0f} of {len(passed)} runs ever passed their bound. From {SOON} to "
        f"{2 * SOON} requests after the outage, the equal swap and the kill, the vote took "
        f"{', '.join(soon[1:])} times fewer calls, against {soon[0]} undisturbed. A decision takes "
        f"{1e6 * decision_time():.0f} µs."
    )
    return {"steady": f"{markdown(lines)}\n\n{facts}"}
