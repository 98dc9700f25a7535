"""What `confgen calibrate` says of a policy, beside its promise."""

import math
from dataclasses import replace

import numpy as np

from confgen.cli.options import CalibrationFlags
from confgen.core.calibration import calibrate, seeded
from confgen.core.data import Samples
from confgen.core.fitting.setting_aside import FEWEST
from confgen.core.guarantees import stated_level
from confgen.core.policy import Policy
from confgen.core.rules import First, Prefix, Selections, Selector, select_all
from confgen.core.wording import share
from confgen.errors import Error
from confgen.evaluation.savings import Savings

_TRIED_ON, _MUCH_CHEAPER = 3000, 1.25


def facts_of(policy: Policy, samples: Samples | None, seed: int) -> dict[str, str]:
    rows = {"rule": str(policy.rule)}
    if policy.selector.reads_scores:
        rows["score"] = policy.columns.score
    units = "clusters" if policy.columns.cluster else "examples"
    for cutoff in policy.cutoffs:
        at = cutoff.threshold
        meaning = _meaning(policy.selector, at) if isinstance(at, float) else "by weight"
        if cutoff.group is None:
            rows["threshold"] = meaning
        else:
            level = ""
            if cutoff.level is not None:
                level = f"; at least {stated_level(cutoff.level):.3f} with 95% confidence"
            rows[f"threshold, {cutoff.group}"] = f"{meaning} ({cutoff.n:,} {units}{level})"
    rows["calibrated on"] = f"{policy.n:,} {units}"
    if samples is None:
        return rows
    used = policy.rule.examples_of(samples)
    if policy.n < len(used) and not policy.columns.cluster:
        rows["calibrated on"] += f"; {len(used) - policy.n:,} others were set aside"
    if len(used) < len(samples):
        rows["sample"] = f"{len(used):,} of {len(samples):,} examples"
    savings = Savings.of(policy, chosen := _chosen(policy, used, seed))
    own, full = savings.calls
    against = ", against {:g} for the full run" if savings.reached else ", of {:g}"
    rows["items generated"] = f"{own:.2f} an example{against.format(round(full, 2))}"
    if not policy.selector.returns_one or policy.selector.abstains:
        rows["items returned"] = f"{chosen.sizes.mean():.2f} an example"
    return rows | savings.facts()


def cheaper_with_auto(policy: Policy, samples: Samples, flags: CalibrationFlags) -> str | None:
    """Advice, if `auto` keeps the same promise for far fewer calls on some of these examples."""
    selector, samples = policy.selector, samples.sampled()
    if not isinstance(selector, Prefix | First) or selector.stop_score.name == "auto":
        return None
    if len(samples) < FEWEST or selector.abstains:
        return None
    some = samples.take(np.sort(np.random.default_rng(0).permutation(len(samples))[:_TRIED_ON]))
    options = {"require": policy.rule.requirement, **vars(flags)}
    try:
        own, auto = (
            _chosen(
                calibrate(some, policy.gamma, select=one, **options), some, flags.seed
            ).used.mean()
            for one in (selector, replace(selector, accumulate="auto"))
        )
    except Error:
        return None  # It cannot serve this requirement, or would need more labels.
    if own < _MUCH_CHEAPER * auto:
        return None
    return (
        f"With --accumulate auto, the same target takes about {auto:.2f} items an example, in "
        f"place of {own:.2f}."
    )


def _chosen(policy: Policy, samples: Samples, seed: int) -> Selections:
    samples = policy.as_calibrated(samples)
    thresholds = policy.thresholds_in(policy.strata_of(samples, None, None))
    return select_all(samples, policy.selector, thresholds, seeded(samples, policy.rule, seed)[0])


def _meaning(selector: Selector, at: float) -> str:
    """The policy file has the number itself."""
    stop = selector.stop_score and selector.stop_score.name.partition(":")[0]
    if math.isinf(at):
        ends = (
            ("stop at the first item", "always run in full")
            if stop
            else ("the least cautious",) * 2
        )
        return ends[at > 0]
    if stop in ("count", "mix"):
        return f"stop after {math.floor(at) + 1 if stop == 'count' else round(at + 1, 2)} items"
    if stop == "lead":
        return f"stop once the leading answer is {share(at)} sure"
    return {
        "max": f"stop at the first score above {at:.4g}",
        **dict.fromkeys(
            ("max-mix", "record"),
            f"stop at the first score above {at:.4g}, or on some ties with it",
        ),
        "sum": f"stop once the scores add up to more than {at:.4g}",
        "mean": f"stop once the mean score is above {at:.4g}",
        "ema": f"stop once the smoothed score is above {at:.4g}",
        "auto": "stop when a fitted model says that more items are not worth it",
        "filter": f"keep the items that score above {at:.4g}",
        "cover": f"keep the items that score {-at + 0.0:.4g} or more",
        "span": f"span the items that score {-at + 0.0:.4g} or more",
        "top": f"keep the best items until their scores add up to more than {at:.4g}",
        "cascade": "stop at the first stage that is sure enough",
    }.get(selector.name if selector.name == "cascade" or not stop else stop, f"{at:.4g}")
