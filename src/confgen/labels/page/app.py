"""The labelling page and the two calls that it makes."""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from itertools import islice
from typing import Any, Literal

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from confgen.answers.replies import without_reasoning
from confgen.errors import Error
from confgen.formats.history import Entry
from confgen.http_server import add_page, new_app
from confgen.labels import agreement
from confgen.labels.outcome import Outcome
from confgen.labels.page.markup import visible
from confgen.labels.page.views import Views
from confgen.labels.queue import Queue

QUESTIONS = {
    "claims": "Is this claim true?",
    "clarify": "Is it clear by now what the user wants?",
    "attempts": "Did this attempt succeed?",
    "passages": "Is this passage important?",
    "images": "Is this image new, and not a copy?",
}
_LABELS = {"yes": 1.0, "no": 0.0, "later": None}
_ENTRIES_AT_ONCE, _EXCERPT = 50, 140


class Action(BaseModel):
    """Each names what it is about, so that sending it twice, or to another run, does no harm."""

    rater: str
    action: Literal["next", "open", "yes", "no", "later", "undo"]
    item: str = ""
    question: str = ""
    entry: int = 0


class Browsing(BaseModel):
    rater: str
    before: int = 2**62


def labelling_app(
    queue: Queue, views: Views, question: str | None, finish: Callable[[], Outcome]
) -> FastAPI:
    """Requests are handled one at a time, on one thread, so the queue needs no lock."""
    app = new_app()
    question = question or QUESTIONS.get(
        queue.samples.process.get("kind", ""), "Is this answer right?"
    )
    outcome = lru_cache(1)(lambda _changes: asdict(finish()))
    add_page(app, "confgen.labels.page", "page")

    @app.post("/act")
    async def act(given: Action) -> JSONResponse:
        rater, item, is_stale = queue.rater(given.rater), None, False
        if given.action != "next":
            item = int(queue.items.find([given.item])[0])
            is_stale = item < 0 or given.question != question
            item = None if is_stale else _do(queue, views, rater, given, item)
        item = queue.next(rater) if item is None else queue.hold(rater, item)
        is_done = item is None and not len(queue.open_items())
        return JSONResponse(
            {
                "rater": rater,
                "question": question,
                "is_stale": is_stale,
                "item": None if item is None else _item(queue, views, rater, item),
                "undo": (last := queue.history.latest(rater)) and _entry(queue, rater, last),
                "given": +queue.people.given,
                "remaining": queue.remaining,
                "agreement": agreement.among_raters(queue),
                "outcome": outcome(queue.changes) if is_done else None,
            }
        )

    @app.post("/history")
    async def history(given: Browsing) -> dict[str, Any]:
        rater = queue.rater(given.rater)
        entries = list(islice(queue.history.before(rater, given.before), _ENTRIES_AT_ONCE + 1))
        listed = [_entry(queue, rater, entry) for entry in entries[:_ENTRIES_AT_ONCE]]
        return {"entries": listed, "has_more": len(entries) > len(listed)}

    return app


def _do(queue: Queue, views: Views, rater: str, given: Action, item: int) -> int | None:
    """Returns the item to show next, unless that is the queue's choice."""
    if given.action == "undo":
        queue.undo(rater, item, given.entry)
    if given.action not in _LABELS:
        return item
    for role, text in queue.items.shown([item]).row(0, named=True).items():
        if given.action != "later" and (problem := views.images.problem(role, text)):
            raise Error(problem)
    queue.vote(rater, item, _LABELS[given.action])
    return None


def _item(queue: Queue, views: Views, rater: str, item: int) -> dict[str, Any]:
    own = queue.people.votes.get(queue.items.stored.place(item), {}).get(rater)
    return {"key": queue.items.keys([item])[0], "panels": views.panels(item), "label": own}


def _entry(queue: Queue, rater: str, entry: Entry) -> dict[str, Any]:
    item = int(queue.items.stored.rows([entry.place or (0, 0)])[0])
    seen = queue.items.looks.row(item, named=True) if item >= 0 else entry.item or {}
    state = "undone" if entry.undone else None
    if entry.place is None or item < 0:
        state = "the item has changed"
    elif not state and (standing := queue.history.standing(rater, entry.place)):
        state = "labelled again" if standing.number > entry.number else None
    said = {role: without_reasoning(seen.get(role) or "") for role in ("input", "output")}
    excerpts = {role: visible(text[:_EXCERPT]) for role, text in said.items()}
    key = queue.items.keys([item])[0] if item >= 0 else None
    return {"entry": entry.number, "item": key, "label": entry.label, "state": state, **excerpts}
