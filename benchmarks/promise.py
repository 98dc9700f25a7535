"""Target against achieved admissibility on public data, and the audit in simulation."""

import numpy as np
from tables import markdown, public

import confgen

SPLITS = 2000
CASES = [
    ("triviaqa_llama13b", "count_so_far", [0.6, 0.7, 0.75], {}),
    ("nq_gpt35", "logprob", [0.5, 0.55, 0.58], {}),
    (
        "claims_gpt4",
        "frequency",
        [0.7, 0.8, 0.9],
        {"select": "filter", "require": "all", "group": "group"},
    ),
    ("summ_csds", "gemini25_flash", [0.7, 0.8, 0.9], {"select": "cover", "require": "recall"}),
]


def real_data():
    lines = [
        [
            "data and rule",
            "γ",
            "achieved",
            "standard error",
            "size",
            "nothing picked",
            "unreachable",
        ]
    ]
    for name, score, gammas, options in CASES:
        result = confgen.evaluate(public(name, score), gammas, splits=SPLITS, **options)
        rule = result.comparison.compared[0]
        rows = (result.by_group if "group" in options else result.comparison.rows).filter(rule=rule)
        for row in rows.filter(rows["group"].is_null() != ("group" in options)).iter_rows(
            named=True
        ):
            group = f", group `{row['group']}`" if row["group"] else ""
            figures = f"{row['admissibility']:.4f} {row['error']:.4f} {row['size']:.2f}"
            shares = f"{row['abstention']:.1%} {row['unreachable']:.1%}"
            lines.append(
                [f"`{name}`{group}: {rule}", row["gamma"], *figures.split(), *shares.split()]
            )
    return markdown(lines)


def betting(runs=300, n=100, gamma=0.8):
    """The Hoeffding–Bentkus bound is what examples get as clusters of one."""
    samples, rng = public("summ_csds", "gemini25_flash"), np.random.default_rng(0)
    rule, kept = {"select": "cover", "require": "recall", "confidence": 0.95}, []
    for _ in range(runs):
        order = rng.permutation(len(samples))
        some, rest = samples.take(order[:n]), samples.take(order[n:])
        policies = (confgen.calibrate(some, gamma, cluster=c, **rule) for c in (None, range(n)))
        kept.append([policy.apply(rest).sizes.mean() for policy in policies])
    ours, theirs = np.mean(kept, axis=0)
    return (
        f"On `summ_csds` (`cover` with `recall`, n = {n}, γ = {gamma}, {runs} splits), betting "
        f"keeps {ours:.1f} sentences\nwhere Hoeffding–Bentkus keeps {theirs:.1f} "
        "(`python benchmarks/run.py promise`)."
    )


def audit(runs=4000):
    rng = np.random.default_rng(0)
    policy = confgen.calibrate(confgen.Samples(np.ones((500, 1)), np.ones((500, 1))), 0.9)

    def alarm_at(chances):
        labels = (rng.random(len(chances)) < chances)[:, None]
        (watch,) = confgen.audit(
            policy, confgen.Samples(0.0 * labels, labels), as_shown=True
        ).watches
        return np.inf if watch.alarm_at is None else watch.alarm_at + 1

    false = np.mean([alarm_at(np.full(10_000, policy.level)) < np.inf for _ in range(runs)])
    delay = np.median([alarm_at(np.repeat([0.9, 0.7], [5000, 2000])) - 5000 for _ in range(runs)])
    return (
        f"In {runs:,} simulated runs for γ = 0.9 and n = 500 (level {policy.level:.3f}), "
        f"{false:.1%} raised a false\nalarm within 10,000 examples at exactly that level. A fall "
        f"from 0.9 to 0.7 after 5,000 good examples\nwas caught after a median of {delay:.0f} more."
    )


def sections(docs):
    return {
        "betting": betting(),
        "real-data": real_data(),
        "audit": audit(),
    }
