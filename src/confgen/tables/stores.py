"""A run store as a table, with one label an item from whoever's labels count."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from confgen.core.provenance import without_secrets
from confgen.errors import Error
from confgen.store import JUDGE, Store, first_copies, judge_name, keeps_judged

Place = tuple[int, int]
"""An example's number, and a step."""
_ITEM_LISTS = ("passages", "exchanges", "labels")
"""An input's columns that became its items, and need not stand again in each row."""


def as_columns(store: Store) -> tuple[dict[str, list[Any]], dict[str, Any] | None]:
    """A finished run with one row an item, and the process that made it."""
    recorded = store.get("process")
    process = recorded and without_secrets(recorded)
    if (pending := store.count(done=False)) and not store.get("log"):
        raise Error(
            f"{store.path} is unfinished: {pending:,} examples are still pending. Leaving them out "
            "would bias the result. Run the same `confgen collect` command again."
        )
    judge, rows = judge_name(process), []
    by_judge, by_people, raters = _labels_by_source(store, judge)
    overruled = bool(raters and by_judge) and not keeps_judged(store)
    labels = {} if overruled else {item: (label, [judge]) for item, label in by_judge.items()}
    labels |= by_people
    for question in store.questions(done=True):
        items = store.items(question)
        fields = {
            "input_answer" if name == "answer" else name: value
            for name, value in question.fields.items()
            if name not in _ITEM_LISTS
        }
        for step, (item, first) in enumerate(zip(items, first_copies(items), strict=True)):
            by_rule = 0.0 if item.columns.get("failed") else None
            label, by = labels.get((question.number, first), (by_rule, []))
            place = {"id": question.id, "step": step}
            row = place | fields | {"output": item.output, "score": item.score} | dict(item.columns)
            rows.append(row | place | {"admissible": label, "labelled_by": ", ".join(by) or None})
            if raters and by_judge:
                rows[-1]["judge_label"] = by_judge.get((question.number, first))
    told: dict[str, Any] = {"withdrawn": store.count_withdrawn(), "judge_overruled": overruled}
    told["served_by"] = (store.get("served_by") or {}).get("model")
    if raters:
        told["judged_by"] = _judged_by(
            raters, len(by_people), len(labels) - len(by_people), process
        )
    if any(told.values()):
        process = (process or {}) | {name: value for name, value in told.items() if value}
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}, process


def _labels_by_source(
    store: Store, judge: str
) -> tuple[dict[Place, float], dict[Place, tuple[float, list[str]]], list[str]]:
    """The judge's labels; the people's means, where enough have rated; and who those are."""
    by_judge: dict[Place, float] = {}
    votes: dict[Place, dict[str, float]] = defaultdict(dict)
    for number, step, rater, label in store.labels():
        if rater == judge and label is not None:
            by_judge[number, step] = label
        elif not rater.startswith(JUDGE) and label is not None:
            votes[number, step][rater] = label
    wanted = store.get("raters") or 1
    by_people = {
        item: (sum(given.values()) / len(given), list(given))
        for item, given in votes.items()
        if len(given) >= wanted
    }
    return by_judge, by_people, sorted({rater for given in votes.values() for rater in given})


def _judged_by(raters: list[str], own: int, others: int, process: Any) -> str:
    people = f"people ({', '.join(raters)})"
    if not others:
        return people
    judge = (process or {}).get("judged_by")
    rest = f"by {judge}, so the promise rests on that judge" if judge else "as the table had them"
    return f"{people} for {own:,} item{'s' * (own != 1)}, and for {others:,} more {rest}"
