"""How many labels `confgen label --gamma` asks for, with the data's own labels as the rater."""

import copy

import numpy as np
from tables import markdown, public

import confgen
from confgen.core.calibration import Calibration
from confgen.core.data import Strata
from confgen.core.guarantees import guarantee_of
from confgen.core.needed_labels import wanted
from confgen.core.rules import RuleSpec

CASES = [
    ("triviaqa_llama13b", "count_so_far", 0.7, "prefix", "any"),
    ("nq_gpt35", "logprob", 0.55, "prefix", "any"),
    ("claims_gpt4", "frequency", 0.8, "filter", "all"),
    ("nq_gpt35", "logprob", 0.8, confgen.First(exhausted="abstain"), "any"),
]


def labels_asked(samples, gamma, select, require):
    """The number asked for, and the samples with only those labels."""
    rule = RuleSpec(select=select, require=require).build()
    answers = np.arange(len(samples.scores))
    if samples.columns.has("output"):
        owners, seen = np.repeat(np.arange(len(samples)), samples.lengths), {}
        pairs = zip(owners, samples.columns.values("output"), strict=True)
        answers = np.array([seen.setdefault(pair, len(seen)) for pair in pairs])
    partial, asked = copy.copy(samples), np.zeros(len(answers), bool)
    calibration = Calibration(partial, rule, Strata.of(partial), 0, False)
    while True:
        partial.labels = np.where(asked[answers], samples.labels, np.nan)
        plan = wanted(calibration, guarantee_of(gamma))
        if not len(plan.items):
            return int(asked.sum()), partial
        asked[answers[plan.items[: plan.sure]]] = True


def sections(docs):
    lines = [["data and rule", "γ", "all labels", "asked"]]
    for name, score, gamma, select, require in CASES:
        samples, options = public(name, score), {"select": select, "require": require}
        count, partial = labels_asked(samples, gamma, **options)
        whole, spared = (confgen.calibrate(one, gamma, **options) for one in (samples, partial))
        assert spared.threshold == whole.threshold
        rule = f"`{name}`: {whole.selector.name}, {require}"
        lines.append([rule, gamma, f"{len(samples.scores):,}", f"{count:,}"])
    return {"labels": markdown(lines)}
