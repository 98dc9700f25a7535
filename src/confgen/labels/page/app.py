"""The labelling page and the two calls that it makes."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice
from os.path import commonprefix
from typing import Any, Literal

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from confgen.answers.replies import without_reasoning
from confgen.errors import Error
from confgen.formats.history import Entry
from confgen.http_server import add_page, new_app
from confgen.labels import agreement
from confgen.labels.items import WORSE
from confgen.labels.outcome import Outcome
from confgen.labels.page.views import Views
from confgen.labels.queue import Queue

USUAL_QUESTION = "Is this answer right?"
COMPARING = "Is this reply about as good as the one to compare with, or better?"
WHICH_IS_WORSE = "Which reply is clearly worse?"
QUESTIONS = {
    "claims": "Is this claim true?",
    "clarify": "Is it clear by now what the user wants?",
    "attempts": "Did this attempt succeed?",
    "passages": "Is this passage important?",
    "images": "Is this image new, and not a copy?",
}
_LABELS = {"yes": 1.0, "no": 0.0, "later": None}
_CHOICES = {word: float(label) for label, word in enumerate(WORSE)} | {"later": None}
_ENTRIES_AT_ONCE, _EXCERPT, _LEAD_IN = 50, 140, 15


class Action(BaseModel):
    """A rater's step. It names its item, so sending it twice, or to another run, does no harm."""

    rater: str
    action: Literal["next", "lower", "open", "yes", "no", "a", "b", "neither", "later", "undo"] = (
        "next"
    )
    item: str = ""
    question: str = ""
    entry: int = 0


def labelling_app(
    queue: Queue, views: Views, question: str | None, finish: Callable[[], Outcome]
) -> FastAPI:
    """Build the page's app. It handles one request at a time, so the queue needs no lock."""
    app = new_app()
    question = question or (WHICH_IS_WORSE if queue.items.are_pairs else None)
    question = question or (None if queue.items.beside is None else COMPARING)
    question = question or QUESTIONS.get(queue.samples.record.kind or "", USUAL_QUESTION)
    add_page(app, "confgen.labels.page", "page")

    @app.post("/act")
    async def act(given: Action) -> JSONResponse:
        rater, item, is_stale = queue.rater(given.rater), None, False
        if given.action == "lower":
            queue.allow_lower_target()
        elif given.action != "next":
            item = int(queue.items.find([given.item])[0])
            is_stale = item < 0 or given.question != question
            item = None if is_stale else _apply(queue, views, rater, given, item)
        item = queue.next(rater) if item is None else queue.hold(rater, item)
        is_done = item is None and not len(queue.open_items())
        reply = {
            "rater": rater,
            "question": question,
            "are_pairs": queue.items.are_pairs,
            "is_stale": is_stale,
            "item": None if item is None else _shown_item(queue, views, rater, item),
            "undo": (last := queue.history.latest(rater)) and _link(queue, last),
            "given": +queue.people.given,
            "remaining": queue.remaining,
            "agreement": agreement.among_raters(queue),
            "outcome": asdict(finish()) if is_done else None,
        }
        return JSONResponse(reply)

    @app.post("/history")
    async def history(given: Action) -> dict[str, Any]:
        rater = queue.rater(given.rater)
        entries = islice(queue.history.before(rater, given.entry or 2**62), _ENTRIES_AT_ONCE + 1)
        rows = [_history_row(queue, views, rater, entry) for entry in entries]
        for role in ("input", "output"):
            excerpts = dict(_excerpts(sorted({row[role] for row in rows})))
            rows = [row | {role: excerpts[row[role]]} for row in rows]
        return {"entries": rows[:_ENTRIES_AT_ONCE], "has_more": len(rows) > _ENTRIES_AT_ONCE}

    return app


def _apply(queue: Queue, views: Views, rater: str, given: Action, item: int) -> int | None:
    """Carry out the action. Returns the item to show next, or None if the queue is to choose."""
    if given.action == "undo":
        queue.undo(rater, item, given.entry)
    if given.action not in (labels := _CHOICES if queue.items.are_pairs else _LABELS):
        return item
    for role, text in queue.items.shown([item]).row(0, named=True).items():
        if given.action != "later" and (problem := views.images.problem(role, text)):
            raise Error(problem)
    queue.vote(rater, item, labels[given.action])
    return None


def _shown_item(queue: Queue, views: Views, rater: str, item: int) -> dict[str, Any]:
    own = queue.people.votes.get(queue.items.stored.place(item), {}).get(rater)
    return {"key": queue.items.keys([item])[0], "panels": views.panels(item), "label": own}


def _link(queue: Queue, entry: Entry) -> dict[str, Any]:
    """Name an entry and its item, as an action must. An item that has changed has no key."""
    item = int(queue.items.stored.rows([entry.place or (0, 0)])[0])
    return {"entry": entry.number, "item": queue.items.keys([item])[0] if item >= 0 else None}


def _history_row(queue: Queue, views: Views, rater: str, entry: Entry) -> dict[str, Any]:
    item = int(queue.items.stored.rows([entry.place or (0, 0)])[0])
    seen = queue.items.looks.row(item, named=True) if item >= 0 else entry.item or {}
    state = "undone" if entry.undone else None
    if entry.place is None or item < 0:
        state = "the item has changed"
    elif not state and (standing := queue.history.standing(rater, entry.place)):
        state = "labelled again" if standing.number > entry.number else None
    texts = {"input": views.one_line(seen.get("history"), seen.get("input"))}
    texts["output"] = views.one_line(without_reasoning(seen.get("output") or ""))
    return _link(queue, entry) | texts | {"label": entry.label, "state": state, "time": entry.time}


def _excerpts(texts: list[str]) -> Iterator[tuple[str, str]]:
    """Pair each of the sorted texts with a row's worth, from where it differs from the others."""
    for before, text, after in zip(["", *texts], texts, [*texts[1:], ""], strict=False):
        shared = max(len(commonprefix([text, other])) for other in (before, after))  # noqa: RUF071
        start = shared - _LEAD_IN if shared > 2 * _LEAD_IN else 0
        yield text, "…" * bool(start) + text[start : start + _EXCERPT]
