"""`confgen run task.toml` beside BARGAIN, replaying GPT-4o mini before GPT-4o."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from BARGAIN import BARGAIN_A, Oracle, Proxy
from cascades import FILES, GAMMAS, LARGE, MINI, samples_of
from tables import markdown

import confgen
from confgen.formats.store import Store

SEEDS = 30


@cache
def recorded(name):
    """By row: whether the two models agree, the small one's log-probability, costs and labels."""
    samples = samples_of(name)
    answers, scores, costs, labels = (
        one.reshape(len(samples), -1)[:, [MINI, LARGE]]
        for one in (
            samples.answers,
            samples.scores,
            samples.columns.numbers("cost"),
            samples.labels,
        )
    )
    return (answers[:, 0] == answers[:, 1]) & (answers[:, 0] >= 0), scores[:, 0], costs, labels


class Replay:
    """Both models for either tool. It notes the rows for which each was called."""

    def __init__(self, name):
        self.name, (self.same, self.scores, self.costs, self.labels) = name, recorded(name)
        self.called = np.zeros(self.costs.shape, bool)

    def proxy_func(self, row):
        self.called[row := int(row), 0] = True
        return "same" if self.same[row] else "other", np.exp(self.scores[row])

    def oracle_func(self, row, proxy_output):
        self.called[int(row), 1] = True
        return proxy_output == "same", "same"

    async def small(self, messages):
        row = int(messages[0]["content"])
        return confgen.Reply(self.proxy_func(row)[0], self.scores[row])

    async def large(self, messages):
        return self.oracle_func(messages[0]["content"], None)[1]


def bargain(replay, rows, gamma, seed):
    proxy, oracle = Proxy(verbose=False), Oracle(verbose=False)
    proxy.proxy_func, oracle.oracle_func = replay.proxy_func, replay.oracle_func
    return BARGAIN_A(proxy, oracle, target=gamma, delta=0.05, verbose=False, seed=seed).process(
        rows
    )


def ours(replay, rows, gamma, seed, confidence=None):
    stages = [{"function": one, "name": one.__name__} for one in (replay.small, replay.large)]
    task = confgen.Task(stage=[{"model": one} for one in stages])
    with tempfile.TemporaryDirectory() as folder:
        with Store(log := Path(folder, "log.db"), create=True) as store:
            store.set("salt", f"{replay.name} {gamma} {seed}")
        confgen.run_all(task, rows, log, gamma=gamma, confidence=confidence)
        columns = confgen.read(log).columns
        return columns.values("output")[columns.numbers("picked") == 1]


TOOLS = {
    "BARGAIN, δ = 0.05": bargain,
    "`run --confidence 0.95`": lambda *given: ours(*given, 0.95),
    "`run`": ours,
}


def measure(job):
    name, gamma, tool, seed = job
    replay = Replay(name)
    outputs = TOOLS[tool](replay, [*map(str, range(len(replay.same)))], gamma, seed)
    same = np.array(outputs) == "same"
    assert same[replay.same].all()  # The outputs are in the order of the rows.
    lost = 100 * np.mean(~same * (replay.labels[:, 1] - replay.labels[:, 0]))
    cost = replay.costs[replay.called].sum() / replay.costs[:, 1].sum()
    return name, gamma, tool, cost, same.mean(), lost


def sections(docs):
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        rows = list(pool.map(measure, product(FILES, GAMMAS, TOOLS, range(SEEDS))))
    table = pl.DataFrame(rows, ["file", "gamma", "tool", "cost", "share", "lost"], orient="row")
    means = table.group_by("file", "gamma", "tool").agg(
        less=1 / pl.col("cost").mean(),
        share=pl.col("share").mean(),
        lost=pl.col("lost").mean(),
        short=(pl.col("share") < pl.col("gamma")).mean(),
    )

    def cells(**among):
        for tool in TOOLS:
            own = means.filter(tool=tool, **among)
            less = np.exp(own["less"].log().mean())
            share, short, lost = own["share", "short", "lost"].mean().row(0)
            yield f"**{less:.2f}** / {share:.3f} / {short:.0%} / {lost:.2f}"

    lines = [["file", "γ", *TOOLS]]
    for gamma in GAMMAS:
        lines += [[f"`cascade_{name}`", gamma, *cells(file=name, gamma=gamma)] for name in FILES]
        lines.append(["**mean**", gamma, *cells(gamma=gamma)])
    return {"batches": markdown(lines)}
