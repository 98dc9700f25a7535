"""The method, read straight from its definitions in exact fractions. No code is shared."""

from fractions import Fraction
from itertools import accumulate, combinations, product
from math import comb, inf


def accumulated(name, scores):
    values = []
    for t in range(1, len(scores) + 1):
        seen = scores[:t]
        if name == "ema":
            values.append(seen[-1] if t == 1 else (values[-1] + seen[-1]) / 2)
        else:
            values.append(
                {
                    "max": max(seen),
                    "sum": sum(seen),
                    "mean": sum(seen) / t,
                    "mean:2": sum(seen[-2:]) / len(seen[-2:]),
                    "count": t,
                }[name]
            )
    return values


def by_score(scores, among):
    return sorted(among, key=lambda t: (-scores[t], t))


def top(scores, at):
    ranked = by_score(scores, range(len(scores)))
    sums = accumulate(scores[t] for t in ranked)
    return ranked[: next((k for k, total in enumerate(sums, 1) if total > at), len(scores))]


def select(rule, scores, outputs, at):
    """(positions, items used, abstained)"""
    name, count = rule["name"], len(scores)
    used = count
    if name in ("prefix", "first", "prefix-top"):
        values = accumulated(rule.get("accumulate", "sum"), scores)
        stop = next((t for t in range(count) if values[t] > at), None)
        used = count if stop is None else stop + 1
        if stop is None and rule.get("exhausted") == "abstain":
            return [], used, True
    if name == "prefix":
        picked = list(range(used))
    elif name == "first":
        best = stop is None and rule["exhausted"] == "best"
        picked = by_score(scores, range(count))[:1] if best else [used - 1]
    elif name in ("top", "prefix-top"):
        picked = top(scores[:used], at)
    elif name == "filter":
        picked = by_score(scores, [t for t in range(count) if scores[t] > at])
    else:
        picked = by_score(scores, [t for t in range(count) if scores[t] >= -at])
        if name == "span" and picked:
            picked = list(range(min(picked), max(picked) + 1))
    if rule.get("distinct"):
        picked = [
            t for k, t in enumerate(picked) if all(outputs[t] != outputs[u] for u in picked[:k])
        ]
    return sorted(picked), used, False


def admissibility(require, labels, picked):
    kind, _, bar = require.partition(":")
    chosen = [labels[t] for t in picked]
    value = {
        "any": max(chosen, default=0),
        "all": min(chosen, default=1),
        "recall": sum(chosen) / sum(labels) if sum(labels) else 1,
        "precision": sum(chosen) / len(chosen) if chosen else 1,
    }.get(kind, sum(chosen))
    return Fraction(value >= Fraction(bar) if bar else value)


def outcome(rule, require, example, at):
    scores, labels, outputs = example
    picked, _, abstained = select(rule, scores, outputs, at)
    return Fraction(1) if abstained else admissibility(require, labels, picked)


def candidates(rule, examples):
    """Every λ at which anything could change, and more."""
    points = {-inf}
    for scores, _, _ in examples:
        points |= {*accumulated(rule.get("accumulate", "max"), scores), *(-s for s in scores)}
        points |= set(scores)
        if "top" in rule["name"]:
            points |= {
                sum(part) for k in range(len(scores)) for part in combinations(scores, k + 1)
            }
    return sorted(points)


def curves(rule, require, examples, monotone="enforce"):
    points = candidates(rule, examples)
    rows = [[outcome(rule, require, example, at) for at in points] for example in examples]
    if monotone == "enforce":
        rows = [list(accumulate(row[::-1], min))[::-1] for row in rows]
    return points, rows


def threshold(rule, require, examples, gamma, monotone="enforce", floor=0):
    """The threshold, or None where no policy is made."""
    points, rows = curves(rule, require, examples, monotone)
    reached = [sum(column) >= (len(rows) + 1) * gamma - floor for column in zip(*rows, strict=True)]
    for k, at in enumerate(points):
        if all(reached[k:]) if monotone == "average" else reached[k]:
            return at if any(select(rule, s, o, at)[0] for s, _, o in examples) else None
    return None


# One answer: a vote, a cascade or the best of n. A stop score is (its value, its tie-break).
NEVER, AT_ONCE = (inf, 0), (-inf, 0)


def leader(answers):
    voted = [one for one in answers if one is not None]
    return answers.index(max(voted, key=voted.count)) if voted else 0


def lead(answers):
    """P(Beta(a + 1, b + 1) > ½), as a binomial sum."""
    a, b, *_ = *sorted(map(answers.count, set(answers) - {None}), reverse=True), 0, 0
    return Fraction(sum(comb(a + b + 1, k) for k in range(a + 1)), 2 ** (a + b + 1))


def is_final(answers, budget):
    endings = product(["a", "b", "c", "new", None], repeat=budget - len(answers))
    return all(leader([*answers, *more]) == leader(answers) for more in endings) and (
        len(answers) == budget or any(answers)
    )


def stops(kind, sizes, example, draw, abstains):
    """Each point at which the rule may stop: (its stop score, the item, the items used)."""
    answers, scores, _ = example
    points, start = [], 0
    if kind == "first":
        records = [t for t in range(len(scores)) if scores[t] > max(scores[:t], default=-inf)]
        points = [((scores[t], t + 1 - draw), t, t + 1) for t in records]
        return [*points, (NEVER, scores.index(max(scores)), len(scores))]
    for place, size in enumerate(sizes, 1):
        for t in range(1, size + 1):
            own = answers[start : start + t]
            item = start + leader(own)
            if place == len(sizes) and not abstains and is_final(own, size):
                return [*points, (NEVER, item, start + t)]
            if kind == "vote":
                points.append(((lead(own), t - draw), item, t))
            elif t == size and answers[item] is not None and (abstains or place < len(sizes)):
                points.append(
                    ((scores[item] if size == 1 else lead(own), place - draw), item, start + t)
                )
        start += size
    return [*points, (NEVER, None, start)]


def selection(points, at):
    return next((item, used) for score, item, used in points if score > at or score == NEVER)


def against_full_run(require, example, item, full):
    answers, _, labels = example
    if require == "any":
        return 1 if item is None else labels[item]
    if item == full or (answers[item] is not None and answers[item] == answers[full]):
        return 1
    if require == "as-good":  # Here `answers` are whole replies, and the labels are verdicts.
        return labels[item]
    return 0 if require == "same" else 1 - max(0, labels[full] - labels[item])


def one_answer_threshold(paths, examples, require, gamma):
    candidates = sorted({AT_ONCE, *(score for points in paths for score, _, _ in points)} - {NEVER})
    rows = [
        [
            against_full_run(require, one, selection(points, at)[0], points[-1][1])
            for at in candidates
        ]
        for points, one in zip(paths, examples, strict=True)
    ]
    for k, at in enumerate(candidates):
        if sum(min(row[k:]) for row in rows) >= (len(rows) + 1) * gamma:
            return at if any(selection(points, at)[0] is not None for points in paths) else None
    return None
