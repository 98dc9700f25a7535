"""`as-good` and the router, from an empty store, with recorded results in place of a judge.

Mixtral's reply is clearly worse where GPT-4's was right and its own was wrong. The models are
priced at $0.60 a million tokens, and at $10 and $30. MMLU's replies were not recorded, so each is
taken to have 200 tokens.
"""

import json
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from replays import as_traffic
from scipy import stats
from tables import DATA, markdown

import confgen

PRICES = {"small": {"input": 0.6, "output": 0.6}, "large": {"input": 10, "output": 30}}
GAMMAS = 0.95, 0.9


def mmlu():
    rows = pl.read_parquet(DATA / "router_mmlu_routellm.parquet").iter_rows(named=True)
    texts = {name: f"{name} " + "and " * 199 for name in PRICES}
    return [(row["input"], texts, row["gpt4_correct"] > row["mixtral_correct"]) for row in rows]


def gsm8k():
    table = pl.read_parquet(DATA / "prose_gsm8k_routellm.parquet")
    small, large = (table.filter(step=step).sort("id").iter_rows(named=True) for step in (0, 1))
    return [
        (
            ours["input"],
            {"small": ours["output"].strip(), "large": theirs["output"].strip()},
            theirs["admissible"] > ours["admissible"],
        )
        for ours, theirs in zip(small, large, strict=True)
    ]


@dataclass
class Recorded:
    """The two models and the judge, with their own bill after each request."""

    rows: list
    costs: list = field(default_factory=list)
    large_calls: int = 0

    def __post_init__(self):
        self.by_input = {text: (replies, is_worse) for text, replies, is_worse in self.rows}
        self.asked = 0

    def cost(self, name, prompt, reply):
        return (len(prompt) * PRICES[name]["input"] + len(reply) * PRICES[name]["output"]) / 4e6

    def reply(self, name, prompt, text):
        self.costs.append((self.asked, self.cost(name, prompt, text)))
        return confgen.Reply(text, tokens=len(text) // 4, prompt_tokens=len(prompt) // 4)

    def task(self, has_router, is_judge_priced):
        def model(name):
            async def generate(messages):
                self.large_calls += name == "large"
                prompt = messages[-1]["content"]
                self.asked += prompt not in self.seen
                self.seen.add(prompt)
                return self.reply(name, prompt, self.by_input[prompt][0][name])

            return {"function": generate, "name": name, "price": PRICES[name], "concurrency": 8}

        async def recorded(example, output, full_output):
            return not self.by_input[example["input"]][1]

        async def as_a_model(messages):
            question = messages[0]["content"]
            shown = json.loads(question.split("\n\n")[1])
            replies, is_worse = self.by_input[shown.pop("conversation")[0]["content"]]
            ours = next(name for name, text in shown.items() if text != replies["large"])
            verdict = ours.split()[1] if is_worse else re.findall(r"\d+", question)[-1]
            return self.reply("large", question, f"{verdict} ")

        self.seen, judge = (
            set(),
            {"function": as_a_model, "name": "judge", "price": PRICES["large"]},
        )
        return confgen.Task(
            stage=[
                {"model": model("small"), "scorer": "router" if has_router else "agreement"},
                {"model": model("large")},
            ],
            judge={"model": judge}
            if is_judge_priced
            else {"function": recorded, "name": "recorded"},
            rule={"require": "as-good"},
        )


def replay(rows, is_sorted, gamma, has_router, is_judge_priced, seed):
    """Return the share from the cheap model, the large one's calls, the quality and the money."""
    order = range(len(rows)) if is_sorted else np.random.default_rng(seed).permutation(len(rows))
    recorded = Recorded(rows := [rows[place] for place in order])
    task = recorded.task(has_router, is_judge_priced)
    answers, _ = as_traffic(task, [row[0] for row in rows], gamma)
    is_cheap = np.array([answer.stage == "small" for answer in answers])
    direct = np.cumsum([recorded.cost("large", text, own["large"]) for text, own, _ in rows])
    when, amounts = np.array(recorded.costs).T
    bill = np.bincount(when.astype(int) - 1, amounts, len(rows)).cumsum()
    return (
        is_cheap.mean(),
        len(rows) / recorded.large_calls,
        1 - np.mean(is_cheap & [row[2] for row in rows]),
        bill[-1] / direct[-1],
        np.append(0, np.flatnonzero(bill > direct) + 1)[-1] / (bill[-1] < direct[-1] or np.nan),
    )


def table_row(case):
    name, rows, is_sorted, gamma, is_judge_priced, seeds = case
    rows = rows()
    mixed, routed = (
        np.array(
            [replay(rows, is_sorted, gamma, routes, is_judge_priced, seed) for seed in range(seeds)]
        )
        for routes in (False, True)
    )
    mix, own, errors = (
        mixed.mean(0),
        routed.mean(0),
        [stats.sem(one[:, 0]) for one in (routed, mixed)],
    )
    paid_off = np.median(np.nan_to_num(routed[:, 4], nan=np.inf))
    row = [
        *(name, gamma, "GPT-4's price" if is_judge_priced else "free", seeds),
        *(
            f"{share:.3f} ± {error:.3f}"
            for share, error in zip((own[0], mix[0]), errors, strict=True)
        ),
        f"{own[0] / mix[0]:.2f}",
        f"{(1 - gamma) / np.mean([is_worse for *_, is_worse in rows]):.3f}",
        *(f"{own[1]:.2f}", f"{own[2]:.3f} ± {stats.sem(routed[:, 2]):.3f}"),
        *(f"{own[3]:.2f} / {mix[3]:.2f}", f"{paid_off:,.0f}" if paid_off < np.inf else "not yet"),
    ]
    print(*row, file=sys.stderr)
    return row


def sections(docs):
    cases = [
        (name, rows, is_sorted, gamma, is_judge_priced, seeds)
        for name, rows, is_sorted, judges in (
            ("MMLU, shuffled", mmlu, False, {False: 8, True: 4}),
            ("MMLU, by subject", mmlu, True, {False: 4}),
            ("GSM8K", gsm8k, False, {False: 12, True: 12}),
        )
        for is_judge_priced, seeds in judges.items()
        for gamma in GAMMAS
    ]
    header = ["traffic", "γ", "the judge", "runs", "to the cheap model", "with no router", "ratio"]
    header += ["a mix with hindsight", "times fewer large calls", "as good"]
    header += ["bill / direct, with / without the router", "paid off after"]
    with ProcessPoolExecutor(2) as pool:
        return {"routers": markdown([header, *pool.map(table_row, cases)])}
