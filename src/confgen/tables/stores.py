"""A run store as a table, with one label an item from whoever's labels count."""

from typing import Any

from confgen.core.data.provenance import without_secrets
from confgen.errors import Error
from confgen.formats.labels import Labels
from confgen.formats.store import Store, first_copies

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
    labels, rows = Labels(store), []
    raters, judged = sorted(labels.history), labels.judged
    for question in store.questions(done=True):
        items = store.items(question)
        fields = {
            "input_answer" if name == "answer" else name: value
            for name, value in question.fields.items()
            if name not in _ITEM_LISTS
        }
        for step, (item, first) in enumerate(zip(items, first_copies(items), strict=True)):
            label, by = labels.counted((question.number, first), bool(raters))
            label = 0.0 if label is None and item.columns.get("failed") else label
            place = {"id": question.id, "step": step}
            row = place | fields | {"output": item.output, "score": item.score} | dict(item.columns)
            rows.append(row | place | {"admissible": label, "labelled_by": ", ".join(by) or None})
            if raters and judged:
                rows[-1]["judge_label"] = judged.get((question.number, first))
    overruled = bool(raters and judged) and not labels.keeps_judged
    told: dict[str, Any] = {"withdrawn": store.count_withdrawn(), "judge_overruled": overruled}
    served_by = store.get("served_by") or {}
    stages = {role: model for role, model in served_by.items() if role.startswith("stage ")}
    told["served_by"] = served_by.get("model") or stages
    if raters:
        told["judged_by"] = _judged_by(labels, process)
    if any(told.values()):
        process = (process or {}) | {name: value for name, value in told.items() if value}
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}, process


def _judged_by(labels: Labels, process: Any) -> str:
    people = f"people ({', '.join(sorted(labels.history))})"
    sources = [labels.counted(place, True)[1] for place in {*labels.votes, *labels.judged}]
    others = sources.count([labels.judge])
    own = len(sources) - sources.count([]) - others
    if not others:
        return people
    judge = (process or {}).get("judged_by")
    rest = f"by {judge}, so the promise rests on that judge" if judge else "as the table had them"
    return f"{people} for {own:,} item{'s' * (own != 1)}, and for {others:,} more {rest}"
