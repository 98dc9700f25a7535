"""The steady part of `traffic` without HTTP, so that there is time for many seeds.

One run's agreement varies by about 0.006, so a few runs cannot tell whether the mean reaches γ.
"""

import tempfile
from math import inf

import numpy as np
from tables import markdown
from traffic import BUDGET, GAMMA, REQUESTS, STEADY, recorded

import confgen
from confgen.core.guarantees import guarantee_of
from confgen.core.rules import select_all
from confgen.formats.live_store import FullRun, LiveStore
from confgen.online.full_runs import FullRuns, against_full_run
from confgen.online.learner import Learner, Shared

SEEDS, AT_ONCE = 400, 1000
VOTES = FullRuns(against_full_run(confgen.Task(print, budget=BUDGET)))


def stopped(requests, draws, threshold):
    """Each request's answer and calls."""
    picks = select_all(requests, VOTES.rule.selector, np.full(len(requests), threshold), draws)
    return requests.answers[picks.mask], picks.used


def measure(seed, store):
    rng, questions = np.random.default_rng(seed), np.array(recorded(STEADY))
    store.remove("steady")
    setting = Shared(guarantee_of(GAMMA), lambda job: job(store), lambda work: work())
    setting.rng.seed(seed)
    learner, same, calls = Learner("steady", VOTES, setting, None), 0, 0
    for _ in range(REQUESTS // AT_ONCE):
        requests = confgen.Samples(answers=rng.permuted(rng.choice(questions, AT_ONCE), axis=1))
        votes, draws = requests.answers.reshape(AT_ONCE, BUDGET), rng.random(AT_ONCE)
        under = {inf: stopped(requests, draws, inf)}
        for at, full in enumerate(under[inf][0]):
            ticket = learner.admit()
            threshold = inf if ticket.number else ticket.in_force.policy.threshold
            if threshold not in under:
                under[threshold] = stopped(requests, draws, threshold)
            answer, used = (column[at] for column in under[threshold])
            same, calls = same + (answer == full), calls + used
            if ticket.number:
                learner.ran(ticket, FullRun(votes[at, :used].tolist(), [0] * used, [0] * used))
            else:
                learner.stopped(ticket, used)
    return BUDGET * REQUESTS / calls, same / REQUESTS, learner.figures.totals.alarms


def sections(docs):
    with (
        tempfile.TemporaryDirectory() as folder,
        LiveStore(f"{folder}/live.db", create=True) as store,
    ):
        store.prepare(VOTES.record)
        rows = np.array([measure(seed, store) for seed in range(SEEDS)]).T
    names = {"times fewer calls, net": 2, "the full vote's answer": 4, "false alarms": 2}
    lines = [[f"over {SEEDS} seeds", "mean", "its standard error", "5% quantile", "95% quantile"]]
    for (name, digits), row in zip(names.items(), rows, strict=True):
        figures = row.mean(), row.std(ddof=1) / SEEDS**0.5, *np.quantile(row, [0.05, 0.95])
        lines.append([name, *(f"{one:.{digits}f}" for one in figures)])
    return {"steady": markdown(lines)}
